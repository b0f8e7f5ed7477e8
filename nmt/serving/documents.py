"""A request's text as inputs for a model, and the way back: what lies between the inputs stays as it was."""

import re
from collections.abc import Iterator, Sequence
from typing import Protocol

import lxml.etree
import lxml.html

from nmt.errors import DataError
from nmt.models.training_text import has_letters

_LINE = re.compile(r"(\S(?:[^\r\n]*\S)?)")  # without the space around it
_WHOLE_PAGE = re.compile(r"<(!doctype|html|head|body)[\s>]", re.IGNORECASE)
_NOT_IN_HTML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")  # lxml refuses to write them
_NOT_PROSE = {"script", "style", "code", "pre", "kbd", "samp", "var", "textarea", "svg", "math"}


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


class Html:
    """Each run of text between tags is an input. Outputs go back as text, so they never become markup."""

    def __init__(self, text: str) -> None:
        self._is_fragment = not _WHOLE_PAGE.search(text)
        parser = lxml.html.HTMLParser(encoding="utf-8", default_doctype=False)
        self._root = lxml.etree.fromstring((f"<body>{text}" if self._is_fragment else text).encode(), parser)
        if self._root is None or parser.error_log.filter_from_fatals():
            raise DataError("The HTML has no element, or is nested too deeply to be read. Send it with format=text.")
        self._runs = [run for run in _runs(self._root) if has_letters(run[2])]
        self.inputs = [" ".join(text.split()) for _, _, text in self._runs]

    def rebuilt(self, outputs: Sequence[str]) -> str:
        for (element, place, text), output in zip(self._runs, outputs, strict=True):
            setattr(element, place, _NOT_IN_HTML.sub("", text.replace(text.strip(), output, 1)))
        if not self._is_fragment:
            return lxml.html.tostring(self._root.getroottree(), encoding="unicode")
        return lxml.html.tostring(self._root.body, encoding="unicode").removeprefix("<body>").removesuffix("</body>")


def _runs(element: lxml.html.HtmlElement) -> Iterator[tuple[lxml.html.HtmlElement, str, str]]:
    """The text to translate, each with its place: an element's "text" opens it, and its "tail" follows it."""
    is_comment = not isinstance(element.tag, str)
    if is_comment or element.tag in _NOT_PROSE or element.get("translate") == "no" or "notranslate" in element.classes:
        return
    yield element, "text", element.text or ""
    for child in element:
        yield from _runs(child)
        yield child, "tail", child.tail or ""
