"""ROUGE in any script. rouge-score does the counting; its own tokenizer would discard all but a-z and 0-9."""

import functools
import importlib.metadata
import unicodedata

import regex

from nmt.evaluation.significance import Measurement
from nmt.evaluation.texts import Texts
from nmt.tokenizer.languages import CLOSERS, SENTENCE_END, UNNAMED, UNSPACED

SPACED_LETTER = rf"[[\p{{L}}\p{{N}}]--[{UNSPACED}]]"
_UNSPACED_LETTER = rf"[[\p{{L}}\p{{N}}]&&[{UNSPACED}]]"
# One grapheme of a script without spaces, or a word of any other with its combining marks and inner joiners.
_TOKEN = regex.compile(
    rf"(?={_UNSPACED_LETTER})\X|{SPACED_LETTER}(?:[\u200c\u200d]*[{SPACED_LETTER}\p{{M}}])*", regex.VERSION1
)
_SENTENCE_BREAK = regex.compile(rf"(?<={SENTENCE_END})\s+|(?<=[。！？][{CLOSERS}]*)(?=\w)")


def rouge(texts: Texts, variant: str) -> Measurement:
    """The mean F1 against each line's best reference. rougeL takes a text as one sequence, rougeLsum by sentence."""
    from rouge_score.rouge_scorer import RougeScorer

    stem = texts.language in ("en", UNNAMED)
    tokenizer = _tokenizer(stem)
    scorer = RougeScorer([variant], tokenizer=tokenizer)

    def f1(hypothesis: str, reference: str) -> float:
        if variant == "rougeL":
            return _subsequence_f1(tokenizer.tokenize(hypothesis), tokenizer.tokenize(reference))
        if variant == "rougeLsum":
            hypothesis, reference = _by_sentence(hypothesis), _by_sentence(reference)
        return scorer.score(reference, hypothesis)[variant].fmeasure

    best = [max(f1(hypothesis, text) for text in references) for hypothesis, references in texts.pairs()]
    settings = f"measure:f1|case:lc|stem:{'porter' if stem else 'no'}|tok:unicode"
    sentences = "|split:punctuation" if variant == "rougeLsum" else ""
    signature = f"type:{variant}|{settings}{sentences}|rouge-score:{importlib.metadata.version('rouge-score')}"
    return Measurement.of_sums([[score] for score in best], lambda sums: 100 * sums[0] / len(best), signature)


def _subsequence_f1(hypothesis: list[str], reference: list[str]) -> float:
    """rouge-score's value, without its Python table of every pair of words."""
    from rapidfuzz.distance import LCSseq

    common = LCSseq.similarity(hypothesis, reference)
    return 2 * common / (len(hypothesis) + len(reference)) if common else 0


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
