"""A request's text as inputs for a model, and the way back: what lies between the inputs stays as it was."""

import re
from collections.abc import Sequence
from typing import Protocol

_LINE = re.compile(r"(\S(?:[^\r\n]*\S)?)")  # without the space around it


class Document(Protocol):
    inputs: list[str]

    def rebuilt(self, outputs: Sequence[str]) -> str:
        """The text with each input replaced by its output."""


class WholeText:
    def __init__(self, text: str) -> None:
        self.inputs = [text]

    def rebuilt(self, outputs: Sequence[str]) -> str:
        return outputs[0]


class Lines:
    """Line ends, blank lines and indentation are kept."""

    def __init__(self, text: str) -> None:
        parts = _LINE.split(text)
        self._gaps, self.inputs = parts[::2], parts[1::2]

    def rebuilt(self, outputs: Sequence[str]) -> str:
        return "".join(gap + output for gap, output in zip(self._gaps, [*outputs, ""], strict=True))
