"""HMM word alignment (Vogel et al., 1996), with both directions trained to agree (Liang et al., 2006)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nmt.data.alignment.model1 import MAX_LINE_UNITS, UNALIGNED, Aligner, Pairs
from nmt.data.checks.arrays import Floats
from nmt.data.checks.subwords import Subwords
from nmt.ragged import Ints, Ragged, batches_by_tokens
from nmt.tokenizer.wrapper import Flags

HMM_ROUNDS = 3
SURE = 0.15  # the least product of both directions' probabilities for a link
_ANY_JUMP = 0.002  # added to the probability of each distance
_BATCH_LINKS = 2**19


@dataclass(frozen=True)
class Grid:
    """A batch of pairs of similar lengths, padded."""

    rows: Ints  # which pairs
    cells: Ints  # [pairs, source, target], of a flat table
    real: tuple[Flags, Flags]  # [pairs, source] and [pairs, target]: what is not padding


class HmmAligner(Aligner):
    """A token's partner depends on that of the token before it. Model 1 gives the first tables.

    No side of a pair may be empty, or longer than MAX_LINE_UNITS.
    """

    def __init__(self, pairs: Pairs, subwords: Subwords) -> None:
        super().__init__(pairs, subwords)
        distances = np.arange(-MAX_LINE_UNITS, MAX_LINE_UNITS + 1)
        self._jumps = [_smoothed(0.5 ** np.abs(distances - 1))] * 2  # for each side that is predicted
        for _ in range(HMM_ROUNDS):
            counts, jumps = np.zeros_like(self._tables[0]), np.zeros((2, len(distances)))
            for grid in self._grids(pairs):
                agreement, seen = self._agreement(grid)
                np.add.at(counts, grid.cells.ravel(), agreement.ravel())
                jumps += seen
            self._tables = [self._table(counts.copy(), side) for side in (0, 1)]
            self._jumps = list(map(_smoothed, jumps))

    def links(self, pairs: Pairs) -> Iterator[tuple[Ints, Flags]]:
        """Batch by batch: which pairs, and their links as [pairs, source, target]."""
        return ((grid.rows, self._agreement(grid)[0] > SURE) for grid in self._grids(pairs))

    def _agreement(self, grid: Grid) -> tuple[Floats, list[Floats]]:
        """The product of both directions' probabilities of each link, and how often each made each jump."""
        (sources, targets), (to_source, to_target) = grid.real, (table[grid.cells] for table in self._tables)
        one, one_jumps = _forward_backward(to_source.transpose(1, 0, 2), sources, targets, self._jumps[0])
        other, other_jumps = _forward_backward(to_target.transpose(2, 0, 1), targets, sources, self._jumps[1])
        return one.transpose(1, 0, 2) * other.transpose(1, 2, 0), [one_jumps, other_jumps]

    def _grids(self, pairs: Pairs) -> Iterator[Grid]:
        sides = self._sides[0].of(pairs.source), self._sides[1].of(pairs.target)
        longer = np.maximum(sides[0].lengths, sides[1].lengths)
        order = np.argsort(longer, kind="stable")
        for batch in batches_by_tokens(longer[order] ** 2, _BATCH_LINKS, padded=True):
            (source, is_source), (target, is_target) = (padded(side.take(order[batch])) for side in sides)
            yield Grid(order[batch], source[:, :, None] * self._sides[1].size + target[:, None], (is_source, is_target))


def padded(lines: Ragged) -> tuple[Ints, Flags]:
    """[lines, longest], with zeros after each line's end, and where the lines are."""
    real = np.arange(lines.lengths.max()) < lines.lengths[:, None]
    ids = np.zeros(real.shape, np.int64)
    ids[real] = lines.ids
    return ids, real


def _smoothed(counts: Floats) -> Floats:
    return (counts / max(counts.sum(), 1e-9) + _ANY_JUMP).astype(np.float32)


def _forward_backward(odds: Floats, tokens: Flags, partners: Flags, jumps: Floats) -> tuple[Floats, Floats]:
    """The probability of each link, like `odds` [tokens, pairs, partners], and the expected count of each jump."""
    places = np.arange(partners.shape[1])
    distances = places - places[:, None] + MAX_LINE_UNITS
    transitions = jumps[distances]
    reachable = partners.astype(np.float32) @ transitions.T  # [pairs, partners]: what normalizes the jumps from each
    linked = (1 - UNALIGNED) * odds * tokens.T[:, :, None] * partners
    emissions = (linked + UNALIGNED) * partners

    forward, prior = np.empty_like(emissions), jumps[places + 1 + MAX_LINE_UNITS]
    for step, emission in enumerate(emissions):
        emission /= (prior * emission).sum(1, keepdims=True)  # so that neither pass underflows
        forward[step] = prior * emission
        prior = (forward[step] / reachable) @ transitions

    backward, seen = np.ones_like(emissions), np.zeros_like(transitions)
    for step in range(len(emissions) - 1, 0, -1):
        ahead = backward[step] * emissions[step]
        backward[step - 1] = ahead @ transitions.T / reachable
        seen += (forward[step - 1] / reachable).T @ (ahead * tokens[:, step, None])
    counts = np.bincount(distances.ravel(), (seen * transitions).ravel(), len(jumps)).astype(np.float32)
    return forward * backward * linked / (linked + UNALIGNED), counts
