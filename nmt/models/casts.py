"""Casts a layer's weights to half precision in one launch, where autocast takes two for each tensor.

The copies serve all micro-batches of an update. They are made by the layer and not for the whole model, so that DDP
still exchanges gradients while the backward pass goes on, and activation checkpointing need keep none.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from nmt.models.attention import Attention, fused_parts

Casts = dict[nn.Module, list[Tensor]]  # the copies of each module's weights


def cast_once(kept: Casts | None, owner: nn.Module, cast: Callable[[], list[Tensor]]) -> list[Tensor]:
    """Without anything to keep them in, the copies are made each time."""
    if kept is None:
        return cast()
    if owner not in kept:
        kept[owner] = cast()
    return kept[owner]


@contextmanager
def cast_weights(layer: nn.Module, dtype: torch.dtype, kept: Casts | None) -> Iterator[None]:
    """Within it, the layer's trained linear layers use copies in `dtype`. Those that `project` fuses share one."""
    alone = dict.fromkeys(filter(_is_trained_linear, layer.modules()))
    fused: dict[Attention, str] = {}
    for name, block in layer.named_children():
        if isinstance(block, Attention):
            parts = fused_parts(name)
            if all(linear in alone for linear in block.projections(parts)):
                fused[block] = parts
                for linear in block.projections(parts):
                    del alone[linear]

    groups: dict[nn.Module, Sequence[nn.Module]] = {linear: [linear] for linear in alone}
    groups |= {block: block.projections(parts) for block, parts in fused.items()}
    names = {owner: [name for name, _ in linears[0].named_parameters()] for owner, linears in groups.items()}
    stacks = [[getattr(linear, name) for linear in groups[owner]] for owner in groups for name in names[owner]]
    plain = cast_once(kept, layer, partial(_concatenated_copies, stacks, dtype))
    copies = iter(_WithGradients.apply(plain, list(map(len, stacks)), *itertools.chain(*stacks)) if stacks else ())

    # An attribute of the instance hides a parameter or a submodule of the same name.
    shadows: dict[nn.Module, dict[str, Any]] = {}
    for owner in groups:
        shadows[owner] = {name: next(copies) for name in names[owner]}
        if isinstance(owner, Attention):
            shadows[owner] = {"fused": {fused[owner]: partial(functional.linear, **shadows[owner])}}
        vars(owner).update(shadows[owner])
    try:
        yield
    finally:
        for owner, shadow in shadows.items():
            for name in shadow:
                del vars(owner)[name]


def _is_trained_linear(module: nn.Module) -> bool:
    return type(module) is nn.Linear and all(parameter.requires_grad for parameter in module.parameters())


@torch.no_grad()
def _concatenated_copies(stacks: list[list[Tensor]], dtype: torch.dtype) -> list[Tensor]:
    """One for each stack of tensors of one shape."""
    copies = [stack[0].new_empty((len(stack) * len(stack[0]), *stack[0].shape[1:]), dtype=dtype) for stack in stacks]
    if copies:
        torch._foreach_copy_(_pieces(copies, list(map(len, stacks))), [*itertools.chain(*stacks)])
    return copies


class _WithGradients(torch.autograd.Function):
    """Ties copies to their originals. With `counts` [3, 1], the first copy is of three tensors, the second of one."""

    @staticmethod
    def forward(ctx: Any, copies: list[Tensor], counts: list[int], *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.counts = counts
        return tuple(copy.detach() for copy in copies)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        pieces = _pieces([gradient.contiguous() for gradient in gradients], ctx.counts)
        in_fp32 = [torch.empty_like(piece, dtype=torch.float32) for piece in pieces]
        torch._foreach_copy_(in_fp32, pieces)
        return None, None, *in_fp32


def _pieces(tensors: list[Tensor], counts: list[int]) -> list[Tensor]:
    return [piece for x, count in zip(tensors, counts, strict=True) for piece in (x.chunk(count) if count > 1 else [x])]
