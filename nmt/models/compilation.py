"""Compilation of the code between attention calls, where it fuses casts, norms, dropout and activations.

Only the number of tokens varies, and it is declared so; each function is thus compiled once for all layers and batches.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec

import torch
from torch import Tensor

Arguments = ParamSpec("Arguments")

_on = False


@contextmanager
def compiling(on: bool) -> Iterator[None]:
    global _on
    before, _on = _on, on
    try:
        yield
    finally:
        _on = before


def compilable(function: Callable[Arguments, Tensor]) -> Callable[Arguments, Tensor]:
    """Within `compiling`, the function runs compiled. Its tensor arguments must have a row for each token."""
    compiled = functools.cache(lambda: torch.compile(function, dynamic=False, fullgraph=True))

    @functools.wraps(function)
    def call(*arguments: Any, **more: Any) -> Tensor:
        if torch.compiler.is_compiling() or not _on:
            return function(*arguments, **more)
        for argument in arguments:
            if isinstance(argument, Tensor):
                torch._dynamo.maybe_mark_dynamic(argument, 0)
        return compiled()(*arguments, **more)

    return call
