"""What every transform takes and returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from nmt.ragged import Ints, Ragged
from nmt.runtime.randomness import Keys

Rooms = tuple[int, int]  # the most subwords of a source and of a target

CHANGED = -1


@dataclass(frozen=True)
class Pairs:
    """Examples as subword ids, before special tokens are added. Each field has one entry for each example."""

    source: Ragged
    target: Ragged
    corpus: Ints  # the index of the corpus that it was drawn from
    keys: Keys  # its only source of randomness: a function of the seed, the corpus and the number of the visit
    line_starts: Ragged  # in a document, the offsets within the source at which its lines begin
    origins: Ints  # where its source starts in its corpus's store, or CHANGED once either side has been

    def __len__(self) -> int:
        return len(self.corpus)

    def take(self, rows: Ints) -> "Pairs":
        source, target, line_starts = (side.take(rows) for side in (self.source, self.target, self.line_starts))
        return Pairs(source, target, self.corpus[rows], self.keys[rows], line_starts, self.origins[rows])

    def with_sources(self, rows: Ints, sources: Ragged) -> "Pairs":
        """A new source has no known line starts."""
        none = Ragged(np.empty(0, np.int64), np.zeros(len(rows), np.int64))
        line_starts = _with_rows(self.line_starts, rows, none)
        return replace(self._changed(rows), source=_with_rows(self.source, rows, sources), line_starts=line_starts)

    def with_targets(self, rows: Ints, targets: Ragged) -> "Pairs":
        return replace(self._changed(rows), target=_with_rows(self.target, rows, targets))

    def with_fitting(self, rows: Ints, sources: Ragged, targets: Ragged, rooms: Rooms) -> "Pairs":
        """An example that would outgrow the length limit stays as it was."""
        fit = np.flatnonzero((sources.lengths <= rooms[0]) & (targets.lengths <= rooms[1]))
        return self.with_sources(rows[fit], sources.take(fit)).with_targets(rows[fit], targets.take(fit))

    def _changed(self, rows: Ints) -> "Pairs":
        origins = self.origins.copy()
        origins[rows] = CHANGED
        return replace(self, origins=origins)


# An example's result must depend on that example and its key alone, since processes see different neighbours.
Transform = Callable[[Pairs], Pairs]


def _with_rows(old: Ragged, rows: Ints, new: Ragged) -> Ragged:
    """`rows` ascend."""
    if len(rows) == len(old):
        return new
    order = np.arange(len(old))
    order[rows] = len(old) + np.arange(len(rows))
    return Ragged.concatenate([old, new]).take(order)
