"""Packed sequences, and the padded length buckets that attention alone needs.

Every other layer works on real tokens. For attention, examples of similar length are gathered into a few buckets; the
gather replaces the copy that splitting heads costs anyway. Sizes are rounded up a little, because the CPU's matrix
library compiles a kernel for each new shape, and softmax is ten times slower on a ragged vector.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nmt.ragged import Ints, starts_of

LENGTH_STEP = 16  # a bucket's length is a multiple of this
# Query-key pairs that a further bucket must save to repay its kernel launches.
_BUCKET_COST = {"cpu": 4_000, "cuda": 2_000_000}


def rounded(size: Any, step: int) -> Any:
    """`size`, a number or an array, rounded up to a multiple of `step`."""
    return (size + step - 1) // step * step


def packed_size(tokens: int) -> int:
    """The rows that hold `tokens` real tokens: 1,001 take 1,008.

    Filler tokens, at most 3% of a large batch, follow the real ones. Nothing attends to them or learns from them.
    """
    step = 2 ** max(tokens.bit_length() - 6, 3)
    return rounded(tokens, min(step, 256))


def length_buckets(query_lengths: Ints, key_lengths: Ints, device: torch.device) -> list[Ints]:
    """The indices of each bucket's examples."""
    queries, keys = rounded(query_lengths, LENGTH_STEP), rounded(key_lengths, LENGTH_STEP)

    def prefix_costs(examples: Ints) -> Ints:
        """The query-key pairs, padding included, of a bucket of the first 1, 2, 3... examples."""
        sizes = np.arange(1, len(examples) + 1)
        return sizes * np.maximum.accumulate(queries[examples]) * np.maximum.accumulate(keys[examples])

    def split(examples: Ints) -> list[Ints]:
        """Cuts where that saves the most padding, and again for as long as it pays."""
        before_cut, after_cut = prefix_costs(examples), prefix_costs(examples[::-1])[::-1]
        saved = before_cut[-1] - before_cut[:-1] - after_cut[1:]
        if saved.max(initial=0) <= _BUCKET_COST[device.type]:
            return [examples]
        cut = saved.argmax() + 1
        return split(examples[:cut]) + split(examples[cut:])

    return split(np.lexsort([queries, queries * keys]))


def padded_tokens(query_lengths: Ints, key_lengths: Ints, device: torch.device) -> int:
    """The queries and the keys of all buckets, padding included."""
    return sum(
        len(with_empty_examples(bucket)) * int(rounded(lengths[bucket].max(), LENGTH_STEP))
        for bucket in length_buckets(query_lengths, key_lengths, device)
        for lengths in (query_lengths, key_lengths)
    )


def with_empty_examples(values: Ints) -> Ints:
    """A value for each example of a bucket, then zeros for the empty examples that round its size up: 65 become 68."""
    step = 2 ** max(len(values).bit_length() - 5, 0)
    empty = rounded(len(values), step) - len(values)
    return np.concatenate([values, np.zeros(empty, np.int64)]) if empty else values


@dataclass(frozen=True)
class _Gather:
    index: Tensor  # for each row of the result, the row of the input that it copies
    spare: Tensor  # the rows of the result that are padding or filler, on which nothing may depend


