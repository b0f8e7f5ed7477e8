"""Runs the cheap checks over two token stores, and gives each pair a verdict."""

from collections.abc import Iterator
from enum import IntEnum
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nmt.config.tasks import TASKS
from nmt.data.checks.arrays import Floats, center_and_spread
from nmt.data.checks.duplicates import Duplicates
from nmt.data.checks.languages import OPPOSITE, OWN
from nmt.data.checks.profiles import Profile, Rows
from nmt.data.checks.shifts import Stretch, align
from nmt.data.checks.subwords import Side
from nmt.data.checks.swaps import names_are_swapped
from nmt.data.report import Incidents
from nmt.data.twins import NO_TEXT
from nmt.ragged import Ints
from nmt.runtime.randomness import fold_in
from nmt.runtime.terminal import progress_bar
from nmt.tokenizer.languages import Direction

# A length ratio is odd if it is so many standard deviations from the usual one, and also off by a factor.
RATIO_DEVIATIONS, MIN_ODD_RATIO, MIN_ODD_REWRITING_RATIO = 4.5, 1.8, 3.0
_CHUNK, _RATIO_CHUNKS = 2**13, 16


class Verdict(IntEnum):
    """In lower case, a name is the reason that `nmt clean` records. A pair gets only the first that applies."""

    SOUND = 0
    UNPAIRED = 1
    BLANK = 2
    COPY = 3
    SWAPPED = 4
    LANGUAGE = 5
    LENGTH_RATIO = 6
    DUPLICATE = 7
    EXCLUDED = 8
    MISALIGNED = 9


WORDING = {
    Verdict.UNPAIRED: "left without a partner by a shift",
    Verdict.BLANK: "with a blank side",
    Verdict.COPY: "with the source copied as the target",
    Verdict.SWAPPED: "with source and target swapped",
    Verdict.LANGUAGE: "in another language or script",
    Verdict.LENGTH_RATIO: "with an odd length ratio",
    Verdict.DUPLICATE: "duplicating an earlier one",
    Verdict.EXCLUDED: "found in the excluded text",
    Verdict.MISALIGNED: "judged to be misaligned",
}


class Scan:
    """`verdicts` has one for each source line. Pairs are judged as they are once any shift is undone."""

    def __init__(self, source: Side, target: Side, direction: Direction, scratch: Path) -> None:
        self._direction, self._task = direction, TASKS[direction.task]
        self.shard_lines = source.store.summary.shards, target.store.summary.shards
        is_one_text, two_languages = source.store.folder == target.store.folder, has_two_languages(direction)
        with progress_bar() as bar:
            task = bar.add_task("checking the lines", total=source.lines + target.lines * (not is_one_text))
            advance = partial(bar.advance, task)
            self.source = Profile(source, target, two_languages, scratch / "source", advance)
            self.target = (
                self.source if is_one_text else Profile(target, source, two_languages, scratch / "target", advance)
            )
            self.stretches = [Stretch(0, source.lines, 0)] if is_one_text else align(self.source, self.target)
            self.verdicts: NDArray[np.uint8] = np.memmap(scratch / "verdicts", np.uint8, "w+", shape=source.lines)
            self.verdicts[:] = Verdict.UNPAIRED
            self._judge(Duplicates(scratch, source.lines))

    @property
    def shifts(self) -> list[Stretch]:
        return [stretch for stretch in self.stretches if stretch.offset]

    @property
    def swapped(self) -> str:
        """Why the two texts seem to be swapped, if they do."""
        source, target, direction = self.source, self.target, self._direction
        if has_two_languages(direction) and names_are_swapped(source.signature, target.signature, direction):
            return (
                f"The source and the target seem to be swapped: the source reads like {direction.target}, or the "
                f"target like {direction.source}. Exchange the files."
            )
        if self._task.compresses and target.mean_length - source.mean_length > np.log(MIN_ODD_RATIO):
            return "The source and the target seem to be swapped: the summaries are longer. Exchange the files."
        return ""

    def mark(self, lines: Ints, verdict: Verdict) -> None:
        """Those that have a fault already keep it."""
        self.verdicts[lines[self.verdicts[lines] == Verdict.SOUND]] = verdict

    def counts(self) -> dict[str, int]:
        """Of the faulty lines, by reason."""
        counts = self.incidents().counts
        return {verdict.name.lower(): counts[wording] for verdict, wording in WORDING.items() if wording in counts}

    def chunks(self, size: int = _CHUNK) -> Iterator[Stretch]:
        """All lines that have a partner."""
        for stretch in self.stretches:
            for first in range(stretch.first, stretch.end, size):
                yield Stretch(first, min(first + size, stretch.end), stretch.offset)

    def rows(self, chunk: Stretch) -> tuple[Rows, Rows]:
        count = chunk.end - chunk.first
        return self.source.rows(chunk.first, count), self.target.rows(chunk.first + chunk.offset, count)

    def incidents(self) -> Incidents:
        incidents = Incidents()
        for verdict, wording in WORDING.items():
            for first in range(0, len(self.verdicts), 2**20):
                incidents.note(
                    wording, first + 1 + np.flatnonzero(self.verdicts[first : first + 2**20] == verdict.value)
                )
        return incidents

    def _judge(self, duplicates: Duplicates) -> None:
        usual, tolerance = self._usual_ratio()
        copies_are_faults = not (self._task.rewards_copying or self._task.auxiliary)
        for chunk in self.chunks():
            source, target = self.rows(chunk)
            ratios = target["log_length"] - source["log_length"]
            faults = {
                Verdict.BLANK: ~(source["has_text"] & target["has_text"]),
                Verdict.COPY: (source["hash"] == target["hash"]) & (source["hash"] != NO_TEXT) & copies_are_faults,
                Verdict.SWAPPED: (source["language"] == OPPOSITE) & (target["language"] == OPPOSITE),
                Verdict.LANGUAGE: (source["language"] != OWN) | (target["language"] != OWN),
                # A summary may be any amount shorter than its source.
                Verdict.LENGTH_RATIO: (ratios - usual if self._task.compresses else abs(ratios - usual)) > tolerance,
            }
            verdicts = np.select(list(faults.values()), list(faults), Verdict.SOUND)
            self.verdicts[chunk.first : chunk.end] = verdicts
            sound = (verdicts == Verdict.SOUND) & ((source["hash"] != NO_TEXT) | (target["hash"] != NO_TEXT))
            duplicates.add(
                fold_in(fold_in(source["hash"], 0), target["hash"])[sound], chunk.first + np.flatnonzero(sound)
            )
        for lines in duplicates:
            self.mark(lines, Verdict.DUPLICATE)

    def _usual_ratio(self) -> tuple[float, float]:
        """The log of the usual length ratio, and how far from it a pair's may be."""
        chunks = list(self.chunks())
        ratios: list[Floats] = [np.empty(0)]
        for source, target in map(self.rows, chunks[:: len(chunks) // _RATIO_CHUNKS + 1]):
            telling = source["has_text"] & target["has_text"] & (source["hash"] != target["hash"])
            telling &= (source["language"] == OWN) & (target["language"] == OWN)
            ratios.append((target["log_length"] - source["log_length"])[telling])
        usual, spread = center_and_spread(np.concatenate(ratios))
        factor = MIN_ODD_RATIO if has_two_languages(self._direction) else MIN_ODD_REWRITING_RATIO
        return usual, max(RATIO_DEVIATIONS * spread, np.log(factor))


def has_two_languages(direction: Direction) -> bool:
    task = TASKS[direction.task]
    return direction.source != direction.target and not (task.compresses or task.rewards_copying or task.auxiliary)
