"""One column of an Excel workbook."""

import datetime
import itertools
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from nmt.data.sources.columns import (
    HEAD_ROWS,
    Row,
    column_named,
    column_numbered,
    is_blank_row,
    is_truer_header,
    listed,
    missing_field,
    values_in,
)
from nmt.data.sources.streams import OpenFile, refuse_other_formats
from nmt.errors import DataError

MAX_WORKBOOK_BYTES = 2**28  # unpacked. Its strings are all in one table, which is held in memory
_MAX_ROWS = 2**20  # as in Excel


class _ErrorCell(str):
    """The coordinate of a cell that shows an error, such as #NAME?, in place of its text."""


def read_workbook(file: OpenFile, field: str) -> Iterator[str]:
    """`field` is as in CSV, or has a sheet's name before it, as in Sheet2.de."""
    with closing(_load(file)) as workbook:
        sheets = {sheet.title: sheet for sheet in workbook.worksheets}
        for title, sheet in sheets.items():
            if field.casefold().startswith(f"{title.casefold()}."):
                sheets, field = {title: sheet}, field[len(title) + 1 :]
                break
        title, rows = _only_table(sheets, field, file.name)
        head = list(itertools.islice(rows, HEAD_ROWS))
        if header := _header(head, field, file.name):
            index, column = header
            width, head = _width([head[index]]), head[index + 1 :]
        else:
            column, width = column_numbered(field, head, file.name), _width(head)
            if not any(cell for row in head for cell in row[column : column + 1]):
                raise DataError(f"Column {field} of {file.name} is empty in its first rows. Column A is #1.")
        for value in values_in(column, itertools.chain(head, rows), width):
            if isinstance(value, _ErrorCell):
                raise DataError(
                    f"Cell {value} of the sheet '{title}' in {file.name} shows an error in place of text. "
                    "A text that begins with = or - may have been taken for a formula. Mend the cell."
                )
            yield value


def _load(file: OpenFile) -> Any:
    import openpyxl

    if not (start := file.stream.read(512)).startswith(b"PK"):
        refuse_other_formats(start, file.name)
    with _reading(file.name), zipfile.ZipFile(file.stream) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if size > MAX_WORKBOOK_BYTES:
        raise DataError(f"{file.name} unpacks to over {MAX_WORKBOOK_BYTES:,} bytes. Save the sheet as CSV.")
    with _reading(file.name):
        return openpyxl.load_workbook(file.stream, read_only=True, data_only=True, keep_links=False)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """openpyxl warns of styles that it would lose on saving, and has no error of its own for a damaged file."""
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            yield
    except Exception as error:
        raise DataError(f"{name} cannot be read as a workbook ({error}). Save it again as .xlsx or CSV.") from None


def _only_table(sheets: dict[str, Any], field: str, name: str) -> tuple[str, Iterator[Row]]:
    """The title and the rows of the one sheet that has the field."""
    heads = {title: list(itertools.islice(_rows(sheet, name), HEAD_ROWS)) for title, sheet in sheets.items()}
    filled = {title: head for title, head in heads.items() if _width(head)}
    titles = [title for title, head in filled.items() if field.isdecimal() or _header(head, field, name)]
    if len(titles) > 1:
        raise DataError(f"{name} has the field in the sheets {listed(titles)}. Name one: '{name}#{titles[0]}.{field}'.")
    if not titles:
        first_row = next((row for head in filled.values() for row in head if not is_blank_row(row)), [])
        raise missing_field(field, first_row, name)
    return titles[0], _rows(sheets[titles[0]], name)


def _header(head: list[Row], field: str, name: str) -> tuple[int, int] | None:
    """The row and the column of the field's name. A row of several cells wins over a title that is that name."""
    columns = [] if field.isdecimal() else [column_named(field, row, name) for row in head]
    found = [(index, column) for index, column in enumerate(columns) if column is not None]
    if found[1:] and all(map(is_blank_row, head[found[0][0] + 1 : found[1][0]])):
        found = found[1:] if is_truer_header(head[found[1][0]], head[found[0][0]]) else found
    return min(found, key=lambda place: _width([head[place[0]]]) == 1, default=None)


def _width(rows: list[Row]) -> int:
    return max((len(list(filter(str.strip, row))) for row in rows), default=0)


def _rows(sheet: Any, name: str) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs state too small a size, and the rows beyond it would be lost
    rows = itertools.islice(sheet.iter_rows(), _MAX_ROWS)
    while True:
        with _reading(name):
            batch = [list(map(_text, row)) for row in itertools.islice(rows, HEAD_ROWS)]
        if not batch:
            return
        yield from batch


def _text(cell: Any) -> str:
    value = cell.value
    if cell.data_type == "e":
        return _ErrorCell(cell.coordinate)
    if isinstance(value, str):
        return value.replace("_x000D_", "\r")  # as Excel stores it
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and cell.number_format.endswith("%"):
        return f"{value * 100:.15g}%"
    if isinstance(value, float):
        return f"{value:.15g}"  # the digits that Excel shows
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)
