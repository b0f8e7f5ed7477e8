"""Finds stretches in which each source goes with an earlier or a later target line, by lengths and shared subwords."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nmt.data.checks.arrays import Floats
from nmt.data.checks.profiles import Profile, Rows

MAX_OFFSET = 20
SWITCH_COST = 20.0  # nats that a change of offset must gain
MIN_SIGNIFICANCE = 6.0  # standard deviations by which a stretch's offset must beat the others
_OFFSETS = 2 * MAX_OFFSET + 1
_BLOCK, _CHUNK, _TESTED_LINES = 16, 2**14, 2**12
_MAX_LENGTH_COST, _ANCHOR_WEIGHT = 2.5, 4.0


@dataclass(frozen=True)
class Stretch:
    """Source line i, for i in range(first, end), goes with target line i + offset. Lines count from 0."""

    first: int
    end: int
    offset: int

    def __str__(self) -> str:
        distance = f"{abs(self.offset)} line{'s' * (abs(self.offset) > 1)} {'below' if self.offset > 0 else 'above'}"
        return f"shifted from line {self.first + 1:,} to line {self.end:,}: each source's target is {distance} it"


@dataclass(frozen=True)
class _Path:
    """The last stretch of a Viterbi path, and the path before it."""

    first: int
    offset: int
    before: "_Path | None"


def align(source: Profile, target: Profile) -> list[Stretch]:
    """Stretches in order. Lines that are in none have no partner.

    If the target lacks line 5 of 9, they are (0, 5, 0) and (6, 9, -1).
    """
    changes = _best_path(source, target)
    ends = [first for first, _ in changes[1:]] + [source.lines]
    rough = [Stretch(first, end, offset) for (first, offset), end in zip(changes, ends, strict=True)]
    believed = [s if _is_significant(source, target, s) else Stretch(s.first, s.end, 0) for s in rough]
    starts = [next(group) for _, group in itertools.groupby(believed, lambda stretch: stretch.offset)]

    stretches, first, offset = [], max(-starts[0].offset, 0), starts[0].offset
    for following in starts[1:]:
        end = _boundary(source, target, first, following.first, offset, following.offset)
        stretches.append(Stretch(first, end, offset))
        first, offset = end + max(offset - following.offset, 0), following.offset
    stretches.append(Stretch(first, source.lines, offset))
    within = (Stretch(s.first, min(s.end, source.lines, target.lines - s.offset), s.offset) for s in stretches)
    return [stretch for stretch in within if stretch.first < stretch.end]


def _evidence(source: Profile, target: Profile, first: int, count: int) -> Floats:
    """[offsets, count]: how well each source line fits the target line at each offset, roughly in nats."""

    def columns(profile: Profile, rows: Rows) -> tuple[Floats, Rows, Floats]:
        lengths = (rows["log_length"] - profile.mean_length) / profile.length_spread
        return lengths, rows["anchors"].copy(), np.bitwise_count(rows["anchors"]).astype(np.float32)

    ours = source.rows(first, count)
    lengths, anchors, bits = columns(source, ours)
    their_lengths, their_anchors, their_bits = columns(target, target.rows(first - MAX_OFFSET, count + _OFFSETS))
    evidence = np.empty((_OFFSETS, count), np.float32)
    for index in range(_OFFSETS):
        window = slice(index, index + count)
        shared = np.bitwise_count(anchors & their_anchors[window]) / (bits + their_bits[window] + 1)
        mismatch = np.minimum(1.5 * (lengths - their_lengths[window]) ** 2, _MAX_LENGTH_COST)
        evidence[index] = 2 * _ANCHOR_WEIGHT * shared - mismatch
    return evidence * ours["has_text"]


def _runs(source: Profile, target: Profile) -> Iterator[tuple[int, Floats]]:
    """The first line and the evidence [offsets] of each run of blocks that favour one offset."""
    for first in range(0, source.lines, _CHUNK):
        blocks = -(-min(_CHUNK, source.lines - first) // _BLOCK)
        sums = _evidence(source, target, first, blocks * _BLOCK).reshape(_OFFSETS, blocks, _BLOCK).sum(2).T
        starts = np.flatnonzero(np.diff(sums.argmax(1), prepend=-1))
        yield from zip((first + _BLOCK * starts).tolist(), np.add.reduceat(sums, starts), strict=True)


def _best_path(source: Profile, target: Profile) -> list[tuple[int, int]]:
    """The first line and the offset of each stretch, to within a block, by Viterbi search."""
    scores = np.where(np.arange(_OFFSETS) == MAX_OFFSET, 0, -SWITCH_COST)
    firsts, before = np.zeros(_OFFSETS, np.int64), np.full(_OFFSETS, None)

    def best() -> _Path:
        index = int(scores.argmax())
        return _Path(int(firsts[index]), index - MAX_OFFSET, before[index])

    for first, evidence in _runs(source, target):
        switched = scores.max() - SWITCH_COST
        switches = scores < switched
        before[switches], firsts[switches] = best(), first
        scores = np.maximum(scores, switched) + evidence
    changes: list[tuple[int, int]] = []
    path: _Path | None = best()
    while path:
        changes.append((path.first, path.offset))
        path = path.before
    return changes[::-1]


def _is_significant(source: Profile, target: Profile, stretch: Stretch) -> bool:
    """Among unrelated lines some offset wins by chance, but not by much."""
    count = min(stretch.end - stretch.first, _TESTED_LINES)
    evidence = _evidence(source, target, (stretch.first + stretch.end - count) // 2, count)
    evidence -= evidence.mean(0)
    sums = evidence.sum(1)
    lead = sums[MAX_OFFSET + stretch.offset]
    # Lines that repeat in a cycle fit at several offsets, of which 0 is one.
    return bool(min(lead, 2 * (lead - sums[MAX_OFFSET])) > MIN_SIGNIFICANCE * evidence.std() * np.sqrt(count))


def _boundary(source: Profile, target: Profile, earliest: int, near: int, old: int, new: int) -> int:
    """The line at which the old offset ends. Where the offset falls, as many source lines have no partner."""
    first, skipped = max(near - 4 * _BLOCK, earliest), max(old - new, 0)
    count = max(near + 4 * _BLOCK - first, 1)
    evidence = _evidence(source, target, first, count + skipped)
    gains = evidence[MAX_OFFSET + old, :count] - evidence[MAX_OFFSET + new, skipped:]
    return first + int(np.concatenate([[0], np.cumsum(gains)]).argmax())
