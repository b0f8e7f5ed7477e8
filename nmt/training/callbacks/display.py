"""What a run shows as it goes: a progress bar at a terminal, plain lines elsewhere, dev scores and a summary."""

import logging
import math
import shlex
import time
from collections.abc import Iterator
from datetime import timedelta

import torch
from rich.progress import Progress

from nmt.checkpoint.scores import by_direction, format_scores, format_table
from nmt.checkpoint.state import State
from nmt.config.tasks import TASKS
from nmt.planning.memory import gigabytes
from nmt.planning.plan import Plan
from nmt.training.callbacks.base import Callback, Run
from nmt.training.validation import Validation

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 30


class Display(Callback):
    def __init__(self, plan: Plan, bar: Progress) -> None:
        self._plan, self._bar, self._task = plan, bar, bar.add_task("", total=1)
        self._dev, self._last_line = "", -math.inf

    def on_start(self, run: Run) -> None:
        self._start_tokens, self._start_seconds = run.state.tokens, run.state.seconds

    def on_update(self, run: Run) -> None:
        self._bar.update(self._task, completed=run.progress)

    def on_log(self, run: Run, row: dict[str, float]) -> None:
        if "loss" not in row:
            return
        speed = (run.state.tokens - self._start_tokens) / (run.state.seconds - self._start_seconds)
        line = f"step {run.step:,}  loss {row['loss']:.3f}  lr {row['lr']:.2e}  {speed:,.0f} tokens/s"
        self._bar.update(self._task, description=line + self._dev)
        if self._bar.disable and (time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES or run.progress == 1):
            log.info(f"{run.progress:4.0%}  {line}")
            self._last_line = time.monotonic()

    def on_validation(self, run: Run, validation: Validation) -> None:
        directions = [corpus.direction for corpus in self._plan.corpora.dev]
        *_, overall = (table := by_direction(validation.scores, directions)).values()
        self._dev = f"  dev {format_scores(dict(list(overall.items())[:2][-1:]))}"  # the metric after the loss, if any
        log.info(
            f"Dev at step {run.step:,}: {format_table(table)}{' (best)' if run.state.best_step == run.step else ''}"
        )
        if len(set(directions)) < len(directions):
            single = {key.removeprefix("dev_"): value for key, value in validation.scores.items() if "/" in key}
            log.info(f"    {format_scores(single)}")
        for note in validation.notes:
            log.info(f"    {note}")
        for source, output in [] if run.config.train.trackers else validation.samples:  # many record the terminal
            log.info(f"    {_shortened(source)} => {_shortened(output)}")

    def on_end(self, run: Run) -> None:
        for line in summary(self._plan, run.state):
            log.info(line)


def summary(plan: Plan, state: State) -> Iterator[str]:
    patience, folder = plan.config.train.patience, plan.folder
    why = "a callback stopped it" if state.stopped else "the budget is spent"
    if patience and state.num_bad_validations >= patience:
        why = f"train.patience ran out after {state.num_bad_validations} validations"
    gpu_bytes = torch.cuda.max_memory_allocated()  # 0 if no GPU was used
    memory = f", in at most {gigabytes(gpu_bytes)} of GPU memory" if gpu_bytes else ""
    yield f"Finished at step {state.step:,} after {timedelta(seconds=round(state.seconds))}{memory}: {why}."

    directions = [corpus.direction for corpus in plan.corpora.dev]
    best, start = (format_table(by_direction(scores, directions)) for scores in (state.best_scores, state.start_scores))
    if state.best_step is None:
        yield f"{folder / 'model'} holds the last model. It has no score, as the run had no dev set."
    elif state.best_scores and state.best_scores == state.start_scores:
        yield f"{folder / 'model'} holds the starting weights ({best}): training never beat them on the dev set."
    else:
        before = f" The starting weights had {start}." if start else ""
        yield f"{folder / 'model'} holds the best model, of step {state.best_step:,} ({best}).{before}"
    if state.calibration:
        options = ", ".join(f"{name} {value}" for name, value in state.calibration.items())
        yield f"That score is with the search that did best on the dev set, which is saved with it: {options}."
        yield "The scores during training, and those of any starting weights, are with the plain search."

    main = [direction for direction in plan.info.directions if not TASKS[direction.task].auxiliary]
    if not main:
        yield f"Next: nmt finetune --init {shlex.quote(str(folder))} --source FILE --target FILE --output DIR"
    else:
        languages = f" --from {main[0].source} --to {main[0].target}" if len(main) > 1 else ""
        yield f"Next: nmt generate {shlex.quote(str(folder))} --input FILE{languages}"


def _shortened(text: str, characters: int = 100) -> str:
    text = " ".join(text.split())
    return text if len(text) <= characters else text[: characters - 1] + "…"
