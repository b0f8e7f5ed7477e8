"""Casts a layer's weights to half precision in one launch, where autocast takes two for each tensor.

By the layer and not for the whole model, so that DDP still exchanges gradients while the backward pass goes on, and
activation checkpointing keeps no copy of the weights.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from nmt.models.attention import Attention, fused_parts


@contextmanager
def cast_weights(layer: nn.Module, dtype: torch.dtype) -> Iterator[None]:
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
    copies = iter(_Cast.apply(dtype, list(map(len, stacks)), *itertools.chain(*stacks)) if stacks else ())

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


class _Cast(torch.autograd.Function):
    """With `counts` [3, 1], the first result is three tensors of one shape, concatenated, and the second is one."""

    @staticmethod
    def forward(ctx: Any, dtype: torch.dtype, counts: list[int], *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.counts = counts
        lasts = (tensors[end - 1] for end in itertools.accumulate(counts))
        copies = [x.new_empty((n * len(x), *x.shape[1:]), dtype=dtype) for x, n in zip(lasts, counts, strict=True)]
        torch._foreach_copy_(_pieces(copies, counts), tensors)
        return tuple(copies)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        pieces = _pieces([gradient.contiguous() for gradient in gradients], ctx.counts)
        in_fp32 = [torch.empty_like(piece, dtype=torch.float32) for piece in pieces]
        torch._foreach_copy_(in_fp32, pieces)
        return None, None, *in_fp32


def _pieces(tensors: list[Tensor], counts: list[int]) -> list[Tensor]:
    return [piece for x, count in zip(tensors, counts, strict=True) for piece in (x.chunk(count) if count > 1 else [x])]
