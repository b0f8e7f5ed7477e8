"""Where a run's figures go: the terminal, metrics.jsonl and the trackers."""

import json
import logging
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from rich.progress import Progress

from nmt.checkpoint.state import State
from nmt.config.schema import Config
from nmt.runtime.terminal import progress_bar
from nmt.training.trackers import tracking
from nmt.training.validation import Validation

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 30


def format_scores(scores: dict[str, float]) -> str:
    return ", ".join(
        f"{name.removeprefix('dev_')} {value:.{3 if 'loss' in name else 2}f}" for name, value in scores.items()
    )


@contextmanager
def monitoring(run: Path, config: Config, state: State) -> Iterator["Monitor"]:
    """Rows written after the checkpoint that `state` comes from are dropped, as their steps will be made again."""
    with (
        (run / "metrics.jsonl").open("ab", buffering=0) as metrics,
        tracking(run, config, state.step) as track,
        progress_bar() as bar,
    ):
        metrics.truncate(min(state.metrics_bytes, metrics.tell()))
        yield Monitor(metrics, track, bar, state)


class Monitor:
    def __init__(
        self, metrics: IO[bytes], track: Callable[[int, dict[str, float]], None], bar: Progress, state: State
    ) -> None:
        self._metrics, self._track, self._bar = metrics, track, bar
        self._task, self._dev = bar.add_task("", total=1), ""
        self._start_tokens, self._start_seconds, self._last_line = state.tokens, state.seconds, -math.inf

    def advance(self, progress: float) -> None:
        self._bar.update(self._task, completed=progress)

    def record_training(self, state: State, loss: float, rate: float, norm: float, progress: float) -> None:
        row = {"loss": loss, "lr": rate, "tokens": state.tokens, "grad_norm": norm, "seconds": round(state.seconds, 3)}
        self._write(state.step, row)
        speed = (state.tokens - self._start_tokens) / (state.seconds - self._start_seconds)
        line = f"step {state.step:,}  loss {loss:.3f}  lr {rate:.2e}  {speed:,.0f} tokens/s"
        self._bar.update(self._task, description=line + self._dev)
        if self._bar.disable and (time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES or progress == 1):
            log.info(f"{progress:4.0%}  {line}")
            self._last_line = time.monotonic()

    def record_validation(self, state: State, validation: Validation, is_best: bool) -> None:
        self._write(state.step, validation.scores)
        leading = [item for item in validation.scores.items() if "/" not in item[0]][:2]
        self._dev = f"  dev {format_scores(dict(leading[-1:]))}"
        log.info(f"Dev at step {state.step:,}: {format_scores(validation.scores)}{' (best)' if is_best else ''}")
        for note in validation.notes:
            log.info(f"    {note}")

    def sync(self) -> int:
        """Puts the rows on the disk, and returns their size."""
        os.fsync(self._metrics.fileno())
        return os.fstat(self._metrics.fileno()).st_size

    def _write(self, step: int, row: dict[str, float]) -> None:
        self._metrics.write(json.dumps({"step": step, **row}).encode() + b"\n")
        self._track(step, row)
