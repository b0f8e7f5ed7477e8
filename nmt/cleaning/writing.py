"""Writes the kept pairs, as they were read, and the record of the others."""

import itertools
import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TextIO

from nmt.data.checks.scan import Scan, Verdict
from nmt.data.report import Incidents
from nmt.data.sources.text import Shard
from nmt.data.store import counted_lines
from nmt.runtime.terminal import progress_bar
from nmt.tokenizer.languages import UNNAMED, Direction

REMOVED, REALIGNED, TABLE = "removed.jsonl", "realigned.jsonl", "clean.jsonl"


def write_cleaned(
    folder: Path, shards: Sequence[Sequence[Shard]], scan: Scan, direction: Direction
) -> tuple[list[str], list[str]]:
    """Returns the names of the kept source and target within the folder, and what to know about them."""
    codes = [direction.source, direction.target]
    codes = ["src", "tgt"] if codes[0] == codes[1] or UNNAMED in codes else codes
    names, incidents = [f"clean.{code}" for code in codes], Incidents()
    has_rows = any(shard.has_rows for side in shards for shard in side)  # only a table's fields can hold line breaks
    with ExitStack() as stack:
        *files, removed, table = (
            stack.enter_context((folder / name).open("w", encoding="utf-8", newline="\n"))
            for name in (*names, REMOVED, TABLE)
        )
        for line, verdict, pair in _judged_pairs(shards, scan):
            if verdict:
                _write_row(removed, line=line + 1, reason=Verdict(verdict).name.lower(), source=pair[0], target=pair[1])
                continue
            for file, text in zip(files, pair, strict=True):
                file.write(text.replace("\r\n", " ").replace("\n", " ") + "\n")
            if has_rows:
                _write_row(table, **dict(zip(codes, pair, strict=True)))
                incidents.note("with line breaks", [line + 1] * any("\n" in text for text in pair))
    if scan.shifts:
        with (folder / REALIGNED).open("w", encoding="utf-8") as file:
            for shift in scan.shifts:
                _write_row(file, first_line=shift.first + 1, last_line=shift.end, offset=shift.offset)
    if not incidents.counts:
        (folder / TABLE).unlink()
        return names, []
    notes = [
        f"{TABLE} holds {incident} as they were; {' and '.join(names)} have spaces there." for incident in incidents
    ]
    return [f"{TABLE}#{code}" for code in codes], notes


def _write_row(file: TextIO, **fields: object) -> None:
    file.write(json.dumps(fields, ensure_ascii=False) + "\n")


def _judged_pairs(shards: Sequence[Sequence[Shard]], scan: Scan) -> Iterator[tuple[int, int, tuple[str, str]]]:
    """Each source line's index, verdict and pair. One without a partner has a blank target."""
    sources, targets = (counted_lines(side, lines) for side, lines in zip(shards, scan.shard_lines, strict=True))
    line = target_line = 0

    def unpaired(end: int) -> Iterator[tuple[int, int, tuple[str, str]]]:
        return ((index, Verdict.UNPAIRED, (next(sources), "")) for index in range(line, end))

    with progress_bar() as bar:
        task = bar.add_task("writing", total=len(scan.verdicts))
        for chunk in scan.chunks():
            yield from unpaired(chunk.first)
            partners = itertools.islice(targets, chunk.first + chunk.offset - target_line, None)
            verdicts = scan.verdicts[chunk.first : chunk.end].tolist()
            yield from zip(range(chunk.first, chunk.end), verdicts, zip(sources, partners), strict=False)  # noqa: B905
            line, target_line = chunk.end, chunk.end + chunk.offset
            bar.update(task, completed=line)
        yield from unpaired(len(scan.verdicts))
