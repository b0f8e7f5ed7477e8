"""Logs and progress bars, all on standard error."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO, cast

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from nmt.runtime.launch import is_first_process


class _ClosableStderr:
    """A reader that has gone, as `tee` has after Ctrl-C or a terminal after a hang-up, must not stop a save."""

    def write(self, text: str) -> None:
        with suppress(OSError, ValueError):
            sys.stderr.write(text)

    def flush(self) -> None:
        with suppress(OSError, ValueError):
            sys.stderr.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


console = Console(file=cast(TextIO, _ClosableStderr()), markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    """Spells out control characters, so that users' text cannot drive the terminal."""
    unsafe = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\udc80-\udcff]"  # the last are the bytes of a file name that is not UTF-8
    return re.sub(unsafe, lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", text)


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
        redirect_stderr=False,
        refresh_per_second=2,
        disable=not (show and sys.stderr.isatty() and is_first_process()),
    )
