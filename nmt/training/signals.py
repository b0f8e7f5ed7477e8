"""Turns a request to stop into a flag, so that the loop can finish its update and save."""

import os
import signal
import threading
from types import FrameType
from typing import Any

_NAMES = "SIGTERM", "SIGINT", "SIGUSR1", "SIGHUP"  # Windows lacks the last two


class StopRequests:
    def __init__(self, launched: bool) -> None:
        self._received = 0
        self._launcher = os.getppid() if launched else None
        self._previous: dict[signal.Signals, Any] = {}

    @property
    def signal(self) -> int:
        """The signal's number, or 0. A killed launcher counts too, or its processes would train on, unseen."""
        return self._received or (signal.SIGTERM if self._launcher not in (None, os.getppid()) else 0)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if number == self._received == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait
        self._received = number

    def __enter__(self) -> "StopRequests":
        if threading.current_thread() is threading.main_thread():
            for number in (getattr(signal, name) for name in _NAMES if hasattr(signal, name)):
                if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:  # nohup means to go on
                    self._previous[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
