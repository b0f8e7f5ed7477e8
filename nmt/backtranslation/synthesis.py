"""Translates a text into synthetic pairs. Each window of lines is saved as it is done, so a kill costs at most one."""

import itertools
import json
import logging
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from nmt.backtranslation.corpora import Job
from nmt.data.sources.lines import is_blank
from nmt.data.sources.text import Text, read_lines
from nmt.data.twins import folded
from nmt.errors import RunError
from nmt.evaluation.diagnosis import is_loop
from nmt.generation.model import Model
from nmt.generation.sentences import split_sentences
from nmt.generation.streaming import WINDOW, windows
from nmt.generation.text import Output
from nmt.runtime.files import remove, staged, write_text
from nmt.runtime.terminal import progress_bar

log = logging.getLogger(__name__)

SEARCH: Mapping[str, Any] = {"beam": 4}
MAX_LENGTH_FACTOR = 2  # by which a sentence may exceed a long one of the real pairs, and an output miss its length
LENGTH_SLACK = 10  # characters added to both lengths, since those of short lines vary more
REMOVED = "removed.jsonl"

Row = dict[str, Any]  # line, target, and then source, or the reason for its removal, or both


def synthesize(job: Job, model: Model, excluded: Iterable[Text]) -> None:
    """Fills `job.folder`, which appears only when it is whole. All processes of the model's cluster must call this."""
    cluster, parts = model.cluster, job.folder.with_name(f"{job.folder.name}.parts")
    if cluster.is_main:
        parts.mkdir(parents=True, exist_ok=True)
    with progress_bar() as bar:
        task, tenths = bar.add_task(f"translating {job.text}", total=job.lines), 0
        for done, rows in cluster.from_main(_windows_to_do(job, model, excluded, parts)):
            _translate([row for row in rows if "reason" not in row], job, model)
            if cluster.is_main:
                write_text(parts / f"{done}.json", json.dumps(rows))
            bar.update(task, completed=done)
            if bar.disable and 10 * done // job.lines > tenths:
                log.info(f"{done / job.lines:4.0%}  {done:,} lines")
                tenths = 10 * done // job.lines
    with cluster.sync_errors():
        if cluster.is_main:
            _join_parts(job, parts)
            remove(parts)


def _saved_parts(parts: Path) -> list[int]:
    """Each is named for the number of lines that were done with it, blank ones aside."""
    return sorted(int(path.stem) for path in parts.glob("[0-9]*.json"))


def _windows_to_do(job: Job, model: Model, excluded: Iterable[Text], parts: Path) -> Iterator[tuple[int, list[Row]]]:
    """Each with the name of its part. Its rows are the sentences, spelt as the reverse model's training text was."""
    direction = model.direction(job.direction.target, job.direction.source)
    trained_on = model.info.training_text(direction)

    def sentences(line: str) -> list[str]:
        text = trained_on.source.cleaned(line).replace("\n", " ")
        return split_sentences(text, direction.source) if text and trained_on.single_sentences else [text]

    lines = (line for text in excluded for line in read_lines(text))
    unseen = {_twin_key(text) for line in lines for text in (line, *sentences(line))} - {""}
    done = max(_saved_parts(parts), default=0)
    numbered = ((number, line) for number, line in enumerate(read_lines(job.text.source), 1) if not is_blank(line))
    for window in windows(itertools.islice(numbered, done, None), WINDOW * model.cluster.size):
        done += len(window)
        rows = [{"line": number, "target": text} for number, line in window.values() for text in sentences(line)]
        yield done, [_screened(row, unseen, trained_on.long_line) for row in rows]


def _twin_key(text: str) -> str:
    return folded(unicodedata.normalize("NFKC", text))


def _screened(row: Row, unseen: Set[str], long_line: int) -> Row:
    if _twin_key(row["target"]) in unseen:
        return row | {"reason": "excluded"}
    if len(row["target"]) > MAX_LENGTH_FACTOR * long_line:
        return row | {"reason": "too_long"}
    return row


def _translate(rows: list[Row], job: Job, model: Model) -> None:
    """Gives each row its source, and a reason if that is broken."""
    languages = job.direction.target, job.direction.source
    with _quiet_decoding():
        outputs = list(model.stream([row["target"] for row in rows], *languages, **SEARCH))
    for row, [output, *_] in zip(rows, outputs, strict=True):
        row["source"] = output.text.replace("\0", "").strip()  # a model can write any byte, but no text file has NUL
        if reason := fault_in(replace(output, text=row["source"]), row["target"], job.length_ratio):
            row["reason"] = reason


def fault_in(output: Output, sentence: str, length_ratio: float) -> str | None:
    """What is plainly wrong with a sentence's translation, which should be `length_ratio` times as long."""
    if is_blank(output.text):
        return "empty"
    if is_loop(output.text, [sentence]):
        return "looping"
    if output.truncated:
        return "truncated"
    if folded(output.text) == folded(sentence):
        return "copied"
    shorter, longer = sorted([len(output.text) + LENGTH_SLACK, length_ratio * len(sentence) + LENGTH_SLACK])
    return "length_ratio" if longer > MAX_LENGTH_FACTOR * shorter else None


@contextmanager
def _quiet_decoding() -> Iterator[None]:
    """Its warnings would number the lines within a window. removed.jsonl gives their true numbers."""
    decoding = logging.getLogger("nmt.generation")
    level = decoding.level
    decoding.setLevel(logging.ERROR)
    try:
        yield
    finally:
        decoding.setLevel(level)


def _join_parts(job: Job, parts: Path) -> None:
    kept, reasons = 0, Counter[str]()
    with staged(job.folder) as folder, ExitStack() as stack:
        folder.mkdir()
        sources, targets, removed = (
            stack.enter_context((folder / name).open("w", encoding="utf-8", newline="\n"))
            for name in (job.source.name, job.target.name, REMOVED)
        )
        for part in _saved_parts(parts):
            for row in json.loads((parts / f"{part}.json").read_bytes()):
                if "reason" in row:
                    reasons[row["reason"]] += 1
                    removed.write(json.dumps(row, ensure_ascii=False) + "\n")
                else:
                    kept += 1
                    sources.write(f"{row['source']}\n")
                    targets.write(f"{row['target']}\n")
        account = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())
        if not kept:
            raise RunError(
                f"No sentence of {job.text} gave a usable pair ({account}). Check the text, or train the reverse "
                "model for longer, with a new --output."
            )
    log.info(f"Kept {kept:,} synthetic pairs in {job.folder}." + (f" {REMOVED} lists {account}." if reasons else ""))
    if kept < reasons.total():
        log.warning("Most sentences were dropped. Check the text's language, and the reverse model's dev scores.")
