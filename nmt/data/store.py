"""A text, tokenized once and memory-mapped: `ids` holds its subwords, `offsets` where each line starts."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nmt.data.cache import CACHE_FORMAT, Cache
from nmt.data.report import Incidents
from nmt.data.sources.lines import is_blank
from nmt.data.sources.text import Shard, Text, shards_of
from nmt.errors import DataError
from nmt.ragged import Ints, Ragged
from nmt.runtime.prefetch import prefetched
from nmt.runtime.terminal import progress_bar
from nmt.tokenizer.wrapper import Tokenizer

CHUNK_CHARACTERS, CHUNK_LINES = 2**21, 2**18
ALTERED, UNKNOWN = "altered by the tokenizer", "with <unk>"


@dataclass
class Summary(Incidents):
    dtype: str = "uint16"
    shards: list[int] = field(default_factory=list)  # the lines of each, blank ones at a file's end aside
    tokens: int = 0
    words: int = 0
    characters: int = 0
    unknown: int = 0  # tokens
    longest: int = 0


def mapped(path: Path, dtype: Any, count: int) -> NDArray[Any]:
    if not path.is_file() or path.stat().st_size != count * np.dtype(dtype).itemsize:
        raise DataError(f"The cached file {path} is damaged. Delete its folder, and it will be rebuilt.")
    return np.asarray(np.memmap(path, dtype, "r")) if count else np.empty(0, dtype)


class TokenStore:
    def __init__(self, folder: Path, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.folder, self.summary = folder, Summary(**CACHE_FORMAT.read(folder / "store.json"))
        self.lines = sum(self.summary.shards)
        self.ids = mapped(folder / "ids", self.summary.dtype, self.summary.tokens)

    @classmethod
    def of(
        cls,
        name: Text | tuple[Shard, ...],
        tokenizer: Tokenizer,
        cache: Cache,
        *,
        joinable: bool = False,
        prefix: str = "",
    ) -> "TokenStore":
        """With `joinable`, a run of lines reads as one text. SentencePiece starts each with a space anyway."""
        spaced = joinable and tokenizer.byte_level
        inputs = [cache.text_hash(name), tokenizer.encoding_hash, spaced, prefix]
        folder = cache.entry(
            "tokens", inputs, lambda aside: write_store(aside, shards_of(name), tokenizer, spaced, prefix)
        )
        return cls(folder, tokenizer)

    def spans(self, first: int, count: int) -> tuple[Ints, Ints]:
        """The starts and lengths of a run of lines. They are read, not mapped, so that a scan takes no memory."""
        offsets = np.fromfile(self.folder / "offsets", np.int64, min(count, self.lines - first) + 1, offset=8 * first)
        return offsets[:-1], np.diff(offsets)

    def read(self, start: int, count: int) -> NDArray[Any]:
        return np.fromfile(self.folder / "ids", self.ids.dtype, count, offset=start * self.ids.itemsize)

    def used_ids(self) -> Ints:
        """The ids that occur, in ascending order."""
        chunks = (np.flatnonzero(np.bincount(self.read(start, 2**22))) for start in range(0, len(self.ids), 2**22))
        return functools.reduce(np.union1d, chunks, np.empty(0, np.int64))

    def line_starts(self, starts: Ints, lengths: Ints) -> Ragged:
        """For each of these spans, the offsets within it at which lines begin."""
        first, last = np.searchsorted(self._offsets, [starts, starts + lengths])
        lines = Ragged.from_spans(self._offsets, first, last - first)
        return Ragged(lines.ids - np.repeat(starts, lines.lengths), lines.lengths)

    @cached_property
    def _offsets(self) -> Ints:
        return mapped(self.folder / "offsets", np.int64, self.lines + 1)


def counted_lines(shards: Sequence[Shard], counts: Sequence[int]) -> Iterator[str]:
    """The text as a store numbers its lines, given `summary.shards`: without the blank ones at each file's end."""
    parts = (itertools.islice(shard.lines(), count) for shard, count in zip(shards, counts, strict=True))
    return itertools.chain.from_iterable(parts)


def write_store(folder: Path, shards: Sequence[Shard], tokenizer: Tokenizer, spaced: bool, prefix: str = "") -> None:
    """The tokenizer works on all cores, while one thread reads ahead of it and this one writes behind it."""
    summary = Summary(dtype="uint16" if len(tokenizer) <= 2**16 else "uint32")
    with (folder / "ids").open("wb") as ids, (folder / "offsets").open("wb") as offsets, progress_bar() as bar:
        offsets.write(np.int64(0).tobytes())
        task = bar.add_task("", total=len(shards) if len(shards) > 1 else None)
        for shard in shards:
            summary.shards.append(0)
            texts = (line if is_blank(line) else prefix + line for line in shard.lines()) if prefix else shard.lines()
            chunks = prefetched(_chunks(texts, spaced, keep_last_blanks=shard.has_rows))
            for lines, encoded in prefetched((lines, tokenizer.encode(lines)) for lines in chunks):
                ids.write(encoded.ids.astype(summary.dtype).tobytes())
                offsets.write((summary.tokens + np.cumsum(encoded.lengths)).tobytes())
                if not tokenizer.lossless:
                    numbers = sum(summary.shards) + 1 + np.arange(len(lines))
                    unknown = np.repeat(numbers, encoded.lengths)[encoded.ids == tokenizer.unk_id]
                    altered = [a != b for a, b in zip(lines, tokenizer.decode(encoded), strict=True)]
                    summary.note(UNKNOWN, np.unique(unknown))
                    summary.note(ALTERED, numbers[altered])
                    summary.unknown += len(unknown)
                summary.shards[-1] += len(lines)
                summary.tokens += len(encoded.ids)
                summary.words += int(np.count_nonzero(tokenizer.begins_word(encoded)))
                summary.characters += sum(map(len, lines))
                summary.longest = max(summary.longest, int(encoded.lengths.max()))
                bar.update(task, description=f"tokenizing {shard}: {summary.shards[-1]:,} lines")
            bar.advance(task)
    CACHE_FORMAT.write(folder / "store.json", asdict(summary))


def _chunks(lines: Iterable[str], spaced: bool, keep_last_blanks: bool) -> Iterator[list[str]]:
    """Blank lines wait until text follows them, since those at a file's end do not count."""
    chunk: list[str] = []
    size, blanks, follows_text = 0, 0, False
    for line in lines:
        if is_blank(line):
            blanks, follows_text = blanks + 1, False
            continue
        if blanks:
            chunk += [""] * blanks
            size, blanks = size + blanks, 0
        chunk.append(f" {line}" if spaced and follows_text else line)
        size, follows_text = size + len(line) + 8, True
        if size >= CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk := chunk + [""] * blanks * keep_last_blanks:
        yield chunk
