"""One field of each row of a TSV, CSV, JSON Lines or Parquet file. Blank rows are no rows."""

import csv
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from nmt.data.sources.lines import MAX_LINE_BYTES, file_lines, is_blank
from nmt.errors import DataError, needs_extra, suggestion

Value = str | list[str]

_HEAD = 30  # lines in which to look for the header and the separator
_DOUBLED_QUOTES = re.compile(r'"[^"]*+(?:""[^"]*+)++"')


def _separated(path: Path, field: str, usual: str) -> Iterator[Value]:
    """A field's name is looked up in a header. Its number, from 1, means that there is no header."""
    lines = file_lines(path)
    head = list(itertools.islice(lines, _HEAD))
    separator, header_line, column = (_by_number if field.isdecimal() else _by_name)(path, head, field, usual)
    width, blanks = None, 0
    header = head[header_line - 1] if header_line else ""
    bare = separator == usual == "\t" and not header.startswith('"')
    first_line = max(header_line, 1)
    lines = itertools.chain(head[first_line - 1 :], lines)
    spaced = f"{separator} " in header
    rows = _bare_rows(lines, first_line) if bare else _quoted_rows(path, lines, separator, spaced, first_line)
    for number, row in rows:
        if all(map(is_blank, row)):
            blanks += 1
            continue
        width = width or max(len(row), column + 1)
        if len(row) < width or not all(map(is_blank, row[width:])):
            raise DataError(
                f"Line {number:,} of {path} has {len(row)} fields, not {width}, when split at {separator!r}. A text "
                f"may hold that character{' or a line break' * (usual == chr(9))}, or a title may precede a table "
                "without a header. Mend the line, or save the table as CSV with quotes or as JSON Lines."
            )
        if number > header_line:
            # In a single column a blank row is a blank value, and skipping it would shift the rows after it.
            yield from [""] * (blanks * (width == 1)) + [row[column]]
        blanks = 0


def _bare_rows(lines: Iterable[str], first_line: int) -> Iterator[tuple[int, list[str]]]:
    """In TSV a quote is text, or a stray one would swallow rows. Only a spreadsheet's doubling is undone."""
    for number, line in enumerate(lines, first_line):
        cells = line.split("\t")
        if '""' in line:
            cells = [cell[1:-1].replace('""', '"') if _DOUBLED_QUOTES.fullmatch(cell) else cell for cell in cells]
        yield number, cells


def _quoted_rows(
    path: Path, lines: Iterable[str], separator: str, spaced: bool, first_line: int
) -> Iterator[tuple[int, list[str]]]:
    """With each row, the number of its last line."""
    csv.field_size_limit(MAX_LINE_BYTES)
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=spaced, strict=True)
    number = first_line - 1
    try:
        for row in reader:
            yield (number := first_line - 1 + reader.line_num), row
    except csv.Error as error:
        raise DataError(
            f"The row from line {number + 1:,} of {path} is not valid CSV ({error}). "
            "Put quotes around its fields, and double the quotes within them."
        ) from None


def _separators(usual: str) -> list[str]:
    return list(dict.fromkeys([usual, "\t", ";", ",", "|"]))


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip().strip('"') for cell in line.split(separator)]


def _by_name(path: Path, head: list[str], field: str, usual: str) -> tuple[str, int, int]:
    """The separator, the header's line and the column. Lines above the header are a title."""
    found = []
    for (number, line), separator in itertools.product(enumerate(head, 1), _separators(usual)):
        names = [cell.casefold() for cell in _cells(line, separator)]
        if field.casefold() in names:
            found.append((len(names) == 1, number, separator, names))
    if not found:
        first = next((line for line in head if not is_blank(line)), "")
        names = max((_cells(first, separator) for separator in _separators(usual)), key=len)
        raise DataError(
            f"{path} has no header with a field '{field}'; its first row is {_listed(names)}."
            f"{suggestion(field, names)} Without a header, give the field's number, as in {path.name}#1."
        )
    _, number, separator, names = min(found, key=lambda candidate: candidate[:2])
    if names.count(field.casefold()) > 1:
        raise DataError(f"The header of {path} has the field '{field}' twice. Rename one.")
    return separator, number, names.index(field.casefold())


def _by_number(path: Path, head: list[str], field: str, usual: str) -> tuple[str, int, int]:
    """The separator is the one that gives all the first rows as many fields."""
    if int(field) < 1:
        raise DataError(f"Fields count from 1: write {path.name}#1 for the first.")

    def is_even(separator: str) -> bool:
        rows = csv.reader([f"{line}\n".replace("\r", "") for line in head], delimiter=separator)
        widths = [len(row) for row in rows if not all(map(is_blank, row))]
        return len(set(widths[: -1 if len(head) == _HEAD else None])) == 1 and widths[0] > 1

    csv.field_size_limit(MAX_LINE_BYTES)
    even = [] if usual == "\t" and "\t" in "".join(head) else list(filter(is_even, _separators(usual)))
    if len(even) > 1:
        raise DataError(
            f"The fields of {path} could be separated by {even[0]!r} or by {even[1]!r}. "
            "Add a header, and name the field."
        )
    return even[0] if even else usual, 0, int(field) - 1


def _json_lines(path: Path, field: str) -> Iterator[Value]:
    for number, line in enumerate(file_lines(path), 1):
        if not is_blank(line):
            try:
                row = json.loads(line, parse_int=str, parse_float=str)
                value = _pick(row, field, f"Line {number:,} of {path}")
                "".join(value).encode()  # JSON can hold half a character
            except (ValueError, RecursionError) as error:
                raise DataError(
                    f"Line {number:,} of {path} is not valid JSON text ({error}). Write one whole object on each line."
                ) from None
            yield value


def _parquet(path: Path, field: str) -> Iterator[Value]:
    with needs_extra("parquet", "Reading Parquet"):
        import pyarrow
        import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20) as file:
            names = file.schema_arrow.names
            wanted = [name for name in names if f"{field}.".casefold().startswith(f"{name}.".casefold())]
            rows = (row for batch in file.iter_batches(1024, columns=wanted or names) for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                yield _pick(row, field, f"Row {number:,} of {path}")
    except (pyarrow.ArrowException, OSError) as error:
        raise DataError(f"{path} cannot be read as Parquet: {error}") from None


def _pick(value: Any, field: str, place: str) -> Value:
    """Follows a path such as translation.en or references.0. A null is blank text."""
    for key in [field] if isinstance(value, dict) and field in value else field.split("."):
        if value is None:
            break
        members = dict(value) if isinstance(value, dict) else {}
        members |= {str(index): item for index, item in enumerate(value)} if isinstance(value, list) else {}
        name = key if key in members else next((name for name in members if name.casefold() == key.casefold()), None)
        if name is None:
            raise DataError(
                f"{place} has no field '{field}'; in place of '{key}' it has {_listed(list(members)) or 'nothing'}."
                + suggestion(key, members)
            )
        value = members[name]
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return value
    inner = f" Name a field within it: {_listed(list(value))}." if isinstance(value, dict) else ""
    raise DataError(f"{place} has no text in its field '{field}', but a {type(value).__name__}.{inner}")


def _listed(names: list[str]) -> str:
    return ", ".join(f"'{name[:40]}'" for name in names[:12])


READERS: dict[str, Callable[[Path, str], Iterator[Value]]] = {
    "tsv": lambda path, field: _separated(path, field, "\t"),
    "csv": lambda path, field: _separated(path, field, ","),
    "jsonl": _json_lines,
    "ndjson": _json_lines,
    "json": _json_lines,
    "parquet": _parquet,
}
