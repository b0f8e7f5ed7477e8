"""Links, emoji and numbers, which a translation must repeat as they are.

A small model has met few of them. Where it loses one, it gets the sentence again with a common number in that place.
"""

import bisect
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import regex

from nmt.models.training_text import LITERAL_KINDS, has_letters

LINK = regex.compile(r"((?<![A-Za-z0-9_.+-])(?:https?://|www\.|[A-Za-z0-9_.+-]++@(?=\w))[!-~]*[A-Za-z0-9_/=#-])")
_EMOJI = r"(?:(?=[\p{Extended_Pictographic}\p{Regional_Indicator}]|[\d#*]\ufe0f?\u20e3)\X)++"
_DIGITS = r"\d++(?:(?:[-/.,']|[ \xa0\u202f](?=\d{3}(?!\d)))\d++)*+"
_FOUND = regex.compile(rf"(?P<links>{LINK.pattern})|(?P<emoji>{_EMOJI})|(?P<numbers>{_DIGITS})")
_SCALE = r"(?i:[mb]illi|trilli|mill[oóa]|mil\b|thousand|tausend|hundred|lakh|crore|тыс|милл|мл[нр]|[千万萬億亿만억])"
# Matched at a number. "1990s", "7:30" and "15 million" may rightly become "90er", "19:30" and "1500万".
_MAY_CHANGE = regex.compile(rf"(?<=[\p{{Latin}}:])|[\d.,]++(?:\p{{Latin}}|:\d|\s?{_SCALE})")
_SPELT_OUT = {str(number) for number in range(13)}  # often, or as months
_STANDS_APART = regex.compile(r"(?<=\A\s*|[.!?…]\s+)")
_BETWEEN_WORDS = regex.compile(r"\A|(?<=\S)(?=\s)|(?<![\p{P}\s])(?=\p{P}*+\s*\Z)")
_STAND_INS = ["20", "15", "30", "25", "40", "50", "18", "14", "16", "24", *map(str, range(51, 100))]
MOST_LITERALS = 25  # in a sentence that is repaired. More make a table, and would use up the stand-ins


@dataclass(frozen=True)
class Literal:
    kind: str
    text: str
    start: int
    end: int

    @cached_property
    def parts(self) -> set[str]:
        """Of a number, in ASCII digits: one for "15,000" or "१५०००", and three for "2024-03-17"."""
        parts = regex.split("[-/]", self.text) if self.kind == "numbers" else []
        return {"".join(str(int(digit)) for digit in part if digit.isdecimal()).lstrip("0") or "0" for part in parts}


def _all_in(text: str) -> list[Literal]:
    return [Literal(str(found.lastgroup), found[0], *found.span()) for found in _FOUND.finditer(text)]


def _numbers_in(text: str) -> set[str]:
    return {part for literal in _all_in(text) for part in literal.parts}


def literals_in(text: str, kinds: Collection[str] = LITERAL_KINDS) -> list[Literal]:
    found = (literal for literal in _all_in(text) if literal.kind in kinds)
    return [x for x in found if not (x.parts and (x.parts <= _SPELT_OUT or _MAY_CHANGE.match(text, x.start)))]


def lost_in(output: str, literals: Iterable[Literal]) -> list[Literal]:
    written = _numbers_in(output) | _SPELT_OUT
    return [
        literal for literal in literals if not (literal.parts <= written if literal.parts else literal.text in output)
    ]


class StandIns:
    """A source without the `lost` literals, and the way back. What is no part of the grammar gets no stand-in."""

    def __init__(self, source: str, literals: Collection[Literal], lost: Collection[Literal]) -> None:
        self._source, self._literals, self._numbers = source, literals, _numbers_in(source)
        unused = (number for number in _STAND_INS if number not in self._numbers)
        self._stand_ins = {literal: "" if _is_loose(literal, source) else next(unused, "") for literal in lost}
        self.text = regex.sub(r"(?<=\S) +(?= |[.,!?]*\Z)", "", _replaced(source, self._stand_ins))

    def restored(self, output: str) -> str:
        """If the model garbled a stand-in, that is a number which the source lacks."""
        by_number = {stand_in: literal for literal, stand_in in self._stand_ins.items() if stand_in}
        new = [x for x in _all_in(output) if len(x.parts) == 1 and not x.parts <= self._numbers]
        edits = {number: by_number[part] for number in new for part in number.parts & by_number.keys()}
        strays = [number for number in literals_in(output) if number in new and number not in edits]
        edits |= zip(strays, [literal for literal in by_number.values() if literal not in edits.values()], strict=False)
        return _replaced(output, {number: _in_digits_of(number, literal) for number, literal in edits.items()})

    def completed(self, output: str, *, at_the_end: bool = False) -> str:
        """What is still missing goes as far into the output as it was into the source."""
        for literal in lost_in(output, self._literals):
            output = f"{output.rstrip()} {literal.text}" if at_the_end else self._with_inserted(literal, output)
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


def _in_digits_of(stand_in: Literal, literal: Literal) -> str:
    zero = ord(stand_in.text[0]) - int(stand_in.text[0])
    return regex.sub(r"\d", lambda digit: chr(zero + int(digit[0])), literal.text) if literal.parts else literal.text


def _replaced(text: str, edits: Mapping[Literal, str]) -> str:
    for literal in sorted(edits, key=lambda literal: -literal.start):
        text = text[: literal.start] + edits[literal] + text[literal.end :]
    return text
