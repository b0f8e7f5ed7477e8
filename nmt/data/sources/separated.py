"""One column of a TSV or CSV file."""

import importlib.util
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from nmt.data.sources.columns import (
    HEAD_ROWS,
    Row,
    column_named,
    column_numbered,
    is_blank_row,
    is_truer_header,
    missing_field,
    values_in,
)
from nmt.data.sources.lines import MAX_LINE_BYTES, is_blank, line_blocks, peeked, utf8_blocks
from nmt.data.sources.streams import OpenFile
from nmt.errors import DataError

NumberedRows = Iterator[tuple[int, Row]]  # each with the number of its last line

_MAX_TSV_ROW_LINES = 1000
_QUOTED = r'"[^"]*+(?:""[^"]*+)*+"'
_QUOTED_OR_NUMBER = rf"(?:{_QUOTED}|[\d.+-]*+)"
_FULLY_QUOTED_ROWS = re.compile(rf"(?:(?:{_QUOTED_OR_NUMBER}\t)*+{_QUOTED_OR_NUMBER}\n)*+")
_DOUBLED_QUOTES = re.compile(r'"[^"]*+(?:""[^"]*+)++"')


def _own_csv_module() -> Any:
    """A field's limit is state of the module, so raising it in the shared one would change the host program."""
    spec: Any = importlib.util.find_spec("_csv")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_LINE_BYTES)
    return module


_csv = _own_csv_module()


def read_separated(file: OpenFile, field: str, usual: str) -> Iterator[str]:
    """A field's name is looked up in a header, and lines above that are a title. `usual` is the format's separator."""
    lines = _lines(file)
    head = list(itertools.islice(lines, HEAD_ROWS))
    numbered = field.isdecimal()
    separator, first_line = (
        (_separator(head, usual, file.name), 1) if numbered else _header(head, field, usual, file.name)
    )
    head = head[first_line - 1 :]
    header = "" if numbered else head[0]
    lines = itertools.chain(head, lines)
    if separator == usual == "\t" and not header.startswith('"') and not _is_fully_quoted(head):
        rows = _tsv_rows(lines, first_line, header.count("\t") + 1 if header else _even_width(head, "\t"))
    else:
        rows = _csv_rows(lines, first_line, separator, f"{separator} " in header, file.name)

    first_rows = list(itertools.islice(rows, HEAD_ROWS))
    cells = [row for _, row in first_rows if not is_blank_row(row)]
    column: int | None
    if numbered:
        column = column_numbered(field, cells, file.name)
    else:
        column = column_named(field, [cell.strip().strip('"') for cell in cells[0]], file.name)
        del first_rows[0]
    if column is None:
        raise missing_field(field, cells[0], file.name)
    width = max(len(cells[0]) if cells else 0, column + 1)
    return values_in(column, _of_width(itertools.chain(first_rows, rows), width, separator, file.name), width)


def _lines(file: OpenFile) -> Iterator[str]:
    start, blocks = peeked(utf8_blocks(file.stream, file.name))
    if b"\r" in start and b"\n" not in start:  # Excel for Mac ends rows so
        blocks = (block.replace(b"\r", b"\n") for block in blocks)
    return itertools.chain.from_iterable(line_blocks(blocks, file.name))


def _of_width(rows: NumberedRows, width: int, separator: str, name: str) -> Iterator[Row]:
    for number, row in rows:
        if not _fits(row, width):
            raise DataError(
                f"Line {number:,} of {name} has {len(row)} fields, not {width}, when split at {separator!r}. A text "
                "may hold that character or a line break, or a title may precede a table without a header. "
                "Mend the line, or save the table as CSV with quotes or as JSON Lines."
            )
        yield row


def _fits(row: Row, width: int) -> bool:
    return len(row) == width or is_blank_row(row[width:] if len(row) > width else row)


def _reader(lines: Iterable[str], separator: str, **options: bool) -> Any:
    return _csv.reader((f"{line}\n" for line in lines), delimiter=separator, **options)


def _csv_rows(lines: Iterable[str], first_line: int, separator: str, spaced: bool, name: str) -> NumberedRows:
    reader = _reader(lines, separator, skipinitialspace=spaced, strict=True)
    number = first_line - 1
    try:
        for row in reader:
            yield (number := first_line - 1 + reader.line_num), row
    except _csv.Error as error:
        raise DataError(
            f"The row from line {number + 1:,} of {name} is not valid CSV ({error}). "
            "Put quotes around its fields, and double the quotes within them."
        ) from None


