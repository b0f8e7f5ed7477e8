"""A corpus as examples within the length limit: spans of its token stores, and an account of what was lost."""

import itertools
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nmt.config import CorpusConfig
from nmt.data.cache import Cache
from nmt.data.report import Incidents
from nmt.data.store import TokenStore, mapped
from nmt.data.tasks import direction_of, is_monolingual
from nmt.data.text import require_equal_lines
from nmt.errors import DataError
from nmt.files import read_versioned, write_versioned
from nmt.ragged import Ints
from nmt.tokenizer.wrapper import SOURCE_SPECIALS, TARGET_SPECIALS, Tokenizer

# The columns of a table of spans. Lengths count subwords alone.
SOURCE_START, SOURCE_LENGTH, TARGET_START, TARGET_LENGTH = range(4)

BLANK, TOO_LONG = "dropped for a blank side", "dropped for length"
CUT, SPLIT = "cut to the length limit", "split at the length limit"
_CHUNK_LINES = 2**18


@dataclass
class Report(Incidents):
    """Lengths here count special tokens, as the length limit does."""

    lines: int = 0
    examples: int = 0
    source_tokens: int = 0
    target_tokens: int = 0
    longest_source: int = 0
    longest_target: int = 0

    def count(self, spans: Ints) -> None:
        sources, targets = spans[:, SOURCE_LENGTH] + SOURCE_SPECIALS, spans[:, TARGET_LENGTH] + TARGET_SPECIALS
        self.examples += len(spans)
        self.source_tokens += int(sources.sum())
        self.target_tokens += int(targets.sum())
        self.longest_source = max(self.longest_source, int(sources.max(initial=0)))
        self.longest_target = max(self.longest_target, int(targets.max(initial=0)))


class Corpus:
    """With `dev`, long pairs are cut instead of dropped, since every dev line must be scored."""

    def __init__(self, config: CorpusConfig, tokenizer: Tokenizer, max_length: int, cache: Cache, dev: bool = False):
        self.config, self.direction = config, direction_of(config)
        self.name = " + ".join(dict.fromkeys(config.files))
        self.layout = tokenizer.layout(self.direction.source, self.direction.target)
        self.source, self.target = (TokenStore.of(path, tokenizer, cache) for path in config.files)
        require_equal_lines(config.files[0], self.source.lines, config.files[1], self.target.lines)

        self._word_starts = tokenizer.word_starts
        # Limits that no line reaches all give the same table, so they share one cache entry.
        self._source_room = min(max_length - SOURCE_SPECIALS, self.source.longest)
        self._target_room = min(max_length - TARGET_SPECIALS, self.target.longest)
        self._splits = is_monolingual(config) and config.task == "denoise"
        self._cuts_source, self._cuts_target = dev or config.task == "summarize", dev
        stores = self.source.folder.name, self.target.folder.name
        rules = self._source_room, self._target_room, self._splits, self._cuts_source, self._cuts_target
        folder = cache.entry("examples", [stores, rules], self._write)

        self.report = Report(**read_versioned(folder / "report.json"))
        self.spans: Ints = mapped(folder / "spans", np.int64, 4 * self.report.examples).reshape(-1, 4)
        if not self.report.examples:
            account = "; ".join(self.report) or "it is empty"
            raise DataError(f"{self.name} has no usable example at data.max_length={max_length}: {account}.")

    def __len__(self) -> int:
        return len(self.spans)

    def _write(self, folder: Path) -> None:
        report = Report(lines=self.source.lines)
        with (folder / "spans").open("wb") as file:
            for first in range(0, self.source.lines, _CHUNK_LINES):
                spans = np.stack([*self.source.spans(first, _CHUNK_LINES), *self.target.spans(first, _CHUNK_LINES)], 1)
                numbers = first + 1 + np.arange(len(spans))
                spans = (self._fit_text if self._splits else self._fit_pairs)(spans, numbers, report)
                report.count(spans)
                file.write(spans.tobytes())
        write_versioned(folder / "report.json", asdict(report))

    def _fit_pairs(self, spans: Ints, numbers: Ints, report: Report) -> Ints:
        sources, targets = spans[:, SOURCE_LENGTH], spans[:, TARGET_LENGTH]
        blank = (sources == 0) | (targets == 0)
        long_source, long_target = sources > self._source_room, targets > self._target_room
        # Outside summaries, training on a cut side would teach the model to omit or to invent.
        too_long = ~blank & (long_source & (not self._cuts_source) | long_target & (not self._cuts_target))
        kept = ~blank & ~too_long
        report.note(BLANK, numbers[blank])
        report.note(TOO_LONG, numbers[too_long])
        report.note(CUT, numbers[kept & (long_source | long_target)])
        np.minimum(sources, self._source_room, out=sources)
        np.minimum(targets, self._target_room, out=targets)
        return spans[kept]

    def _fit_text(self, spans: Ints, numbers: Ints, report: Report) -> Ints:
        starts, lengths = spans[:, SOURCE_START], spans[:, SOURCE_LENGTH]
        long = lengths > self._source_room
        report.note(SPLIT, numbers[long])
        cuts = (self._cuts(start, start + length) for start, length in zip(starts[long], lengths[long], strict=True))
        edges = np.unique(np.concatenate([starts, starts + lengths, np.fromiter(itertools.chain(*cuts), np.int64)]))
        return np.stack([edges[:-1], np.diff(edges)] * 2, axis=1)

    def _cuts(self, start: int, end: int) -> Iterator[int]:
        """Where to split a long line: before the last word that starts within the limit, if there is one."""
        while end - start > self._source_room:
            window: NDArray[np.bool_] = self._word_starts[self.source.ids[start + 1 : start + self._source_room + 1]]
            start += self._source_room - int(window[::-1].argmax())
            yield start
