"""Logs and progress bars, all on standard error."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def is_first_process() -> bool:
    return "LOCAL_RANK" not in os.environ or os.getenv("RANK", "0") == "0"


def printable(text: str) -> str:
    """Spells out control characters, so that users' text cannot drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", text)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console.print(printable(record.getMessage()), style="yellow" if record.levelno >= logging.WARNING else None)


@contextmanager
def showing_logs() -> Iterator[None]:
    """For the length of a call, supplies what the host has not set up: a level, and a way to the terminal.

    Of several processes, only the first speaks.
    """
    log, handler = logging.getLogger("nmt"), _ConsoleHandler()
    level = log.level
    log.setLevel(level or logging.INFO if is_first_process() else logging.ERROR)
    if not log.hasHandlers():
        log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def progress_bar(*, show: bool = True) -> Progress:
    """A bar that disappears when done, and is drawn only at a terminal."""
    return Progress(
        BarColumn(bar_width=24),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
        disable=not (show and sys.stderr.isatty() and is_first_process()),
    )
