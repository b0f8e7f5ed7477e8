"""Bytes to lines. Only LF ends a line, so that a stray CR or U+2028 cannot shift one side of a parallel corpus."""

import codecs
import itertools
import select
from collections.abc import Iterable, Iterator
from io import BufferedIOBase

from nmt.data.sources.streams import refuse_other_formats
from nmt.errors import DataError

MAX_LINE_BYTES = 2**24
_BLOCK_BYTES = 2**16
_PEEKED_BLOCKS = 16
_PAUSE_SECONDS = 0.02
_UNSEEN = " \t\xa0\xad\u200b\u200c\u200d\u200e\u200f\u2060\u3000\ufeff"
# UTF-32 comes first, since one of its marks begins as UTF-16's does.
_MARKS = {"UTF-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "UTF-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)}


def arriving_lines(stream: BufferedIOBase, name: str) -> Iterator[str | None]:
    """Of a pipe or a terminal. None marks a pause, in which the writer may be waiting for an answer."""
    for block in line_blocks(utf8_blocks(stream, name), name):
        yield from block
        if not stream.seekable() and not select.select([stream], [], [], _PAUSE_SECONDS)[0]:
            yield None


def is_blank(line: str) -> bool:
    return not line or line.isspace() or (line[0] in _UNSEEN and not line.strip(_UNSEEN))


def utf8_blocks(stream: BufferedIOBase, name: str, *, is_markup: bool = False) -> Iterator[bytes]:
    """The bytes as they come, without a byte-order mark. What is marked as UTF-16 or UTF-32 is converted."""
    blocks: Iterator[bytes] = iter(lambda: stream.read1(_BLOCK_BYTES), b"")
    first = next(blocks, b"")
    encoding = next((encoding for encoding, marks in _MARKS.items() if first.startswith(marks)), None)
    try:
        if encoding:
            blocks = map(str.encode, codecs.iterdecode(itertools.chain([first], blocks), encoding))
            first = next(blocks, b"")
        first = first.removeprefix(codecs.BOM_UTF8)
        if not is_markup:
            refuse_other_formats(first, name)
        yield first
        yield from blocks
    except UnicodeDecodeError as error:
        raise DataError(f"{name} is marked as {encoding}, but is damaged: {error.reason}.") from None


def peeked(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """The first blocks joined, and all the blocks again."""
    head = list(itertools.islice(blocks, _PEEKED_BLOCKS))
    return b"".join(head), itertools.chain(head, blocks)


def line_blocks(blocks: Iterable[bytes], name: str) -> Iterator[list[str]]:
    """The lines that each block of UTF-8 completes."""
    number, pending, lines = 1, bytearray(), list[str]()
    for block in blocks:
        if (nul := block.find(0)) >= 0:
            number += block.count(b"\n", 0, nul)
            raise DataError(
                f"Line {number:,} of {name} holds a NUL byte: the file is binary, or UTF-16 without a byte-order mark. "
                "Convert it with iconv -f UTF-16LE -t UTF-8, or drop stray NULs with tr -d '\\0'."
            )
        whole, newline, rest = block.rpartition(b"\n")
        if len(pending) + len(block.partition(b"\n")[0]) > MAX_LINE_BYTES:
            raise DataError(f"Line {number:,} of {name} is over {MAX_LINE_BYTES:,} bytes. Put one example per line.")
        if newline:
            lines = _split(pending + whole, number, name)
            number, pending = number + len(lines), bytearray()
            yield lines
        pending += rest
    is_one_line_of_many = number == 2 and not pending and lines[0].count("\r") > 1  # an editor added the last LF
    if is_one_line_of_many or (number == 1 and b"\r" in pending.rstrip()):
        raise DataError(f"{name} ends its lines with CR alone. Save it with LF or CRLF line ends.")
    if pending:
        yield _split(pending, number, name)


def _split(raw: bytearray, number: int, name: str) -> list[str]:
    try:
        text = raw.decode()
    except UnicodeDecodeError as error:
        number += error.object.count(b"\n", 0, error.start)
        raise DataError(
            f"Line {number:,} of {name} is not UTF-8 (byte 0x{error.object[error.start]:02X}). "
            "Save the file as UTF-8, or convert it with iconv."
        ) from None
    return [line.rstrip("\r") for line in text.split("\n")] if "\r" in text else text.split("\n")
