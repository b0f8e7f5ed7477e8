"""Attention over flat token streams.

Every other layer works on real tokens alone. Attention needs rectangles, so examples of similar length are gathered
into a few padded groups. The gather replaces the copy that splitting heads costs anyway.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nmt.ragged import Ints, starts_of

# Query-key pairs that a further group must save to repay its kernel launches.
_GROUP_COST = {"cpu": 3_000, "cuda": 2_000_000}
# On a CPU the fused kernel's backward pass is slow for short keys; for long ones it saves the scores' memory.
_PLAIN_PRODUCTS_UP_TO = 128


@dataclass(frozen=True)
class Grid:
    """Maps a stream's (token, head) rows to the (example, head, position) slots of the padded groups, and back."""

    rows: Tensor  # the row that fills each slot; padding repeats its example's last token
    slots: Tensor  # the slot of each row
    padding: Tensor  # the slots that hold no token of their own
    shapes: list[tuple[int, int, int]]  # (examples, heads, length) of each group

    @classmethod
    def build(cls, lengths: Ints, groups: list[Ints], heads: int, device: torch.device) -> "Grid":
        starts = starts_of(lengths)
        row_parts, real_parts = [], []
        for group in groups:
            position, length = np.arange(lengths[group].max()), lengths[group, None, None]
            token = starts[group, None, None] + np.minimum(position, length - 1)
            row_parts.append(token * heads + np.arange(heads)[:, None])
            real_parts.append(np.broadcast_to(position < length, row_parts[-1].shape))
        rows, real = np.concatenate(row_parts, axis=None), np.concatenate(real_parts, axis=None)
        slots = np.empty(lengths.sum() * heads, np.int64)
        slots[rows[real]] = np.flatnonzero(real)
        indices = (torch.from_numpy(index).to(device) for index in (rows, slots, np.flatnonzero(~real)))
        return cls(next(indices), next(indices), next(indices), [part.shape for part in row_parts])

    def spread(self, stream: Tensor) -> list[Tensor]:
        """[tokens, width] -> one [examples, heads, length, head width] per group."""
        padded = _Rearrange.apply(stream.view(len(self.slots), -1), self.rows, self.slots, None)
        parts = padded.split([math.prod(shape) for shape in self.shapes]) if len(self.shapes) > 1 else [padded]
        return [part.view(*shape, -1) for part, shape in zip(parts, self.shapes, strict=True)]

    def collect(self, groups: list[Tensor]) -> Tensor:
        """The inverse of `spread`."""
        parts = [group.flatten(0, 2) for group in groups]
        padded = torch.cat(parts) if len(parts) > 1 else parts[0]
        stream: Tensor = _Rearrange.apply(padded, self.slots, self.rows, self.padding)
        return stream.view(-1, groups[0].shape[1] * groups[0].shape[3])


class _Rearrange(torch.autograd.Function):
    """A gather whose backward pass is the opposite gather, where autograd would use a slow scatter-add.

    That is exact because padding has no gradient: masked keys get none, and discarded outputs are given none.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, index: Tensor, inverse: Tensor, discarded: Tensor | None) -> Tensor:
        ctx.inverse, ctx.discarded = inverse, discarded
        return x.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        gradient = gradient.index_select(0, ctx.inverse)
        return gradient if ctx.discarded is None else gradient.index_fill_(0, ctx.discarded, 0), None, None, None


@dataclass(frozen=True)
class AttentionPlan:
    """Which queries see which keys. Built once per batch and shared by all layers."""

    queries: Grid
    keys: Grid
    biases: list[Tensor]  # per group: 0 where a key is visible and -inf elsewhere
    causal: bool

    @classmethod
    def build(
        cls, query_lengths: Ints, key_lengths: Ints, heads: int, device: torch.device, *, causal: bool = False
    ) -> "AttentionPlan":
        by_size = np.argsort(query_lengths * key_lengths, kind="stable")
        groups = _split(by_size, query_lengths, key_lengths, _GROUP_COST[device.type])
        queries = Grid.build(query_lengths, groups, heads, device)
        keys = queries if key_lengths is query_lengths else Grid.build(key_lengths, groups, heads, device)
        biases = []
        for group, (_, _, longest) in zip(groups, keys.shapes, strict=True):
            # Padding comes last, so a causal mask hides it from every real query.
            visible = np.arange(1, longest + 1)[:, None] if causal else key_lengths[group, None, None, None]
            bias = np.where(np.arange(longest) < visible, np.float32(0), np.float32(-np.inf))
            biases.append(torch.from_numpy(bias).to(device))
        return cls(queries, keys, biases, causal)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """All three, and the result, are [tokens, width]."""
        groups = zip(
            self.queries.spread(queries), self.keys.spread(keys), self.keys.spread(values), self.biases, strict=True
        )
        return self.queries.collect([attend(*group, causal=self.causal) for group in groups])


def _split(examples: Ints, query_lengths: Ints, key_lengths: Ints, group_cost: int) -> list[Ints]:
    """Cuts a run of examples where that saves the most padding, and again for as long as it pays."""

    def prefix_areas(run: Ints) -> Ints:
        longest = np.maximum.accumulate
        return np.arange(1, len(run) + 1) * longest(query_lengths[run]) * longest(key_lengths[run])

    head, tail = prefix_areas(examples), prefix_areas(examples[::-1])[::-1]
    saved = head[-1] - head[:-1] - tail[1:]
    if saved.max(initial=0) <= group_cost:
        return [examples]
    halves = np.split(examples, [saved.argmax() + 1])
    return [group for half in halves for group in _split(half, query_lengths, key_lengths, group_cost)]


def attend(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor, *, causal: bool = False) -> Tensor:
    """Attention on [examples, heads, length, head width]. `causal` tells the kernels that `bias` is just that."""
    if queries.is_cpu and keys.shape[2] <= _PLAIN_PRODUCTS_UP_TO:
        scores = torch.add(bias.to(queries.dtype), queries @ keys.mT, alpha=queries.shape[-1] ** -0.5)
        return scores.softmax(-1) @ values
    mask = None if causal else bias.to(queries.dtype)
    return functional.scaled_dot_product_attention(queries, keys, values, mask, is_causal=causal)