class BucketLayout:
    """Maps the (token, head) rows of a packed sequence to the (bucket, head, example, position) rows, and back.

    Take lengths [2, 3, 1], the buckets [2, 0] and [1], and a LENGTH_STEP of 2. Each (bucket, example, position) is a
    cell, which holds a packed token or padding:

        bucket 0, of 2 x 2 cells    bucket 1, of 1 x 4 cells
        cell   0  1  2  3           4  5  6  7
        token  5  -  0  1           2  3  4  -

    A bucket holds all its cells once for each head, so that with H heads

        padded row = H * (the bucket's first cell) + head * (the bucket's cells) + (the cell's offset in the bucket)
        packed row = H * token + head

    With 2 heads, head 1 of token 3 is packed row 7, and padded row 2 * 4 + 1 * 4 + 1 = 13.
    """

    def __init__(self, lengths: Ints, buckets: list[Ints], upload: Callable[[Ints], Tensor]) -> None:
        starts = starts_of(lengths)
        grids = []  # for each bucket, [examples, length]: the token in each cell, or -1
        for bucket in buckets:
            position = np.arange(rounded(lengths[bucket].max(), LENGTH_STEP))
            is_real = position < with_empty_examples(lengths[bucket])[:, None]
            grids.append(np.where(is_real, with_empty_examples(starts[bucket])[:, None] + position, -1))
        self.shapes = [grid.shape for grid in grids]
        self._bucket_cells = [grid.size for grid in grids]
        self._real_tokens = int(lengths.sum())
        self._packed_size = packed_size(self._real_tokens)

        # The cell of each packed token (0 for filler), and after those the cells of padding.
        token_of_cell = np.concatenate(grids, axis=None)
        is_real = token_of_cell >= 0
        cells = np.zeros(self._packed_size + len(token_of_cell) - self._real_tokens, np.int64)
        cells[token_of_cell[is_real]] = np.flatnonzero(is_real)
        cells[self._packed_size :] = np.flatnonzero(~is_real)

        bucket_cells = np.array(self._bucket_cells)
        bucket = np.repeat(np.arange(len(grids)), bucket_cells)[cells]
        first_cell = starts_of(bucket_cells)[bucket]
        terms = np.stack([first_cell, bucket_cells[bucket], cells - first_cell])
        self._row_terms = upload(terms[..., None])
        self._token_of_cell = upload(np.maximum(token_of_cell, 0))
        self._gathers: dict[int, tuple[_Gather, _Gather]] = {}

    def pad(self, packed: Tensor, parts: int, heads: int) -> list[tuple[Tensor, ...]]:
        """[tokens, parts * heads * head_dim] -> for each bucket and part, [heads, examples, length, head_dim].

        Parts are projections that lie side by side, such as queries, keys and values.
        """
        to_padded, to_packed = self._gathers_for(parts * heads)
        padded = _Rearrange.apply(packed.view(self._packed_size * parts * heads, -1), to_padded, to_packed)
        pieces = iter(padded.split([heads * cells for cells in self._bucket_cells for _ in range(parts)]))
        return [tuple(next(pieces).view(heads, *shape, -1) for _ in range(parts)) for shape in self.shapes]

    def unpad(self, buckets: list[Tensor]) -> Tensor:
        """For each bucket, [heads, examples, length, head_dim] -> [tokens, heads * head_dim]."""
        to_padded, to_packed = self._gathers_for(heads=len(buckets[0]))
        rows = [bucket.flatten(0, 2) for bucket in buckets]
        padded = torch.cat(rows) if len(rows) > 1 else rows[0]
        return _Rearrange.apply(padded, to_packed, to_padded).view(self._packed_size, -1)

    def _gathers_for(self, heads: int) -> tuple[_Gather, _Gather]:
        """To the padded rows, and to the packed ones. Made on the device, once for all layers."""
        if heads not in self._gathers:
            head = torch.arange(heads, device=self._token_of_cell.device)
            first_cell, bucket_cells, offset = self._row_terms
            padded_rows = (heads * first_cell + head * bucket_cells + offset).flatten()
            token_rows, padding_rows = padded_rows.tensor_split([self._packed_size * heads])
            by_bucket = self._token_of_cell.split(self._bucket_cells)
            packed_rows = torch.cat([(heads * tokens + head[:, None]).flatten() for tokens in by_bucket])
            filler_rows = torch.arange(self._real_tokens * heads, self._packed_size * heads, device=head.device)
            self._gathers[heads] = _Gather(packed_rows, padding_rows), _Gather(token_rows, filler_rows)
        return self._gathers[heads]


class _Rearrange(torch.autograd.Function):
    """A gather whose backward pass is the inverse gather, where autograd would use a slow scatter-add.

    That is exact because spare rows have no gradient: masked keys get none, and discarded outputs are given none.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, gather: _Gather, inverse: _Gather) -> Tensor:
        ctx.inverse = inverse
        return x.index_select(0, gather.index)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.index_select(0, ctx.inverse.index).index_fill_(0, ctx.inverse.spare, 0), None, None
