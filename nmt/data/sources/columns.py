"""Finds the column that a field means, in the first rows of a table. A header is never taken for an example."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from langcodes.registry_parser import parse_registry

from nmt.data.sources.lines import is_blank
from nmt.errors import DataError, suggestion
from nmt.tokenizer.languages import is_standard, primary_language

Row = Sequence[str]

HEAD_ROWS = 30  # in which to look for the header and the separator
_COLUMN_WORDS = {
    *("id", "idx", "index", "unnamed", "label", "score", "quality", "lang", "language", "column", "col"),
    *("source", "src", "target", "tgt", "trg", "input", "output", "reference", "ref", "hypothesis", "original"),
    *(
        "text",
        "sentence",
        "sent",
        "string",
        "segment",
        "translation",
        "paraphrase",
        "question",
        "answer",
        "prompt",
        "response",
    ),
    *("article", "document", "dialogue", "summary", "highlight", "abstract", "title", "headline"),
}


class UnexpectedHeader(DataError):
    """A field was given by its number, but the table seems to name its columns."""

    def __init__(self, message: str, names: Row = ()) -> None:
        super().__init__(message)
        self.names = names


def is_blank_row(row: Row) -> bool:
    return all(map(is_blank, row))


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"'{name[:40]}'" for name in list(names)[:12])


def column_named(field: str, header: Row, table: str) -> int | None:
    columns = [column for column, name in enumerate(header) if name.strip().casefold() == field.casefold()]
    if len(columns) > 1:
        raise DataError(f"The header of {table} has the field '{field}' twice. Rename one.")
    return columns[0] if columns else None


def missing_field(field: str, first_row: Row, table: str) -> DataError:
    if is_blank_row(first_row):
        return DataError(f"{table} is empty, so it has no field '{field}'.")
    return DataError(
        f"{table} has no header with a field '{field}'; its first row is {listed(first_row)}."
        f"{suggestion(field, first_row)} Without a header, give the field's number, as in {table}#1."
    )


def column_numbered(field: str, head: Sequence[Row], table: str) -> int:
    """A field's number counts from 1, and says that the table has no header. One that seems to have one is refused."""
    column = int(field) - 1
    if column < 0:
        raise DataError(f"Fields count from 1: write {table}#1 for the first.")
    rows = [[cell.strip() for cell in row] for row in head if not is_blank_row(row)]
    below_title = list(itertools.dropwhile(lambda row: not any(row[1:]), rows)) or rows
    if len(below_title) > 1 and _is_header(first := below_title[0], below_title[1:]):
        names = [name for name in first[column:] + first if name and not name.isdecimal()]
        way_out = f"Name the field, as in {table}#{names[0]}" if names else "Give its columns names, or delete it"
        raise UnexpectedHeader(
            f"The first row of {table} looks like a header: {listed(first)}. {way_out}. "
            "If that row is an example, put a header above it.",
            first,
        )
    numeric = _numeric_columns(rows)
    if len(rows) > 1 and column in numeric and len(rows[0]) - len(numeric) > 1:
        raise DataError(
            f"Field {field} of {table} holds numbers, such as those of the rows, where other fields hold text. "
            "Give the numbers of those. To read this one, add a header and name it."
        )
    return column


def values_in(column: int, rows: Iterable[Row], width: int) -> Iterator[str]:
    """Blank rows are no rows, except in a single column: there, skipping one would shift the values after it."""
    blanks = 0
    for row in rows:
        if is_blank_row(row):
            blanks += width == 1
        else:
            yield from [""] * blanks
            yield row[column] if column < len(row) else ""
            blanks = 0


def _numeric_columns(rows: Sequence[Row]) -> list[int]:
    columns = enumerate(zip(*rows, strict=False))
    return [column for column, cells in columns if all(re.fullmatch(r"-?\d+(\.\d+)?", cell) for cell in cells)]


def _is_header(first: Row, others: Sequence[Row]) -> bool:
    numeric = _numeric_columns(others)
    if 0 in numeric and not first[0]:  # pandas leaves its index unnamed
        return True
    if len(first) > 1 and list(first) == [str(column) for column in range(len(first))]:  # and may number its columns
        return len(numeric) < len(first)
    names = [cell for cell in first if cell]
    if len(set(map(str.casefold, names))) < len(names) or any(re.search(r"[.!?,]$", name) for name in names):
        return False
    known = [name for name in names if _is_column_name(name)]
    unknown = [name for name in names if name not in known]
    if len(known) > 1:  # then any word will do above numbers
        unknown = [name for name in unknown if first.index(name) not in numeric or not name.isidentifier()]
    if all(any(" " in cell for cell in row) for row in others):
        # Many short words are the code of some small language, so those count only above sentences.
        unknown = [name for name in unknown if not (name.islower() and is_standard(name))]
        if known and len(others) > 1:  # such as a language's own name for itself
            unknown = [name for name in unknown if " " in name]
    return bool(known) and not unknown


def is_truer_header(below: Row, above: Row) -> bool:
    """Of two neighbouring rows that both have a field's name: whether the upper one is only a title."""
    names = [cell.strip() for cell in below if not is_blank(cell)]
    return len(names) > 1 and list(below) != list(above) and all(map(_is_column_name, names))


def _is_column_name(cell: str) -> bool:
    """Such as `sentence1`, `Source text`, `inputs`, `# deu_Latn` or `English (US)`."""
    cell = re.sub(r"^#\s*|\s*\(.*\)$", "", cell)
    words = re.findall(r"[^\W\d_]+", cell)
    if not 0 < len(words) <= 3:
        return False
    is_code = " " not in cell and not cell.istitle() and is_standard(cell) and len(primary_language(cell)) == 2
    known = [
        bool({word, word.removesuffix("s")} & _COLUMN_WORDS) or word in language_names()
        for word in map(str.lower, words)
    ]
    return is_code or (all(known) if " " in cell else any(known))


@functools.cache
def language_names() -> dict[str, str]:
    """The codes of two letters, by their languages' English names in lower case."""
    entries = (entry for entry in parse_registry() if entry.get("Type") == "language" and len(entry["Subtag"]) == 2)
    names = ((name, entry["Subtag"]) for entry in entries for name in entry["Description"])
    return {name.partition(" (")[0].split()[-1].lower(): code for name, code in names}
