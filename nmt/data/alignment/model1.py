"""IBM Model 1 with a preference for the diagonal, over subwords, in both directions."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nmt.data.checks.arrays import Floats, per_line
from nmt.data.checks.subwords import Subwords
from nmt.ragged import Ints, Ragged, batches_by_tokens, positions_of, starts_of

MAX_UNITS = 4096  # of a side, so that a table has at most 16 million entries
MAX_LINE_UNITS = 200  # of a longer line, only the start is aligned
EM_ROUNDS = 3
DIAGONAL_TENSION = 2.0  # as in fast_align: a link's prior falls by exp(-tension * distance from the diagonal)
UNALIGNED = 0.3  # the chance that a unit translates nothing
PRIOR_COUNT, SAME_COUNT = 2.0, 1.0  # pseudo-counts of each unit: for the other side's unigrams, and for itself
_BATCH_LINKS = 2**19


@dataclass(frozen=True)
class Pairs:
    source: Ragged
    target: Ragged

    def __len__(self) -> int:
        return len(self.source)

    def take(self, indices: Ints, partners: Ints | None = None) -> "Pairs":
        """With `partners`, the targets are those of other pairs."""
        return Pairs(self.source.take(indices), self.target.take(indices if partners is None else partners))


class _Side:
    """Maps subwords to units: case is folded, and the rarest subwords share units if there are too many."""

    def __init__(self, folded: Ints, lines: Ragged) -> None:
        counts = np.bincount(folded[lines.ids], minlength=len(folded))
        ranks = np.argsort(np.argsort(-counts, kind="stable"))
        self.size = min(int(np.count_nonzero(counts)) + 1, MAX_UNITS)
        shared = self.size - 1 - ranks % (self.size // 4 + 1)
        self.units = np.where(ranks < self.size, ranks, shared)[folded]
        frequencies = np.bincount(self.of(lines).ids, minlength=self.size) + 0.5
        self.unigrams = (frequencies / frequencies.sum()).astype(np.float32)

    def of(self, lines: Ragged) -> Ragged:
        lines = Ragged.from_spans(lines.ids, starts_of(lines.lengths), np.minimum(lines.lengths, MAX_LINE_UNITS))
        return Ragged(self.units[lines.ids], lines.lengths)


@dataclass(frozen=True)
class _Links:
    """Every pairing of a source unit with a target unit in a batch of pairs. Each array is [links].

    A pair of 2 source and 3 target units has the sources [0, 0, 0, 1, 1, 1] and the targets [0, 1, 2, 0, 1, 2].
    """

    units: tuple[Ragged, Ragged]
    tokens: tuple[Ints, Ints]  # indices into the ids of `units`
    cells: Ints  # of a flat table [source units, target units]
    priors: Floats

    def summed(self, side: int, values: Floats) -> Floats:
        """[tokens of that side]"""
        return np.bincount(self.tokens[side], values, len(self.units[side].ids)).astype(np.float32)


class Aligner:
    """It has a flat table [source units, target units] for each side that is predicted.

    An entry is p(unit | a unit of the other side) / p(unit), so that 1 is no evidence.
    """

    def __init__(self, pairs: Pairs, subwords: Subwords) -> None:
        folded = np.unique([text.lower() for text in subwords.texts], return_inverse=True)[1]
        self._sides = source, target = _Side(folded, pairs.source), _Side(folded, pairs.target)
        on_both_sides = np.intersect1d(pairs.source.ids, pairs.target.ids)
        self._same = source.units[on_both_sides], target.units[on_both_sides]
        self._tables = [self._table(np.zeros(source.size * target.size, np.float32), side) for side in (0, 1)]
        for _ in range(EM_ROUNDS):
            self._tables = [self._table(counts, side) for side, counts in enumerate(self._expected_counts(pairs))]

    def log_odds(self, pairs: Pairs) -> Floats:
        """[pairs, 2]: how much likelier the source is given the target than alone, and the other way round."""
        batches = []
        for links in self._links(pairs):
            sides = []
            for side, table in enumerate(self._tables):
                odds = links.summed(side, table[links.cells] * links.priors) / links.summed(side, links.priors)
                sides.append(per_line(np.log(UNALIGNED + (1 - UNALIGNED) * odds), links.units[side].lengths))
            batches.append(np.stack(sides, axis=1))
        return np.concatenate(batches)

    def _expected_counts(self, pairs: Pairs) -> list[Floats]:
        """The E-step: how often each unit translates each other."""
        counts = [np.zeros_like(table) for table in self._tables]
        for links in self._links(pairs):
            for side, table in enumerate(self._tables):
                weights = table[links.cells] * links.priors
                totals = links.summed(side, weights) + links.summed(side, links.priors) * (UNALIGNED / (1 - UNALIGNED))
                np.add.at(counts[side], links.cells, weights / totals[links.tokens[side]])
        return counts

    def _table(self, counts: Floats, side: int) -> Floats:
        """The M-step, in place."""
        table = counts.reshape(self._sides[0].size, -1)
        table[self._same] += SAME_COUNT
        totals = table.sum(side, keepdims=True)
        table /= np.expand_dims(self._sides[side].unigrams, 1 - side)
        table += PRIOR_COUNT
        table /= totals + PRIOR_COUNT
        return counts

    def _links(self, pairs: Pairs) -> Iterator[_Links]:
        sources, targets = self._sides[0].of(pairs.source), self._sides[1].of(pairs.target)
        starts = [np.append(starts_of(side.lengths), len(side.ids)) for side in (sources, targets)]
        for batch in batches_by_tokens(sources.lengths * targets.lengths + 64, _BATCH_LINKS):
            source, target = (
                Ragged(side.ids[first[batch.start] : first[batch.stop]], side.lengths[batch])
                for side, first in zip((sources, targets), starts, strict=True)
            )
            fan_out = np.repeat(target.lengths, source.lengths)  # [source tokens]
            source_tokens = np.repeat(np.arange(len(fan_out)), fan_out)
            first_targets = np.repeat(starts_of(target.lengths), source.lengths)
            target_tokens = np.arange(len(source_tokens)) + np.repeat(first_targets - starts_of(fan_out), fan_out)
            distances = np.abs(np.repeat(_places(source), fan_out) - _places(target)[target_tokens])
            cells = np.repeat(source.ids * self._sides[1].size, fan_out) + target.ids[target_tokens]
            yield _Links((source, target), (source_tokens, target_tokens), cells, np.exp(-DIAGONAL_TENSION * distances))


def _places(lines: Ragged) -> Floats:
    """How far through its line each token is, from 0 to 1."""
    return ((positions_of(lines.lengths) + 0.5) / np.repeat(lines.lengths, lines.lengths)).astype(np.float32)
