"""Sequences of unequal length in one flat array: how token ids travel from the store to the model."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]


def starts_of(lengths: Ints) -> Ints:
    """Where each sequence starts: lengths [2, 3, 1] give [0, 2, 5]."""
    return np.cumsum(lengths) - lengths


def positions_of(lengths: Ints) -> Ints:
    """Each element's position in its own sequence: lengths [2, 3] give [0, 1, 0, 1, 2]."""
    return np.arange(lengths.sum()) - np.repeat(starts_of(lengths), lengths)


def ranks_in_runs(ordered: Ints) -> Ints:
    """Each element's position among those equal to it: [4, 4, 7, 7, 7] gives [0, 1, 0, 1, 2]."""
    return np.arange(len(ordered)) - ordered.searchsorted(ordered)


def batches_by_tokens(lengths: Ints, limits: int | Sequence[int], *, padded: bool = False) -> Iterator[slice]:
    """Cuts items, in their order, into the longest batches that stay within `limits`. One that cannot goes alone.

    `lengths` is [items], or [limits, items] to bound several things at once, such as both sides' tokens. In a `padded`
    batch every item costs as much as the largest. With a limit of 6, lengths [3, 1, 2, 9, 1] give [3, 1, 2], [9] and
    [1]; padded, they give [3, 1], [2], [9] and [1].
    """
    costs = np.atleast_2d(lengths)
    if not costs.size:
        return
    bounds = np.reshape(limits, (-1, 1))
    most_items = int((bounds // np.maximum(costs.min(axis=1, keepdims=True), 1)).min())
    start = 0
    while start < costs.shape[1]:
        ahead = costs[:, start : start + most_items]
        if padded:
            totals = np.maximum.accumulate(ahead, axis=1) * np.arange(1, ahead.shape[1] + 1)
        else:
            totals = np.cumsum(ahead, axis=1)
        end = start + max(int((totals <= bounds).all(axis=0).sum()), 1)
        yield slice(start, end)
        start = end


@dataclass(frozen=True)
class Ragged:
    """The sequences [7, 8] and [9] have the ids [7, 8, 9] and the lengths [2, 1]."""

    ids: Ints
    lengths: Ints

    @classmethod
    def from_lists(cls, sequences: Sequence[Sequence[int]]) -> "Ragged":
        lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
        return cls(np.fromiter(itertools.chain.from_iterable(sequences), np.int64, lengths.sum()), lengths)

    @classmethod
    def from_spans(cls, ids: NDArray[Any], starts: Ints, lengths: Ints) -> "Ragged":
        return cls(ids[np.repeat(starts, lengths) + positions_of(lengths)].astype(np.int64), lengths)

    @classmethod
    def concatenate(cls, parts: Sequence["Ragged"]) -> "Ragged":
        return cls(np.concatenate([part.ids for part in parts]), np.concatenate([part.lengths for part in parts]))

    def take(self, indices: Ints) -> "Ragged":
        return Ragged.from_spans(self.ids, starts_of(self.lengths)[indices], self.lengths[indices])

    def framed(self, before: Ints, after: Ints) -> "Ragged":
        """Every sequence with tokens put around it: the same for all, or a row of them for each."""
        frames = [np.broadcast_to(part, (len(self), part.shape[-1])) for part in (before, after)]
        starts = starts_of(self.lengths)
        places = np.stack([starts] * before.shape[-1] + [starts + self.lengths] * after.shape[-1], axis=1)
        return Ragged(np.insert(self.ids, places.ravel(), np.hstack(frames).ravel()), self.lengths + places.shape[1])

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[list[int]]:
        for start, length in zip(starts_of(self.lengths), self.lengths, strict=True):
            yield self.ids[start : start + length].tolist()
