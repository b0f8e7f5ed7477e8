"""The one reader of users' text. A text's name is a file, a glob of shards, or either with `#field` for a table."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

from nmt.data.sources.lines import is_blank, line_blocks, utf8_blocks
from nmt.data.sources.markup import read_sgml, read_tmx
from nmt.data.sources.names import partners, paths_and_field
from nmt.data.sources.records import Value, read_json, read_parquet
from nmt.data.sources.separated import read_separated
from nmt.data.sources.streams import OpenFile, open_file
from nmt.data.sources.workbooks import read_workbook
from nmt.errors import DataError
from nmt.in_memory import InMemoryText
from nmt.tokenizer.languages import extension_of

Text = str | Path | InMemoryText


@dataclass(frozen=True)
class Reader:
    read: Callable[[OpenFile, str], Iterator[Value]]
    example_field: str | None  # None where the format has no fields


_COLUMN, _KEY = "#1 or, with a header, #en", "#text or #translation.en"
READERS = {
    "tsv": Reader(partial(read_separated, usual="\t"), _COLUMN),
    "csv": Reader(partial(read_separated, usual=","), _COLUMN),
    "xlsx": Reader(read_workbook, _COLUMN),
    "json": Reader(read_json, _KEY),
    "jsonl": Reader(read_json, _KEY),
    "ndjson": Reader(read_json, _KEY),
    "parquet": Reader(read_parquet, _KEY),
    "tmx": Reader(read_tmx, "#en"),
    "sgm": Reader(read_sgml, None),
    "sgml": Reader(read_sgml, None),
}


class Shard(ABC):
    """One part of a text: its lines, and a fingerprint of them."""

    @property
    @abstractmethod
    def has_rows(self) -> bool:
        """Whether blank values at the end count. Blank lines at the end of a plain file do not."""

    @abstractmethod
    def values(self) -> Iterator[Value]: ...

    @abstractmethod
    def fingerprint(self, file_hash: Callable[[Path], str]) -> Sequence[str]:
        """Equal for equal content, wherever it lies. Checkpoints record it, so it must not change between releases."""

    def lines(self) -> Iterator[str]:
        """One string for each example, whatever line breaks it holds. A list of sentences is joined."""
        return map(_joined, self.values())


@dataclass(frozen=True)
class FileShard(Shard):
    path: Path
    field: str  # empty for plain text

    def __str__(self) -> str:
        return f"{self.path}#{self.field}" if self.field else str(self.path)

    @property
    def has_rows(self) -> bool:
        return bool(self.field)

    def values(self) -> Iterator[Value]:
        return itertools.chain.from_iterable(self._blocks())

    def lines(self) -> Iterator[str]:
        return super().lines() if self.field else cast(Iterator[str], self.values())

    def fingerprint(self, file_hash: Callable[[Path], str]) -> Sequence[str]:
        return file_hash(self.path), self.format_of(self.path.name), self.field.casefold()

    def format_of(self, stored_name: str) -> str:
        """Of the file, or of its member if it is an archive. Refuses a table for which no field is named."""
        extension = extension_of(stored_name).lower()
        if extension not in READERS:
            return "tsv" if self.field else "text"
        if (example := READERS[extension].example_field) and not self.field:
            raise DataError(f"{self.path} is a table. Name the field to read, as in {self.path}{example}.")
        return extension

    def _blocks(self) -> Iterator[Sequence[Value]]:
        """Plain text comes many lines at a time, so that no Python code runs for each."""
        with open_file(self.path) as file:
            if reader := READERS.get(self.format_of(file.stored_name)):
                yield from ([value] for value in reader.read(file, self.field))
            else:
                yield from line_blocks(utf8_blocks(file.stream, file.name), file.name)


@dataclass(frozen=True)
class MemoryShard(Shard):
    text: InMemoryText

    def __str__(self) -> str:
        return str(self.text)

    @property
    def has_rows(self) -> bool:
        return True

    def values(self) -> Iterator[Value]:
        return iter(self.text.lines)

    def fingerprint(self, file_hash: Callable[[Path], str]) -> Sequence[str]:
        return [self.text.sha256]


def _joined(value: Value) -> str:
    return value if isinstance(value, str) else " ".join(value)


def shards_of(text: Text | tuple[Shard, ...]) -> Sequence[Shard]:
    """A tuple is one side of `paired_shards`, in the order that pairing gave it."""
    if isinstance(text, tuple):
        return text
    return [MemoryShard(text)] if isinstance(text, InMemoryText) else files_of(text)


def is_same_text(one: Text, other: Text) -> bool:
    if isinstance(one, InMemoryText) or isinstance(other, InMemoryText):
        return one is other
    first, second = ([(shard.path.resolve(), shard.field) for shard in files_of(name)] for name in (one, other))
    return first == second


def files_of(name: str | Path) -> list[FileShard]:
    """Refuses a missing file, and a table without a field. Shards come in natural order: 2 before 10."""
    paths, field = paths_and_field(name)
    shards = [FileShard(path, field) for path in paths]
    for shard in shards:
        if shard.path.is_dir():
            raise DataError(f"{shard.path} is a folder. Name a file in it, or several as in '{shard.path}/*.en'.")
        shard.format_of(shard.path.name)
    return shards


def read_lines(name: Text) -> Iterator[str]:
    """A missing file is refused at once, not at the first line."""
    return itertools.chain.from_iterable(shard.lines() for shard in shards_of(name))


def paired_shards(*texts: Text) -> list[tuple[Shard, ...]]:
    """The shards that go together by name, in the order of the first text."""
    first = texts[0]
    sides = [shards_of(first)]
    for text in texts[1:]:
        shards = shards_of(text)
        if isinstance(first, str | Path) and isinstance(text, str | Path):
            field = cast(FileShard, shards[0]).field
            shards = [FileShard(path, field) for path in partners(first, text)]
        elif len(shards) != len(sides[0]):
            raise DataError(f"{first} and {text} cannot be paired, as one of them is several files. Join those.")
        sides.append(shards)
    return list(zip(*sides, strict=True))


def require_equal_lines(first: object, first_lines: int, second: object, second_lines: int) -> None:
    if first_lines != second_lines:
        raise DataError(
            f"{first} has {first_lines:,} lines but {second} has {second_lines:,}, not counting blank lines at the "
            "end. Line N of one must go with line N of the other; realign the files."
        )


def read_rows(*names: Text) -> Iterator[tuple[Value, ...]]:
    """Several texts, line for line. Each file may end in blank lines, be they outputs or padding."""
    return itertools.chain.from_iterable(map(_aligned, paired_shards(*names)))


def _aligned(shards: Sequence[Shard]) -> Iterator[tuple[Value, ...]]:
    pipes = [shard.path for shard in shards if isinstance(shard, FileShard) and shard.path.is_fifo()]
    for pipe, other in itertools.combinations(pipes, 2):
        if pipe.samefile(other):
            raise DataError(f"{pipe} is a pipe, which can be read only once, but is named twice. Save it to a file.")
    written, blanks, uneven = [0] * len(shards), 0, False
    for number, row in enumerate(itertools.zip_longest(*(shard.values() for shard in shards)), 1):
        filled = [value is not None and not is_blank(_joined(value)) for value in row]
        written = [number if has_text else count for has_text, count in zip(filled, written, strict=True)]
        uneven = uneven or (None in row and any(filled))
        if not any(filled):
            blanks += 1
        elif not uneven:
            yield from [("",) * len(shards)] * blanks
            yield row
            blanks = 0
    for shard, count in zip(shards, written, strict=True) if uneven else ():
        require_equal_lines(shards[0], written[0], shard, count)


def joined(rows: Iterable[tuple[Value, ...]]) -> Iterator[tuple[str, ...]]:
    return (tuple(map(_joined, row)) for row in rows)


def read_aligned(first: Text, second: Text) -> tuple[list[str], list[str]]:
    """Two texts that fit in memory."""
    pairs = list(joined(read_rows(first, second)))
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
