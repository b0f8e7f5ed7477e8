"""Text that a caller holds in memory: a list, an array, a pandas Series or a `datasets` column."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Set
from functools import cached_property
from typing import Any

from nmt.errors import DataError


class InMemoryText:
    """Stands in a config where a file's name would. Copies of the config share it."""

    def __init__(self, column: Any, role: str) -> None:
        self.lines = tuple(lines_of(column, role))

    @cached_property
    def sha256(self) -> str:
        digest = hashlib.sha256()
        for encoded in map(str.encode, self.lines):
            digest.update(len(encoded).to_bytes(8) + encoded)
        return digest.hexdigest()

    def __repr__(self) -> str:
        return f"<{len(self.lines):,} lines in memory>"

    def __deepcopy__(self, memo: object) -> "InMemoryText":
        return self


def rows_of(column: Any, role: str) -> Iterable[Any]:
    """Refuses what would iterate over something other than its rows, as a table does over its columns' names."""
    if isinstance(column, str | bytes):
        raise DataError(f"Give the {role} as a list of lines, not as one string: [text].")
    names = list(column) if isinstance(column, Mapping) else getattr(column, "column_names", None)
    names = list(column.columns) if names is None and hasattr(column, "columns") else names
    if names is not None:
        example = f", as in table[{names[0]!r}]" if names else ""
        raise DataError(f"Give the {role} as one column, not as a whole {type(column).__name__}{example}.")
    if isinstance(column, Set) or not isinstance(column, Iterable):
        raise DataError(f"Give the {role} as a list, an array or a Series, not as {type(column).__name__}.")
    return column.to_pylist() if hasattr(column, "to_pylist") else column


def text_of(value: Any, row: int, role: str) -> str:
    """A missing value, be it None, NaN or pandas' NA, is a blank line. `row` counts from 1."""
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            raise DataError(f"Row {row:,} of the {role} holds half a character. Decode it again as UTF-8.") from None
        return str(value)
    if value is None or str(value) in ("nan", "<NA>"):
        return ""
    raise DataError(f"Row {row:,} of the {role} is {type(value).__name__}, not text: {value!r:.60}. Convert it to str.")


def lines_of(column: Any, role: str) -> Iterator[str]:
    """One string for each row. `role` names the column in errors, as in "hypotheses"."""
    return (text_of(value, row, role) for row, value in enumerate(rows_of(column, role), 1))
