"""ROUGE in any script. rouge-score does the counting; its own tokenizer would discard all but a-z and 0-9."""

import functools
import importlib.metadata
import unicodedata
from collections.abc import Sequence

import regex

from nmt.tokenizer.languages import CLOSERS, SENTENCE_END, UNSPACED

SPACED_LETTER = rf"[[\p{{L}}\p{{N}}]--[{UNSPACED}]]"
_UNSPACED_LETTER = rf"[[\p{{L}}\p{{N}}]&&[{UNSPACED}]]"
# One grapheme of a script without spaces, or a word of any other with its combining marks and inner joiners.
_TOKEN = regex.compile(
    rf"(?={_UNSPACED_LETTER})\X|{SPACED_LETTER}(?:[\u200c\u200d]*[{SPACED_LETTER}\p{{M}}])*", regex.VERSION1
)
_SENTENCE_BREAK = regex.compile(rf"(?<={SENTENCE_END})\s+|(?<=[。！？][{CLOSERS}]*)(?=\w)")


class Rouge:
    """F1 against the best reference. rougeL takes a text as one sequence, rougeLsum as a set of sentences."""

    def __init__(self, variant: str, stem: bool) -> None:
        from rouge_score.rouge_scorer import RougeScorer

        self._variant, self._scorer = variant, RougeScorer([variant], tokenizer=_tokenizer(stem))
        settings = f"measure:f1|case:lc|stem:{'porter' if stem else 'no'}|tok:unicode"
        sentences = "|split:punctuation" * (variant == "rougeLsum")
        self.signature = f"type:{variant}|{settings}{sentences}|rouge-score:{importlib.metadata.version('rouge-score')}"

    def __call__(self, hypothesis: str, references: Sequence[str]) -> float:
        if self._variant == "rougeLsum":
            hypothesis, references = _by_sentence(hypothesis), [_by_sentence(text) for text in references]
        return 100 * float(self._scorer.score_multi(references, hypothesis)[self._variant].fmeasure)


def _by_sentence(text: str) -> str:
    return text if "\n" in text else _SENTENCE_BREAK.sub("\n", text)


class _Tokenizer:
    """Equals rouge-score's own on ASCII, and keeps the other letters."""

    def __init__(self, stem: bool) -> None:
        from rouge_score.tokenizers import DefaultTokenizer

        # Stemming is slow, and most words recur.
        self._tokenize_ascii = functools.lru_cache(2**16)(DefaultTokenizer(use_stemmer=stem).tokenize)

    def tokenize(self, text: str) -> list[str]:
        words = _TOKEN.findall(unicodedata.normalize("NFC", text.lower()))
        return [token for word in words for token in (self._tokenize_ascii(word) if word.isascii() else [word])]


_tokenizer = functools.cache(_Tokenizer)
