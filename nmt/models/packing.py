"""Flat token streams, and the padded groups that attention alone needs.

Every other layer works on real tokens. For attention, examples of similar length are gathered into a few rectangles;
the gather replaces the copy that splitting heads costs anyway. Sizes are rounded up a little, because the CPU's
matrix library compiles a kernel for each new shape, and softmax is ten times slower on a ragged vector.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nmt.ragged import Ints, starts_of

LENGTH_STEP = 16
# Query-key pairs that a further group must save to repay its kernel launches.
_GROUP_COST = {"cpu": 4_000, "cuda": 2_000_000}


def rounded(size: Any, step: int) -> Any:
    return -(-size // step) * step


def stream_size(tokens: int) -> int:
    """Filler tokens, under 2% of a large stream, follow the real ones. Nothing attends to them or learns from them."""
    return rounded(tokens, min(1 << max(tokens.bit_length() - 6, 3), 256))


def length_groups(query_lengths: Ints, key_lengths: Ints, device: torch.device) -> list[Ints]:
    queries, keys = rounded(query_lengths, LENGTH_STEP), rounded(key_lengths, LENGTH_STEP)

    def areas(run: Ints) -> Ints:
        return np.arange(1, len(run) + 1) * np.maximum.accumulate(queries[run]) * np.maximum.accumulate(keys[run])

    def split(run: Ints) -> list[Ints]:
        """Cuts where that saves the most padding, and again for as long as it pays."""
        head, tail = areas(run), areas(run[::-1])[::-1]
        saved = head[-1] - head[:-1] - tail[1:]
        if saved.max(initial=0) <= _GROUP_COST[device.type]:
            return [run]
        return [group for half in np.split(run, [saved.argmax() + 1]) for group in split(half)]

    return split(np.lexsort([queries, queries * keys]))


def filled(values: Ints) -> Ints:
    """A group's values, with zeros for the empty examples that round its size up."""
    empty = -len(values) % (1 << max(len(values).bit_length() - 5, 0))
    return np.concatenate([values, np.zeros(empty, np.int64)]) if empty else values


@dataclass(frozen=True)
class _Gather:
    index: Tensor
    spare: Tensor  # the places of the result that hold a mere copy of some row, which nothing may depend on


class Grid:
    """Maps a stream's (token, head) rows to the (head, example, position) slots of the padded groups, and back."""

    def __init__(self, lengths: Ints, groups: list[Ints], device: torch.device) -> None:
        starts, parts = starts_of(lengths), []
        for group in groups:
            position = np.arange(rounded(lengths[group].max(), LENGTH_STEP))
            parts.append(
                np.where(position < filled(lengths[group])[:, None], filled(starts[group])[:, None] + position, -1)
            )
        self._shapes = [part.shape for part in parts]
        self._areas = [part.size for part in parts]
        tokens, areas = np.concatenate(parts, axis=None), np.array(self._areas)
        self._real, self._size = int(lengths.sum()), stream_size(int(lengths.sum()))

        # With H heads, head h of a place lies at slot H * (its group's base) + h * (its group's area) + its offset.
        places = np.zeros(self._size + len(tokens) - self._real, np.int64)  # those of the tokens, then of the padding
        places[tokens[tokens >= 0]], places[self._size :] = np.flatnonzero(tokens >= 0), np.flatnonzero(tokens < 0)
        group = np.repeat(np.arange(len(parts)), areas)[places]
        base = starts_of(areas)[group]
        self._places = torch.from_numpy(np.stack([base, areas[group], places - base])[..., None]).to(device)
        self._tokens = torch.from_numpy(np.maximum(tokens, 0)).to(device)
        self._gathers: dict[int, tuple[_Gather, _Gather]] = {}

    def pad(self, stream: Tensor, parts: int, heads: int) -> list[tuple[Tensor, ...]]:
        """[tokens, parts * width] -> for each group and part, [heads, examples, length, head width]."""
        padded = _Rearrange.apply(stream.view(self._size * parts * heads, -1), *self._both_ways(parts * heads))
        pieces = iter(padded.split([heads * area for area in self._areas for _ in range(parts)]))
        return [tuple(next(pieces).view(heads, *shape, -1) for _ in range(parts)) for shape in self._shapes]

    def unpad(self, groups: list[Tensor]) -> Tensor:
        """The inverse of `pad`, for one part."""
        parts = [group.flatten(0, 2) for group in groups]
        padded = torch.cat(parts) if len(parts) > 1 else parts[0]
        return _Rearrange.apply(padded, *self._both_ways(len(groups[0]))[::-1]).view(self._size, -1)

    def _both_ways(self, heads: int) -> tuple[_Gather, _Gather]:
        """Made on the device, once for all layers."""
        if heads not in self._gathers:
            head, (base, area, offset) = torch.arange(heads, device=self._tokens.device), self._places
            slots, padding = (heads * base + head * area + offset).flatten().tensor_split([self._size * heads])
            rows = torch.cat([(heads * tokens + head[:, None]).flatten() for tokens in self._tokens.split(self._areas)])
            filler = torch.arange(self._real * heads, self._size * heads, device=rows.device)
            self._gathers[heads] = _Gather(rows, padding), _Gather(slots, filler)
        return self._gathers[heads]


class _Rearrange(torch.autograd.Function):
    """A gather whose backward pass is the opposite gather, where autograd would use a slow scatter-add.

    That is exact because spare rows have no gradient: masked keys get none, and discarded outputs are given none.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, there: _Gather, back: _Gather) -> Tensor:
        ctx.back = back
        return x.index_select(0, there.index)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.index_select(0, ctx.back.index).index_fill_(0, ctx.back.spare, 0), None, None
