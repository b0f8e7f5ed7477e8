"""A text, tokenized once and memory-mapped: `ids` holds its subwords, `offsets` where each line starts."""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nmt.data.cache import Cache
from nmt.data.text import existing_file, is_blank, read_lines
from nmt.errors import DataError
from nmt.files import file_hash, read_versioned, write_versioned
from nmt.ragged import Ints, Ragged
from nmt.tokenizer.wrapper import Tokenizer

CHUNK_CHARACTERS = 2**21


def content_hash(path: str) -> str:
    file = existing_file(path)
    if not file.is_file():
        raise DataError(f"{path} is not a regular file, and training reads it more than once. Save it to a file first.")
    status = file.stat()
    return _hash(file.resolve(), status.st_ino, status.st_size, status.st_ctime_ns)


@functools.cache
def _hash(file: Path, *version: int) -> str:
    return file_hash(file)


def mapped(path: Path, dtype: Any, count: int) -> NDArray[Any]:
    if path.stat().st_size != count * np.dtype(dtype).itemsize:
        raise DataError(f"The cached file {path} is damaged. Delete its folder, and it will be rebuilt.")
    return np.asarray(np.memmap(path, dtype, "r")) if count else np.empty(0, dtype)


class TokenStore:
    def __init__(self, folder: Path) -> None:
        summary = read_versioned(folder / "store.json")
        self.folder = folder
        self.lines: int = summary["lines"]  # blank ones at the end aside
        self.longest: int = summary["longest"]
        self.ids = mapped(folder / "ids", summary["dtype"], summary["tokens"])

    @classmethod
    def of(cls, path: str, tokenizer: Tokenizer, cache: Cache) -> "TokenStore":
        inputs = [content_hash(path), tokenizer.hash]
        return cls(cache.entry("tokens", inputs, lambda folder: write_store(folder, read_lines(path), tokenizer)))

    def spans(self, first: int, count: int) -> tuple[Ints, Ints]:
        """The starts and lengths of a run of lines. They are read, not mapped, so that a scan takes no memory."""
        offsets = np.fromfile(self.folder / "offsets", np.int64, min(count, self.lines - first) + 1, offset=8 * first)
        return offsets[:-1], np.diff(offsets)


def write_store(folder: Path, lines: Iterable[str], tokenizer: Tokenizer) -> None:
    dtype = "uint16" if len(tokenizer) <= 2**16 else "uint32"
    seen = written = tokens = longest = 0
    with (folder / "ids").open("wb") as ids, (folder / "offsets").open("wb") as offsets:
        offsets.write(np.int64(0).tobytes())
        for chunk in _chunks(lines):
            encoded = Ragged.from_lists(tokenizer.encode(chunk))
            ids.write(encoded.ids.astype(dtype).tobytes())
            offsets.write((tokens + np.cumsum(encoded.lengths)).tobytes())
            if len(encoded.ids):
                written = seen + int(np.flatnonzero(encoded.lengths)[-1]) + 1
            seen, tokens = seen + len(chunk), tokens + len(encoded.ids)
            longest = max(longest, int(encoded.lengths.max()))
    write_versioned(folder / "store.json", {"lines": written, "tokens": tokens, "longest": longest, "dtype": dtype})


def _chunks(lines: Iterable[str]) -> Iterator[list[str]]:
    chunk, size = [], 0
    for line in lines:
        chunk.append("" if is_blank(line) else line)
        size += len(line) + 1
        if size >= CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
