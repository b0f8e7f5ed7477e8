"""BLEU, chrF and TER, through the public interface of sacreBLEU."""

import functools
import itertools
import string
from collections import Counter
from statistics import fmean
from typing import Any

import numpy as np
import regex

from nmt.evaluation.rouge import SPACED_LETTER
from nmt.evaluation.significance import Floats, Measurement, summed
from nmt.evaluation.texts import Texts
from nmt.ragged import Ints
from nmt.tokenizer.languages import KANA, UNSPACED

_TOKENIZERS = {
    **dict.fromkeys(("zh", "yue"), "zh"),
    "ja": "ja-mecab",
    "ko": "ko-mecab",
    **dict.fromkeys(("th", "km", "lo", "my", "bo"), "char"),
}


def _bleu_metric(texts: Texts) -> Any:
    from sacrebleu.metrics.bleu import BLEU

    try:
        return BLEU(tokenize=_tokenizer(texts))
    except RuntimeError:  # the ja or ko extra is not installed
        return BLEU(tokenize="char")


def bleu_length_ratio(texts: Texts) -> float:
    """In the words that BLEU counts, against the first references."""
    return _bleu_metric(texts).corpus_score(texts.hypotheses, [[first for first, *_ in texts.references]]).ratio


def bleu(texts: Texts) -> Measurement:
    metric = _bleu_metric(texts)
    # As corpora of one line, since `sentence_score` warns of a smoothing that does not touch these counts.
    lines = (metric.corpus_score([output], [[text] for text in references]) for output, references in texts.pairs())
    rows = [[line.sys_len, line.ref_len, *line.counts, *line.totals] for line in lines]

    def score_of(sums: list[float]) -> float:
        output_length, reference_length, *ngrams = map(int, sums)
        matches, totals = ngrams[: metric.max_ngram_order], ngrams[metric.max_ngram_order :]
        return metric.compute_bleu(matches, totals, output_length, reference_length, metric.smooth_method).score

    return Measurement.of_sums(rows, score_of, _signature(metric, texts))


def ter(texts: Texts) -> Measurement:
    from sacrebleu.metrics.ter import TER

    asian = _tokenizer(texts) in ("zh", "ja-mecab")
    metric = TER(normalized=asian, asian_support=asian)
    lines = itertools.starmap(metric.sentence_score, texts.pairs())
    rows = [[line.num_edits, line.ref_length] for line in lines]

    def score_of(sums: list[float]) -> float:
        edits, reference_length = sums
        return 100 * (edits / reference_length if reference_length else min(edits, 1))

    return Measurement.of_sums(rows, score_of, _signature(metric, texts))


def chrf(texts: Texts, word_order: int = 0) -> Measurement:
    """The score is sacreBLEU's. It keeps each line's counts to itself, so a bootstrap has them counted here."""
    from sacrebleu.metrics.chrf import CHRF

    metric = CHRF(word_order=word_order)
    score = metric.corpus_score(texts.hypotheses, list(itertools.zip_longest(*texts.references))).score

    @functools.cache
    def statistics() -> Floats:
        return np.array([_chrf_counts(output, references, metric) for output, references in texts.pairs()], float)

    def score_of_sample(sample: Ints) -> float:
        return _f_score(summed(statistics(), sample), metric.beta)

    return Measurement(score, _signature(metric, texts), len(texts.hypotheses), score_of_sample)


def _chrf_counts(output: str, references: list[str], metric: Any) -> list[float]:
    """Against the best reference, for each order in turn: the output's n-grams, the reference's, and the matches."""
    output_ngrams = _chrf_ngrams(output, metric)
    candidates = []
    for reference in references:
        counts: list[float] = []
        for written, wanted in zip(output_ngrams, _chrf_ngrams(reference, metric), strict=True):
            matches = sum(min(written[ngram], wanted[ngram]) for ngram in written.keys() & wanted.keys())
            counts += [written.total() if wanted else 0, wanted.total(), matches]
        candidates.append(counts)
    return max(candidates, key=lambda counts: _f_score(counts, metric.beta))


def _chrf_ngrams(text: str, metric: Any) -> list[Counter[str]]:
    from sacrebleu.metrics.helpers import extract_all_char_ngrams, extract_word_ngrams

    words = [part for word in text.split() for part in _with_punctuation_apart(word)] if metric.word_order else []
    word_ngrams = [extract_word_ngrams(words, order + 1) for order in range(metric.word_order)]
    return [*extract_all_char_ngrams(text, metric.char_order), *word_ngrams]


def _with_punctuation_apart(word: str) -> list[str]:
    """chrF++ takes one mark off a word: the last, or else the first."""
    if len(word) > 1 and word[-1] in string.punctuation:
        return [word[:-1], word[-1]]
    if len(word) > 1 and word[0] in string.punctuation:
        return [word[0], word[1:]]
    return [word]


def _f_score(counts: list[float], beta: int) -> float:
    """Of precision and recall, each averaged over the orders that both sides have."""
    by_order = zip(counts[0::3], counts[1::3], counts[2::3], strict=True)
    shares = [(matches / written, matches / wanted) for written, wanted, matches in by_order if written and wanted]
    precision, recall = map(fmean, zip(*shares, strict=True)) if shares else (0, 0)
    return 100 * (1 + beta**2) * precision * recall / (beta**2 * precision + recall) if recall else 0


def _signature(metric: Any, texts: Texts) -> str:
    """sacreBLEU's own would give the number of references of the last line that it saw."""
    signature, counts = metric.get_signature(), set(map(len, texts.references))
    signature.update("nrefs", counts.pop() if len(counts) == 1 else "var")
    return str(signature)


def _tokenizer(texts: Texts) -> str:
    """By language, or else by the references' script: 13a would take an unspaced clause for one word."""
    if texts.language in _TOKENIZERS:
        return _TOKENIZERS[texts.language]
    text = "\n".join(references[0] for references in texts.references)

    def count(pattern: str) -> int:
        return len(regex.findall(pattern, text))

    # Characters against whole words, so that a few long Latin names cannot outweigh a Chinese sentence.
    unspaced = count(f"[{UNSPACED}]")
    if not unspaced or unspaced <= count(rf"(?V1)[{SPACED_LETTER}\p{{M}}--[{UNSPACED}]]+"):
        return "13a"
    if count(f"[{KANA}]") > unspaced / 10:
        return "ja-mecab"
    return "zh" if count(r"\p{Han}") > unspaced / 2 else "char"
