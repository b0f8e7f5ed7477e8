"""HTML as a document: its prose is translated, and its tags stay."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import lxml.etree
import lxml.html
import regex
from rapidfuzz.distance import Levenshtein

from nmt.errors import DataError
from nmt.models.training_text import has_letters
from nmt.tokenizer.languages import UNSPACED

_INLINE = {"a", "abbr", "b", "cite", "em", "font", "i", "mark", "q", "s", "small", "span", "strong", "sub", "sup", "u"}
_NOT_PROSE = {"script", "style", "code", "pre", "kbd", "samp", "var", "textarea", "svg", "math"}
_WHOLE_PAGE = regex.compile(r"<(!doctype|/?html|head|/?body)[\s>]", regex.IGNORECASE)
_NOT_IN_HTML = regex.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")  # lxml refuses to write them
_WORD = regex.compile(rf"\s*+(?:[^\W{UNSPACED}]++|\X)")  # or a mark, with the space before it


@dataclass(frozen=True)
class _Part:
    """The text between two tags."""

    element: lxml.html.HtmlElement
    place: str  # an element's "text" opens it, and its "tail" follows it
    text: str


class Html:
    """A passage that inline tags divide is translated whole, and each of its parts alone to see where the tags go.

    Outputs go back as text, so they never become markup.
    """

    def __init__(self, text: str) -> None:
        self._is_fragment = not _WHOLE_PAGE.search(text)
        parser = lxml.html.HTMLParser(encoding="utf-8", default_doctype=False)
        self._root = lxml.etree.fromstring((f"<body>{text}" if self._is_fragment else text).encode(), parser)
        if self._root is None or parser.error_log.filter_from_fatals():
            raise DataError("The HTML has no element, or is nested too deeply to be read. Send it with format=text.")
        self._root.extend(list(self._root.itersiblings("html")))  # the parser's place for what follows </html>
        self._passages, self.inputs = list[list[_Part]](), list[str]()
        for _, group in itertools.groupby(_parts(self._root), key=lambda part: part is None):
            passage = [part for part in group if part]
            if has_letters(whole := "".join(part.text for part in passage)):
                self._passages.append(passage)
                worded = [part.text for part in passage if part.text.strip()]
                self.inputs += [" ".join(text.split()) for text in ([whole, *worded] if worded[1:] else worded)]

    def rebuilt(self, outputs: Sequence[str]) -> str:
        remaining = iter(outputs)
        for passage in self._passages:
            whole, count = next(remaining), sum(bool(part.text.strip()) for part in passage)
            _write(passage, _divided(whole, list(itertools.islice(remaining, count))) if count > 1 else [whole])
        if not self._is_fragment:
            return lxml.html.tostring(self._root.getroottree(), encoding="unicode")
        return lxml.html.tostring(self._root.body, encoding="unicode").removeprefix("<body>").removesuffix("</body>")


def _parts(element: lxml.html.HtmlElement) -> Iterator[_Part | None]:
    """In reading order, with None wherever a passage ends."""
    is_comment = not isinstance(element.tag, str)
    if is_comment or element.tag in _NOT_PROSE or element.get("translate") == "no" or "notranslate" in element.classes:
        yield None
        return
    edge = [] if element.tag in _INLINE else [None]
    yield from edge
    yield _Part(element, "text", element.text or "")
    for child in element:
        yield from _parts(child)
        yield _Part(child, "tail", child.tail or "")
    yield from edge


def _divided(whole: str, alone: list[str]) -> list[str]:
    """Cuts a passage's output into its parts, by aligning its words with those of the parts' own outputs.

    "Ein Hund rennt." beside ["Ein.", "Hund.", "Er rennt."] gives ["Ein", " Hund", " rennt."]. Each part gets at least a
    word, so that no link vanishes. If there are too few for that, the parts' own outputs are used instead.
    """
    words = _WORD.findall(whole)
    if len(words) < len(alone):
        return alone
    hints = [_WORD.findall(text.rstrip(".") or text) for text in alone]  # a model ends even a lone word with a stop
    plain = ([word.strip().casefold() for word in side] for side in (itertools.chain(*hints), words))
    places: list[int] = []  # of each hint among the words
    for step in Levenshtein.opcodes(*plain):
        is_dropped = step.tag == "delete"
        places += [step.dest_start + (0 if is_dropped else offset) for offset in range(step.src_end - step.src_start)]
    places.append(len(words))
    cuts = [0]
    for part, first_hint in enumerate(itertools.accumulate(map(len, hints[:-1])), 1):
        latest = len(words) - (len(alone) - part)
        cuts.append(min(max(places[first_hint], cuts[-1] + 1), latest))
    return ["".join(words[start:end]) for start, end in itertools.pairwise([*cuts, len(words)])]


def _write(passage: list[_Part], outputs: list[str]) -> None:
    """Gives each part that has words its output. The spaces at a tag stay, and the output may add one."""
    remaining, follows_space = iter(outputs), True
    for part in passage:
        text = part.text
        if text.strip():
            output = next(remaining)
            text = text.replace(text.strip(), output.strip() if follows_space or text[0].isspace() else output, 1)
            setattr(part.element, part.place, _NOT_IN_HTML.sub("", text))
        follows_space = text[-1].isspace() if text else follows_space
