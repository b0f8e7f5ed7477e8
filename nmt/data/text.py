"""The one reader of users' text."""

import itertools
import lzma
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from fsspec.compression import zstd
from fsspec.implementations.local import LocalFileSystem

from nmt.errors import DataError, suggestion

MAX_LINE_BYTES = 2**24


def existing_file(path: str | Path) -> Path:
    path = Path(path).expanduser()
    if path.is_dir():
        raise DataError(f"{path} is a folder. Name a text file in it.")
    if not path.exists():
        raise DataError(f"{path} does not exist." + suggestion(str(path), map(str, path.parent.glob("*"))))
    return path


def read_lines(path: str | Path) -> Iterator[str]:
    """The lines of a UTF-8 file, compressed or not. A missing file is refused at once, not at the first line."""
    return _read_file(existing_file(path))


def _read_file(path: Path) -> Iterator[str]:
    try:
        with LocalFileSystem().open(str(path), "rb", compression="infer") as stream:
            yield from split_lines(stream, str(path))
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise DataError(f"{path} cannot be read: {error}.") from None


def split_lines(stream: IO[bytes], name: str) -> Iterator[str]:
    """Only LF ends a line, so that a stray CR or U+2028 cannot shift one side of a parallel corpus."""
    for number in itertools.count(1):
        raw = stream.readline(MAX_LINE_BYTES + 1)
        if not raw:
            return
        if len(raw) > MAX_LINE_BYTES:
            raise DataError(f"Line {number:,} of {name} is over {MAX_LINE_BYTES:,} bytes. Put one example per line.")
        if number == 1 and not raw.endswith(b"\n") and b"\r" in raw.rstrip():
            raise DataError(f"{name} ends its lines with CR alone. Save it with LF or CRLF line ends.")
        try:
            yield raw.decode("utf-8-sig" if number == 1 else "utf-8").rstrip("\r\n")
        except UnicodeDecodeError as error:
            raise DataError(
                f"Line {number:,} of {name} is not UTF-8 (byte 0x{error.object[error.start]:02X}). "
                "Save the file as UTF-8, or convert it with iconv."
            ) from None


def is_blank(line: str) -> bool:
    return not line or line.isspace()


def require_equal_lines(first: str | Path, first_lines: int, second: str | Path, second_lines: int) -> None:
    if first_lines != second_lines:
        raise DataError(
            f"{first} has {first_lines:,} lines but {second} has {second_lines:,}, not counting blank lines at the "
            "end. Line N of one must go with line N of the other; realign the files."
        )


def read_aligned(first: str | Path, second: str | Path) -> tuple[list[str], list[str]]:
    """Two files that fit in memory, line for line. Either may end in blank lines, be they outputs or padding."""
    a, b = list(read_lines(first)), list(read_lines(second))
    if len(a) != len(b):
        require_equal_lines(first, _written(a), second, _written(b))
    lines = max(_written(a), _written(b))
    return a[:lines], b[:lines]


def _written(lines: Sequence[str]) -> int:
    return next((count for count in range(len(lines), 0, -1) if not is_blank(lines[count - 1])), 0)
