"""What a model's training text was like in one direction, so that its input can be made like that too."""

from base64 import b64decode, b64encode
from dataclasses import dataclass

import numpy as np
import regex

from nmt.runtime.formats import Record
from nmt.tokenizer.spelling import Spelling

_ADDRESS = r"(?<!\S)(?:https?://|www\.|[\w.+-]++@)[!-~]++"
_LETTER = regex.compile(rf"{_ADDRESS}(*SKIP)(*FAIL)|(?!\p{{Extended_Pictographic}})\p{{L}}")
LITERAL_KINDS = "links", "emoji", "numbers"


def has_letters(text: str) -> bool:
    """Those of a web or mail address do not count, nor does an emoji that Unicode classes as a letter."""
    return _LETTER.search(text) is not None


@dataclass(frozen=True, kw_only=True)
class TrainingText:
    source: Spelling
    target: Spelling
    single_sentences: bool  # so the model would drop all but one sentence of a paragraph
    copies_letterless: bool  # a line such as "42" is its own output
    literals: tuple[str, ...] = ()  # the LITERAL_KINDS that an output repeats from its input
    long_line: int = 300  # characters that 99% of sources stay within
    lower_case_words: frozenset[int] = frozenset()  # CRC-32s, for sources with many names

    def to_record(self) -> Record:
        words = b64encode(np.array(sorted(self.lower_case_words), "<u4").tobytes()).decode()
        return {
            "source": _spelling_record(self.source),
            "target": _spelling_record(self.target),
            "single_sentences": self.single_sentences,
            "copies_letterless": self.copies_letterless,
            "literals": list(self.literals),
            "long_line": self.long_line,
        } | ({"lower_case_words": words} if words else {})

    @classmethod
    def from_record(cls, record: Record) -> "TrainingText":
        return cls(
            source=_read_spelling(record["source"]),
            target=_read_spelling(record["target"]),
            single_sentences=record["single_sentences"],
            copies_letterless=record["copies_letterless"],
            literals=tuple(record["literals"]),
            long_line=record["long_line"],
            lower_case_words=frozenset(np.frombuffer(b64decode(record.get("lower_case_words", "")), "<u4").tolist()),
        )


def _spelling_record(spelling: Spelling) -> Record:
    return {
        "form": spelling.form,
        "variants": list(spelling.variants),
        "kept": sorted(spelling.kept),
        "line_break": spelling.line_break,
        "look_alikes": dict(spelling.look_alikes),
        "full_width": spelling.full_width,
        "margins": list(spelling.margins),
    }


def _read_spelling(record: Record) -> Spelling:
    return Spelling(
        form=record["form"],
        variants=tuple(record["variants"]),
        kept=frozenset(record["kept"]),
        line_break=record["line_break"],
        look_alikes=tuple(record["look_alikes"].items()),
        full_width=record["full_width"],
        margins=tuple(record["margins"]),
    )
