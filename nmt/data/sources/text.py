"""The one reader of users' text. A text's name is a file, a glob of shards, or either with `#field` for a table."""

import glob
import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from nmt.data.sources.lines import file_lines, is_blank
from nmt.data.sources.tables import READERS, Value
from nmt.errors import DataError, path_suggestion
from nmt.in_memory import InMemoryText
from nmt.tokenizer.languages import extension_of

Text = str | Path | InMemoryText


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

    @property
    def format(self) -> str:
        extension = extension_of(self.path).lower()
        return extension if extension in READERS else "tsv" if self.field else "text"

    def values(self) -> Iterator[Value]:
        return READERS[self.format](self.path, self.field) if self.field else file_lines(self.path)

    def lines(self) -> Iterator[str]:
        return super().lines() if self.field else file_lines(self.path)

    def fingerprint(self, file_hash: Callable[[Path], str]) -> Sequence[str]:
        return file_hash(self.path), self.format, self.field.casefold()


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


def shards_of(text: Text) -> Sequence[Shard]:
    return [MemoryShard(text)] if isinstance(text, InMemoryText) else files_of(text)


def is_same_text(one: Text, other: Text) -> bool:
    if isinstance(one, InMemoryText) or isinstance(other, InMemoryText):
        return one is other
    first, second = ([(shard.path.resolve(), shard.field) for shard in files_of(name)] for name in (one, other))
    return first == second


def files_of(name: str | Path) -> list[FileShard]:
    """Refuses a missing file, and a table without a field. Shards come in natural order: 2 before 10."""
    path, field = Path(name).expanduser(), ""
    if not path.exists() and "#" in path.name:
        file, _, field = str(path).rpartition("#")
        path = Path(file)
    paths = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)), key=_natural)  # noqa: PTH207
    if not paths:
        raise DataError(f"{path} does not exist." + path_suggestion(path))
    shards = [FileShard(path, field.strip()) for path in paths]
    for shard in shards:
        if shard.path.is_dir():
            raise DataError(f"{shard.path} is a folder. Name a file in it, or several as in '{shard.path}/*.en'.")
        if shard.format != "text" and not shard.field:
            example = "#1 or, with a header, #en" if shard.format in ("tsv", "csv") else "#text or #translation.en"
            raise DataError(f"{shard.path} is a table. Name the field to read, as in {name}{example}.")
    return shards


def _natural(path: Path) -> list[str | int]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path))]


def read_lines(name: Text) -> Iterator[str]:
    """A missing file is refused at once, not at the first line."""
    return itertools.chain.from_iterable(shard.lines() for shard in shards_of(name))


def paired_shards(*texts: Text) -> list[tuple[Shard, ...]]:
    """The shards that go together, in the order of `shards_of`."""
    first, *others = shards = [shards_of(text) for text in texts]
    for text, other in zip(texts[1:], others, strict=True):
        if len(first) != len(other):
            raise DataError(
                f"{texts[0]} matches {len(first)} files but {text} matches {len(other)}. They must pair up."
            )
    return list(zip(*shards, strict=True))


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
