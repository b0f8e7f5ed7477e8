"""Bytes to lines. Only LF ends a line, so that a stray CR or U+2028 cannot shift one side of a parallel corpus."""

import codecs
import itertools
import lzma
import select
import zlib
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path

from fsspec.compression import zstd
from fsspec.implementations.local import LocalFileSystem

from nmt.errors import DataError

MAX_LINE_BYTES = 2**24
_BLOCK_BYTES = 2**16
_PAUSE_SECONDS = 0.02


def file_lines(path: Path) -> Iterator[str]:
    """Of a UTF-8 file, compressed or not."""
    return itertools.chain.from_iterable(_file_blocks(path))


def arriving_lines(stream: BufferedIOBase, name: str) -> Iterator[str | None]:
    """Of a pipe or a terminal. None marks a pause, in which the writer may be waiting for an answer."""
    for block in _blocks(stream, name):
        yield from block
        if not stream.seekable() and not select.select([stream], [], [], _PAUSE_SECONDS)[0]:
            yield None


def is_blank(line: str) -> bool:
    return not line or line.isspace()


def _file_blocks(path: Path) -> Iterator[list[str]]:
    try:
        with LocalFileSystem().open(str(path), "rb", compression="infer") as stream:
            yield from _blocks(stream, str(path))
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise DataError(f"{path} cannot be read: {error}.") from None


def _blocks(stream: BufferedIOBase, name: str) -> Iterator[list[str]]:
    number, pending = 1, bytearray()
    while block := stream.read1(_BLOCK_BYTES):
        whole, newline, rest = block.rpartition(b"\n")
        if len(pending) + len(block.partition(b"\n")[0]) > MAX_LINE_BYTES:
            raise DataError(f"Line {number:,} of {name} is over {MAX_LINE_BYTES:,} bytes. Put one example per line.")
        if newline:
            lines = _split(pending + whole, number, name)
            number, pending = number + len(lines), bytearray()
            yield lines
        pending += rest
    if number == 1 and b"\r" in pending.rstrip():
        raise DataError(f"{name} ends its lines with CR alone. Save it with LF or CRLF line ends.")
    if pending:
        yield _split(pending, number, name)


def _split(raw: bytearray, number: int, name: str) -> list[str]:
    try:
        text = codecs.decode(raw, "utf-8-sig" if number == 1 else "utf-8")
    except UnicodeDecodeError as error:
        number += error.object.count(b"\n", 0, error.start)
        raise DataError(
            f"Line {number:,} of {name} is not UTF-8 (byte 0x{error.object[error.start]:02X}). "
            "Save the file as UTF-8, or convert it with iconv."
        ) from None
    return [line.rstrip("\r") for line in text.split("\n")] if "\r" in text else text.split("\n")
