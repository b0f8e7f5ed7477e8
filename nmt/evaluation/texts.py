"""What a metric is given: lines that have a reference, with both sides in one Unicode form."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import regex

from nmt.data.sources.lines import is_blank
from nmt.errors import DataError
from nmt.in_memory import lines_of, rows_of, text_of
from nmt.tokenizer.languages import UNSPACED

_WORD = regex.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
# A grapheme of a script without spaces, a word of any other with its marks and joiners, or one other character.
PIECE = regex.compile(rf"(?=[{UNSPACED}])\X|[\w\u200c\u200d--[{UNSPACED}]]+|(?=\S)\X", regex.VERSION1)


@dataclass(frozen=True)
class Texts:
    hypotheses: list[str]
    references: list[list[str]]  # at least one for each hypothesis
    language: str  # as `primary_language` gives it
    signature: str = ""  # what was done to the texts, as fields to add to a metric's signature

    def pairs(self) -> Iterable[tuple[str, list[str]]]:
        return zip(self.hypotheses, self.references, strict=True)


def references_of(column: Any) -> list[list[str]]:
    """Each row's references. A row is one text or several, and a blank is no reference."""
    references = []
    for row, value in enumerate(rows_of(column, "references"), 1):
        if isinstance(value, Iterable) and not isinstance(value, str | bytes):
            texts = [text_of(text, row, "references") for text in rows_of(value, f"references of row {row:,}")]
        else:
            texts = [text_of(value, row, "references")]
        references.append([text for text in texts if not is_blank(text)])
    return references


def outputs_of(column: Any, role: str) -> list[str] | None:
    return None if column is None else list(lines_of(column, role))


def require_aligned(
    hypotheses: list[str], references: list[list[str]], others: Mapping[str, Sequence[object] | None]
) -> None:
    for role, lines in {"references": references, **others}.items():
        if lines is not None and len(lines) != len(hypotheses):
            raise DataError(
                f"Cannot score {len(hypotheses):,} hypotheses against {len(lines):,} {role}. "
                "Line N of one must match line N of the other; realign the files."
            )
    if not any(references):
        raise DataError("There are no lines to score. Give at least one hypothesis with a reference that is not blank.")


def comparable(systems: Sequence[list[str]], references: list[list[str]], language: str) -> list[Texts]:
    """The texts of each system, all treated alike, so that a paired test is fair."""
    kept = [index for index, texts in enumerate(references) if texts]
    signature = f"|unreferenced:{len(references) - len(kept)}" if len(kept) < len(references) else ""
    systems = [[outputs[index] for index in kept] for outputs in systems]
    references = [references[index] for index in kept]

    # Text that is all in one form stays as it is, so that its scores are those of sacreBLEU's command.
    everything = [text for texts in (*systems, *references) for text in texts]
    composed = all(unicodedata.is_normalized("NFC", text) for text in everything)
    if not composed and not all(unicodedata.is_normalized("NFD", text) for text in everything):
        systems, references = list(map(_composed, systems)), list(map(_composed, references))
        signature += "|unicode:nfc"
    return [Texts(outputs, references, language, signature) for outputs in systems]


def _composed(texts: list[str]) -> list[str]:
    return [unicodedata.normalize("NFC", text) for text in texts]


def words_of(text: str) -> list[str]:
    """Without punctuation. In scripts without spaces, each grapheme counts as a word."""
    return [piece for piece in PIECE.findall(text) if piece[0].isalnum()]


def most_words(texts: Iterable[str]) -> int:
    """The length of the longest text. In scripts without spaces, each character counts as a word."""
    return max((len(_WORD.findall(text)) for text in texts), default=0)


def looks_tokenized(texts: Sequence[str]) -> bool:
    """Whether most periods and commas stand apart from their words, or the marks of subwords are common."""
    text = "\n".join(texts)
    apart = len(regex.findall(r"\S [.,](?!\S)", text))
    attached = len(regex.findall(r"\S[.,](?!\S)", text))
    return apart > attached or text.count("@@ ") + text.count("▁") > len(texts) / 2
