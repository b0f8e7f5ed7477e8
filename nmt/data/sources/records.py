"""One field of each record of a JSON, JSON Lines or Parquet file."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from nmt.data.sources.columns import listed
from nmt.data.sources.lines import MAX_LINE_BYTES, is_blank, line_blocks, peeked, utf8_blocks
from nmt.data.sources.streams import OpenFile
from nmt.errors import DataError, needs_extra, suggestion

Value = str | list[str]

_MAX_DEPTH = 100
_HALF_CHARACTER = re.compile(rb"\\u(?<!\\\\u)[dD][89abAB]..(?!\\u[dD]).{3}", re.DOTALL)  # which ijson reads as ?
_ONE_PER_LINE = "Write one object for each example, each on a line of its own or all in one array."


def read_json(file: OpenFile, field: str) -> Iterator[Value]:
    """An array of records or JSON Lines, whichever the file holds."""
    start, blocks = peeked(utf8_blocks(file.stream, file.name))
    has_lists_as_lines = re.match(rb"\s*\[[^\n]*\]\s*\n\s*\[", start)
    if re.match(rb"\s*\[\s*[][{]", start) and not has_lists_as_lines:
        for number, record in enumerate(_array_items(blocks, file.name), 1):
            yield _pick(record, field, f"Item {number:,} of {file.name}")
        return
    values = _json_lines(blocks, field, file.name)
    first = list(itertools.islice(values, 2))
    is_one_list = len(first) == 1 and isinstance(first[0], list) and len(first[0]) > 1
    if is_one_list and file.stored_name.lower().endswith(".json"):
        raise DataError(f"{file.name} is one object, whose '{field}' seems to be a whole column. {_ONE_PER_LINE}")
    yield from itertools.chain(first, values)


def _json_lines(blocks: Iterable[bytes], field: str, name: str) -> Iterator[Value]:
    for number, line in enumerate(itertools.chain.from_iterable(line_blocks(blocks, name)), 1):
        if not is_blank(line):
            try:
                row = json.loads(line, parse_int=str, parse_float=str)
                value = _pick(row, field, f"Line {number:,} of {name}")
                "".join(value).encode()  # JSON can hold half a character
            except (ValueError, RecursionError) as error:
                raise DataError(
                    f"Line {number:,} of {name} is not valid JSON text ({error}). {_ONE_PER_LINE}"
                ) from None
            yield value


def _array_items(blocks: Iterable[bytes], name: str) -> Iterator[Any]:
    """Built from the parser's events, since `ijson.items` bounds neither an item's size nor its depth."""
    import ijson

    events = ijson.sendable_list()
    parser, builder = ijson.basic_parse_coro(events), ijson.ObjectBuilder()
    number, depth, item_bytes, recent = 1, 0, 0, b""
    for block in itertools.chain(filter(None, blocks), [b""]):  # the empty one ends the parse
        recent = recent[-9:] + block
        if half := _HALF_CHARACTER.search(recent):
            raise DataError(f"{name} holds half a character, {half[0][:6].decode(errors='replace')}. Remove it.")
        problem = ""
        try:
            parser.send(block) if block else parser.close()
        except (ijson.JSONError, ValueError, ArithmeticError) as error:
            problem = str(error).removeprefix("b'").replace("\\n", "\n").partition("\n")[0].rstrip(".")
        item_bytes += len(block)
        for event, value in events:
            depth_before = depth
            depth += event.startswith("start_") - event.startswith("end_")
            if depth > _MAX_DEPTH:
                raise DataError(f"Item {number:,} of {name} is nested over {_MAX_DEPTH} levels deep.")
            if depth_before == 0 or depth == 0:  # the array's own brackets
                continue
            builder.event(event, str(value) if event == "number" else value)
            if depth == 1:
                yield builder.value
                builder, number, item_bytes = ijson.ObjectBuilder(), number + 1, 0
        events.clear()
        if problem:
            raise DataError(f"Item {number:,} of {name} is not valid JSON in UTF-8 ({problem}). {_ONE_PER_LINE}")
        if item_bytes > MAX_LINE_BYTES:
            raise DataError(f"Item {number:,} of {name} is over {MAX_LINE_BYTES:,} bytes. {_ONE_PER_LINE}")


def read_parquet(file: OpenFile, field: str) -> Iterator[Value]:
    with needs_extra("parquet", "Reading Parquet"):
        import pyarrow
        import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(file.stream, buffer_size=2**20, pre_buffer=False) as table:
            names = table.schema_arrow.names
            wanted = [name for name in names if f"{field}.".casefold().startswith(f"{name}.".casefold())]
            batches = table.iter_batches(1024, columns=wanted or names, use_threads=False)
            for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                yield _pick(row, field, f"Row {number:,} of {file.name}")
    except (pyarrow.ArrowException, OSError) as error:
        raise DataError(f"{file.name} cannot be read as Parquet: {error}") from None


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
                f"{place} has no field '{field}'; in place of '{key}' it has {listed(list(members)) or 'nothing'}."
                + suggestion(key, members)
            )
        value = members[name]
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return value
    inner = f" Name a field within it: {listed(list(value))}." if isinstance(value, dict) else ""
    raise DataError(f"{place} has no text in its field '{field}', but a {type(value).__name__}.{inner}")
