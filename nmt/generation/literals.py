"""Links, emoji and numbers, which a translation must repeat as they are.

A small model has met few of them. Where it loses one, it gets the sentence again with a common number in that place.
"""

import bisect
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import regex

from nmt.models.training_text import LITERAL_KINDS, has_letters

LINK = regex.compile(r"((?<![A-Za-z0-9_.+-])(?:https?://|www\.|[A-Za-z0-9_.+-]++@(?=\w))[!-~]*[A-Za-z0-9_/=#-])")
_EMOJI = r"(?:(?=[\p{Extended_Pictographic}\p{Regional_Indicator}]|[\d#*]\ufe0f?\u20e3)\X)++"
_DIGITS = r"[0-9]++(?:(?:[.,']|[ \xa0\u202f](?=[0-9]{3}(?![0-9])))[0-9]++)*+"
_FOUND = regex.compile(rf"(?P<links>{LINK.pattern})|(?P<emoji>{_EMOJI})|(?P<numbers>{_DIGITS})")
# The next are matched at a number. "1990s", "7:30" and "12" may rightly become "90er", "19:30" and "twelve".
_MAY_CHANGE = regex.compile(r"(?<=[\p{Latin}:])|[0-9.,]++(?:\p{Latin}|:[0-9])|(?:[0-9]|1[0-2])(?![.,]?[0-9])")
_STANDS_APART = regex.compile(r"(?<=\A\s*|[.!?…]\s+)")
_BETWEEN_WORDS = regex.compile(r"\A|(?<=\S)(?=\s)|(?<![\p{P}\s])(?=\p{P}*+\s*\Z)")
_STAND_INS = ["20", "15", "30", "25", "40", "50", "18", "14", "16", "24", *map(str, range(51, 100))]


@dataclass(frozen=True)
class Literal:
    kind: str
    text: str
    start: int
    end: int

    @property
    def key(self) -> str:
        """A number is the same in "15,000", "15.000", "15 thousand" and "1.5万"."""
        return regex.sub(r"\D", "", self.text).strip("0") if self.kind == "numbers" else self.text


def _all_in(text: str) -> list[Literal]:
    return [Literal(str(found.lastgroup), found[0], *found.span()) for found in _FOUND.finditer(text)]


def literals_in(text: str, kinds: Collection[str] = LITERAL_KINDS) -> list[Literal]:
    found = (literal for literal in _all_in(text) if literal.kind in kinds)
    return [literal for literal in found if not (literal.kind == "numbers" and _MAY_CHANGE.match(text, literal.start))]


def lost_in(output: str, literals: Iterable[Literal]) -> list[Literal]:
    written = {literal.key for literal in _all_in(output)}
    return [x for x in literals if not (x.key in written if x.kind == "numbers" else x.text in output)]


class StandIns:
    """A source without the `lost` literals, and the way back. What is no part of the grammar gets no stand-in."""

    def __init__(self, source: str, kinds: Collection[str], lost: Collection[Literal]) -> None:
        self._source, self._literals = source, literals_in(source, kinds)
        self._numbers = {literal.key for literal in _all_in(source)}
        unused = (number for number in _STAND_INS if number.strip("0") not in self._numbers)
        self._stand_ins = {literal: "" if _is_loose(literal, source) else next(unused, "") for literal in lost}
        self.text = regex.sub(r"(?<=\S) +(?= |[.,!?]*\Z)", "", _replaced(source, self._stand_ins))

    def restored(self, output: str, *, inserts: bool) -> str:
        """If the model garbled a stand-in, that is a number which the source lacks. If it dropped one, `inserts` puts
        the literal as far into the output as it was into the source.
        """
        by_key = {stand_in.strip("0"): literal for literal, stand_in in self._stand_ins.items() if stand_in}
        new = [x for x in _all_in(output) if x.kind == "numbers" and x.key not in self._numbers]
        edits = {number: by_key[number.key] for number in new if number.key in by_key}
        missing = [literal for literal in by_key.values() if literal not in edits.values()]
        edits |= zip((number for number in new if number not in edits), missing, strict=False)
        output = _replaced(output, {number: literal.text for number, literal in edits.items()})
        for literal in lost_in(output, self._literals) if inserts else ():
            output = self._with_inserted(literal, output)
        return output

    def _with_inserted(self, literal: Literal, output: str) -> str:
        before, after = self._source[: literal.start], self._source[literal.end :]
        places = [found.start() for found in _BETWEEN_WORDS.finditer(output)]
        if not has_letters(before):
            place = 0
        elif has_letters(after):
            wanted = len(output) * len(before) / (len(before) + len(after))
            place = places[min(bisect.bisect(places, wanted - 2), len(places) - 1)]
        else:
            place = places[-1] if regex.search(r"[.!?]\s*\Z", after) else len(output.rstrip())
        if place:
            return f"{output[:place]} {literal.text}{output[place:]}"
        return f"{literal.text} {output.lstrip()}"


def _is_loose(literal: Literal, source: str) -> bool:
    return literal.kind == "emoji" or (literal.kind == "links" and bool(_STANDS_APART.match(source, literal.start)))


def _replaced(text: str, edits: Mapping[Literal, str]) -> str:
    for literal in sorted(edits, key=lambda literal: -literal.start):
        text = text[: literal.start] + edits[literal] + text[literal.end :]
    return text
