"""A corpus as examples within the length limit: spans of its token stores, and an account of what was lost."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from nmt.data.cache import CACHE_FORMAT, Cache
from nmt.data.report import Incidents
from nmt.data.sources.text import paired_shards, require_equal_lines
from nmt.data.spec import CorpusSpec
from nmt.data.store import CHUNK_LINES, TokenStore, mapped
from nmt.errors import DataError
from nmt.ragged import Ints
from nmt.tokenizer.wrapper import Tokenizer

# The columns of a table of spans. Lengths count subwords alone.
SOURCE_START, SOURCE_LENGTH, TARGET_START, TARGET_LENGTH = range(4)

BLANK, TOO_LONG = "dropped for a blank side", "dropped for length"
CUT, SPLIT = "cut to the length limit", "split at the length limit"
HELD_OUT = "held out for validation, or a twin of such a line"


@dataclass
class Report(Incidents):
    """Lengths here count special tokens, as the length limit does."""

    lines: int = 0
    half_blank: int = 0  # pairs with text on one side only
    examples: int = 0
    source_tokens: int = 0
    target_tokens: int = 0
    longest_source: int = 0
    longest_target: int = 0
    histogram: list[int] = field(default_factory=lambda: [0] * 32)  # entry N: examples with a longer side up to 2^N

    def count(self, sources: Ints, targets: Ints) -> None:
        self.examples += len(sources)
        self.source_tokens += int(sources.sum())
        self.target_tokens += int(targets.sum())
        self.longest_source = max(self.longest_source, int(sources.max(initial=0)))
        self.longest_target = max(self.longest_target, int(targets.max(initial=0)))
        buckets = np.searchsorted(2 ** np.arange(32), np.maximum(sources, targets))
        self.histogram = (np.bincount(buckets, minlength=32) + self.histogram).tolist()


def open_stores(spec: CorpusSpec, tokenizer: Tokenizer, cache: Cache) -> tuple[TokenStore, TokenStore]:
    """The source's and the target's. Alignment is checked shard by shard, since two errors could cancel out."""
    shards = paired_shards(*spec.texts)
    sources, targets = zip(*shards, strict=True)
    source = TokenStore.of(sources, tokenizer, cache, joinable=spec.documents, prefix=spec.prefix)
    target = TokenStore.of(targets, tokenizer.target_side, cache, joinable=spec.documents)
    for (one, other), lines, other_lines in zip(shards, source.summary.shards, target.summary.shards, strict=True):
        require_equal_lines(one, lines, other, other_lines)
    return source, target


class Corpus:
    """With `dev`, long pairs are cut instead of dropped, since every dev line must be scored.

    `excluded` are the sorted numbers of lines to leave out.
    """

    def __init__(
        self,
        spec: CorpusSpec,
        tokenizer: Tokenizer,
        max_length: int,
        cache: Cache,
        dev: bool = False,
        excluded: Sequence[int] = (),
    ) -> None:
        self.spec, self.direction, self.name = spec, spec.direction, str(spec)
        self.layout = tokenizer.layout(self.direction.source, self.direction.target)
        self.source, self.target = open_stores(spec, tokenizer, cache)
        self.splits_lines = spec.monolingual and spec.task.auxiliary

        self._excluded = np.array(excluded, np.int64)
        self._specials = tokenizer.template.source_specials, tokenizer.template.target_specials
        self._cuts_source, self._cuts_target = dev or spec.task.compresses, dev
        self._source_room, self._target_room = (max_length - specials for specials in self._specials)
        if self.splits_lines:  # each part is a target too
            self._source_room = min(self._source_room, self._target_room)
        if not spec.documents:  # limits that no line reaches all give the same table, so they share a cache entry
            self._source_room = min(self._source_room, self.source.summary.longest)
            self._target_room = min(self._target_room, self.target.summary.longest)
        texts = self.source.folder.name, self.target.folder.name, self._specials, spec.documents, list(excluded)
        rules = self._source_room, self._target_room, self.splits_lines, self._cuts_source, self._cuts_target
        self.folder = folder = cache.entry("examples", [texts, rules], self._write)

        self.report = Report(**CACHE_FORMAT.read(folder / "report.json"))
        self.spans: Ints = mapped(folder / "spans", np.int64, 4 * self.report.examples).reshape(-1, 4)
        if not self.report.examples:
            account = "; ".join(self.report) or "it is empty"
            raise DataError(f"{self.name} has no usable example at data.max_length={max_length}: {account}.")

    def __len__(self) -> int:
        return len(self.spans)

    @property
    def sides(self) -> list[tuple[str, TokenStore]]:
        """The language and the store of the source, then of the target."""
        return [(self.direction.source, self.source), (self.direction.target, self.target)]

    def _write(self, folder: Path) -> None:
        report = Report(lines=self.source.lines)
        shard_ends = np.cumsum(self.source.summary.shards).tolist()
        edges = sorted({*range(0, self.source.lines, CHUNK_LINES), *shard_ends})  # no document crosses an edge
        with (folder / "spans").open("wb") as file:
            for first, end in itertools.pairwise(edges):
                spans = np.stack([*self.source.spans(first, end - first), *self.target.spans(first, end - first)], 1)
                numbers = first + 1 + np.arange(len(spans))
                excluded = np.isin(numbers, self._excluded)
                report.note(HELD_OUT, numbers[excluded])
                if self.splits_lines:
                    spans = _without_overlap(self._fit_text(spans, numbers, report), spans[excluded])
                else:
                    spans = self._fit_pairs(spans[~excluded], numbers[~excluded], report)
                report.count(*(spans[:, [SOURCE_LENGTH, TARGET_LENGTH]] + self._specials).T)
                file.write(spans.tobytes())
        CACHE_FORMAT.write(folder / "report.json", asdict(report))

    def _fit_pairs(self, spans: Ints, numbers: Ints, report: Report) -> Ints:
        sources, targets = spans[:, SOURCE_LENGTH], spans[:, TARGET_LENGTH]
        blank = (sources == 0) | (targets == 0)
        long_source, long_target = sources > self._source_room, targets > self._target_room
        # Outside summaries, training on a cut side would teach the model to omit or to invent.
        too_long = ~blank & (long_source & (not self._cuts_source) | long_target & (not self._cuts_target))
        kept = ~blank & ~too_long
        report.note(BLANK, numbers[blank])
        report.half_blank += int(((sources == 0) != (targets == 0)).sum())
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
        if self.spec.documents:
            edges = self._joined(edges, np.append(starts[lengths == 0], edges[-1]))
        return np.stack([edges[:-1], np.diff(edges)] * 2, axis=1)

    def _cuts(self, start: int, end: int) -> Iterator[int]:
        """Where to split a long line: before the last word that starts within the limit, if there is one."""
        while end - start > self._source_room:
            window = self.source.tokenizer.word_starts[self.source.ids[start + 1 : start + self._source_room + 1]]
            start += self._source_room - int(window[::-1].argmax())
            yield start

    def _joined(self, edges: Ints, document_ends: Ints) -> Ints:
        """The edges that remain when each example takes lines until the limit or its document's end."""
        ends = document_ends[np.searchsorted(document_ends, edges[:-1], "right")]
        following = np.searchsorted(edges, np.minimum(edges[:-1] + self._source_room, ends), "right") - 1
        kept = [0]
        while kept[-1] < len(following):
            kept.append(following[kept[-1]])
        return edges[kept]


def _without_overlap(examples: Ints, lines: Ints) -> Ints:
    """The examples that share no token with any of the lines. Both are tables of spans, in the order of the text."""
    starts, line_starts = examples[:, SOURCE_START], lines[:, SOURCE_START]
    begun = np.searchsorted(line_starts, starts + examples[:, SOURCE_LENGTH])  # lines that start before its end
    ended = np.searchsorted(line_starts + lines[:, SOURCE_LENGTH], starts, "right")  # and that end before its start
    return examples[begun == ended]