def _tsv_rows(lines: Iterable[str], first_line: int, width: int | None) -> NumberedRows:
    """In TSV a quote is text, or a stray one would swallow rows. What only a CSV writer can have made is undone."""
    (remaining,) = itertools.tee(lines, 1)
    number = first_line - 1
    for line in remaining:
        cells, length = line.split("\t"), 1
        if line.startswith('"') or '\t"' in line:
            if width and (quoted := _quoted_row(line, remaining, width)):
                cells, length = quoted
                for _ in range(length - 1):
                    next(remaining)
            else:
                cells = [cell[1:-1].replace('""', '"') if _DOUBLED_QUOTES.fullmatch(cell) else cell for cell in cells]
        if width is None and not is_blank_row(cells):
            width = len(cells)
        number += length
        yield number, cells


def _quoted_row(line: str, remaining: Iterator[str], width: int) -> tuple[list[str], int] | None:
    """The row that begins with `line` and its length in lines, if it has `width` fields only when read as CSV.

    `remaining` is a tee, so looking ahead consumes nothing. With → for a tab and a width of 2:

        a→"one     is one row, since `two"` is none,     "one→a     are two rows: each line is one as it stands.
        two"                                    but     two"→b
    """
    for_csv, for_tsv = itertools.tee(remaining, 3)[1:]
    reader = _reader(itertools.chain([line], itertools.islice(for_csv, _MAX_TSV_ROW_LINES)), "\t", strict=True)
    try:
        row = next(reader)
    except _csv.Error:
        return None
    spanned = [line, *itertools.islice(for_tsv, reader.line_num - 1)]
    are_rows = all(_fits(part.split("\t"), width) for part in spanned)
    if width == 1 and (len(spanned) > 1 or line == '""'):  # in a single column any line is a row, so quotes decide
        are_rows = False
    return (row, len(spanned)) if len(row) == width and not are_rows else None


def _is_fully_quoted(head: list[str]) -> bool:
    """Whether every field is in quotes, or is a number. The head may end within a row."""
    text = "".join(f"{line}\n" for line in head)
    rest = _FULLY_QUOTED_ROWS.sub("", text, count=1)
    is_cut = len(head) == HEAD_ROWS and re.fullmatch(rf'(?:{_QUOTED_OR_NUMBER}\t)*+"(?:[^"]|"")*+', rest)
    return '"' in text.removesuffix(rest) and bool(not rest or is_cut)


def _even_width(head: list[str], separator: str) -> int | None:
    """How many fields the first rows have as CSV, if all have as many. The head may end within a row."""
    try:
        rows = list(_reader((line.replace("\r", "") for line in head), separator))
    except _csv.Error:
        return None
    widths = [len(row) for row in rows if not is_blank_row(row)]
    distinct = set(widths[:-1] if len(head) == HEAD_ROWS else widths)
    return distinct.pop() if len(distinct) == 1 else None


def _separators(usual: str) -> list[str]:
    return list(dict.fromkeys([usual, "\t", ";", ",", "|"]))


def _separator(head: list[str], usual: str, name: str) -> str:
    """Without a header, it is the one that gives all the first rows as many fields."""
    if usual == "\t" and any("\t" in line for line in head):
        return usual
    even = [separator for separator in _separators(usual) if (_even_width(head, separator) or 1) > 1]
    if len(even) > 1:
        raise DataError(
            f"The fields of {name} could be separated by {even[0]!r} or by {even[1]!r}. "
            "Add a header, and name the field."
        )
    return even[0] if even else usual


def _header(head: list[str], field: str, usual: str, name: str) -> tuple[str, int]:
    """The separator and the header's line. A line with several fields wins over a title that is the field's name."""

    def names_in(line: str, separator: str) -> list[str]:
        cells = re.findall(rf"(?:^|[{separator}])(\s*{_QUOTED}(?=[{separator}]|$)|[^{separator}]*)", line)
        return [cell.strip().strip('"') for cell in cells]

    found = [
        (len(names) == 1, number, separator)
        for (number, line), separator in itertools.product(enumerate(head, 1), _separators(usual))
        if field.casefold() in map(str.casefold, names := names_in(line, separator))
    ]
    if not found:
        first = next((line for line in head if not is_blank(line)), "")
        raise missing_field(field, max((names_in(first, separator) for separator in _separators(usual)), key=len), name)
    _, number, separator = min(found, key=lambda candidate: candidate[:2])
    below = next((later for later, line in enumerate(head, 1) if later > number and not is_blank(line)), None)
    for _, later, other in found:
        if later == below and is_truer_header(names_in(head[later - 1], other), names_in(head[number - 1], separator)):
            return other, later
    return separator, number
