"""BLEU, chrF and ROUGE of detokenized text, in any script."""

import functools
import importlib.metadata
import statistics
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import regex

from nmt.errors import ConfigError, DataError, suggestion

METRICS = ("bleu", "chrf", "rouge1", "rouge2", "rougeL")

_BLEU_TOKENIZERS = {
    **dict.fromkeys(("zh", "zho", "chi", "cmn", "yue"), "zh"),
    **dict.fromkeys(("ja", "jpn"), "ja-mecab"),
    **dict.fromkeys(("ko", "kor"), "ko-mecab"),
    **dict.fromkeys(("th", "tha", "km", "khm", "lo", "lao", "my", "mya", "bo", "bod"), "char"),
}

# The scripts written without spaces. Unicode assigns the two Japanese length marks to no script.
_KANA = r"\p{Hiragana}\p{Katakana}ーｰ"
_UNSPACED = rf"\p{{Han}}{_KANA}\p{{Thai}}\p{{Khmer}}\p{{Lao}}\p{{Myanmar}}\p{{Tibetan}}"
_SPACED_LETTER = rf"[[\p{{L}}\p{{N}}]--[{_UNSPACED}]]"
_UNSPACED_LETTER = rf"[[\p{{L}}\p{{N}}]&&[{_UNSPACED}]]"
# One grapheme of those scripts, or a word of any other with its combining marks and inner joiners.
_ROUGE_TOKEN = regex.compile(
    rf"(?={_UNSPACED_LETTER})\X|{_SPACED_LETTER}(?:[\u200c\u200d]*[{_SPACED_LETTER}\p{{M}}])*", regex.VERSION1
)


@dataclass(frozen=True)
class Scores:
    values: dict[str, float]  # from 0 to 100, by metric
    signatures: dict[str, str]  # how each was computed; scores compare only under equal signatures


def evaluate(
    hypotheses: Sequence[str], references: Sequence[str], language: str | None = None, metrics: Sequence[str] = METRICS
) -> Scores:
    """Score each line against its one reference. `language` is the references': de, zh_CN, jpn_Jpan and so on."""
    for name in metrics:
        if name not in METRICS:
            raise ConfigError(f"Unknown metric {name!r}.{suggestion(name, METRICS)} Choose from {', '.join(METRICS)}.")
    # sacreBLEU would silently drop the surplus lines.
    if len(hypotheses) != len(references):
        raise DataError(
            f"Cannot score {len(hypotheses):,} hypotheses against {len(references):,} references. "
            "Line N of one must match line N of the other; realign the files."
        )
    if not references:
        raise DataError("There are no lines to score. Give at least one hypothesis and its reference.")

    code = (language or "xx").replace("-", "_").partition("_")[0].lower()
    results = {}
    if "bleu" in metrics:
        results["bleu"] = _bleu(hypotheses, references, code)
    if "chrf" in metrics:
        results["chrf"] = _chrf(hypotheses, references)
    if variants := [name for name in metrics if name.startswith("rouge")]:
        results |= _rouge(hypotheses, references, variants, stem=code in ("en", "eng", "xx"))
    return Scores({name: results[name][0] for name in metrics}, {name: results[name][1] for name in metrics})


def _bleu(hypotheses: Sequence[str], references: Sequence[str], code: str) -> tuple[float, str]:
    from sacrebleu.metrics.bleu import BLEU

    tokenizer = _BLEU_TOKENIZERS.get(code) or _tokenizer_for_script(references)
    # force: no warning about lines that end in " .", which many corpora have.
    try:
        bleu = BLEU(tokenize=tokenizer, force=True)
    except RuntimeError:  # the ja or ko extra is not installed
        bleu = BLEU(tokenize="char", force=True)
    return bleu.corpus_score(hypotheses, [references]).score, str(bleu.get_signature())


def _tokenizer_for_script(references: Sequence[str]) -> str:
    """BLEU's tokenizer where the language does not settle it: 13a would take an unspaced clause for one word."""
    text = "\n".join(references)

    def count(pattern: str) -> int:
        return len(regex.findall(pattern, text))

    # Characters against whole words, so that a few long Latin names cannot outweigh a Chinese sentence.
    unspaced = count(f"[{_UNSPACED}]")
    if unspaced <= count(rf"(?V1)[{_SPACED_LETTER}\p{{M}}--[{_UNSPACED}]]+"):
        return "13a"
    if count(f"[{_KANA}]") > unspaced / 10:
        return "ja-mecab"
    return "zh" if count(r"\p{Han}") > unspaced / 2 else "char"


def _chrf(hypotheses: Sequence[str], references: Sequence[str]) -> tuple[float, str]:
    from sacrebleu.metrics.chrf import CHRF

    chrf = CHRF()
    return chrf.corpus_score(hypotheses, [references]).score, str(chrf.get_signature())


class _RougeTokenizer:
    """Equals rouge-score's own on ASCII, and keeps the other letters, which that one discards."""

    def __init__(self, stem: bool) -> None:
        from rouge_score.tokenizers import DefaultTokenizer

        # Stemming is slow, and most words recur.
        self._tokenize_ascii = functools.cache(DefaultTokenizer(use_stemmer=stem).tokenize)

    def tokenize(self, text: str) -> list[str]:
        words = _ROUGE_TOKEN.findall(unicodedata.normalize("NFC", text.lower()))
        return [token for word in words for token in (self._tokenize_ascii(word) if word.isascii() else [word])]


def _rouge(
    hypotheses: Sequence[str], references: Sequence[str], variants: Sequence[str], stem: bool
) -> dict[str, tuple[float, str]]:
    """Mean F1 over lines. rougeL takes a line as one sequence: it is not ROUGE-Lsum."""
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(variants, tokenizer=_RougeTokenizer(stem))
    lines = [scorer.score(reference, hypothesis) for hypothesis, reference in zip(hypotheses, references, strict=True)]
    version = importlib.metadata.version("rouge-score")
    settings = f"measure:f1|case:lc|stem:{'porter' if stem else 'no'}|tok:unicode|rouge-score:{version}"
    return {
        name: (100 * statistics.fmean(line[name].fmeasure for line in lines), f"type:{name}|{settings}")
        for name in variants
    }
