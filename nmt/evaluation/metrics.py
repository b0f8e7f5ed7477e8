"""BLEU, chrF, TER and ROUGE of detokenized text, in any script."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import regex

from nmt.errors import DataError, require_choice
from nmt.evaluation.rouge import SPACED_LETTER, Rouge
from nmt.evaluation.significance import Measurement
from nmt.tokenizer.languages import KANA, UNSPACED

METRICS = ("bleu", "chrf", "ter", "rouge1", "rouge2", "rougeL", "rougeLsum")

_BLEU_TOKENIZERS = {
    **dict.fromkeys(("zh", "zho", "chi", "cmn", "yue"), "zh"),
    **dict.fromkeys(("ja", "jpn"), "ja-mecab"),
    **dict.fromkeys(("ko", "kor"), "ko-mecab"),
    **dict.fromkeys(("th", "tha", "km", "khm", "lo", "lao", "my", "mya", "bo", "bod"), "char"),
}


@dataclass(frozen=True)
class Scores:
    """Each field is keyed by metric. Scores run from 0 to 100, except that TER counts edits: lower is better."""

    values: dict[str, float]
    signatures: dict[str, str]  # how each was computed; scores compare only under equal signatures
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)  # of 95% confidence
    baseline: dict[str, float] = field(default_factory=dict)
    p_values: dict[str, float] = field(default_factory=dict)  # of the difference from the baseline


def evaluate(
    hypotheses: Sequence[str],
    references: Sequence[str | Sequence[str]],
    language: str | None = None,
    metrics: Sequence[str] = METRICS,
    *,
    sources: Sequence[str] | None = None,
    confidence: bool = False,
    baseline: Sequence[str] | None = None,
) -> Scores:
    """Scores each line against its reference, or its list of them. `language` is theirs: de, zh_CN, jpn_Jpan.

    `sources` adds `source_bleu`, which shows copying. `baseline` is another system's outputs, for a paired test.
    """
    check_metrics(metrics)
    for name, lines in {"references": references, "sources": sources, "baseline outputs": baseline}.items():
        if isinstance(lines, str) or isinstance(hypotheses, str):
            raise DataError("Give lists of lines to score, not single strings.")
        if lines is not None and len(lines) != len(hypotheses):  # sacreBLEU would silently drop the surplus
            raise DataError(
                f"Cannot score {len(hypotheses):,} hypotheses against {len(lines):,} {name}. "
                "Line N of one must match line N of the other; realign the files."
            )
    if not hypotheses:
        raise DataError("There are no lines to score. Give at least one hypothesis and its reference.")
    code = (language or "xx").replace("-", "_").partition("_")[0].lower()
    listed = [[texts] if isinstance(texts, str) else list(texts) or [""] for texts in references]

    def measured(outputs: Sequence[str]) -> dict[str, Measurement]:
        copying = {"source_bleu": _measure("bleu", outputs, [[text] for text in sources], code)} if sources else {}
        return {name: _measure(name, outputs, listed, code) for name in metrics} | copying

    ours, theirs = measured(hypotheses), measured(baseline) if baseline else {}
    return Scores(
        {name: measurement.score for name, measurement in ours.items()},
        {name: measurement.signature for name, measurement in ours.items()},
        {name: measurement.interval() for name, measurement in ours.items() if confidence or baseline},
        {name: measurement.score for name, measurement in theirs.items()},
        {name: measurement.p_value(ours[name]) for name, measurement in theirs.items()},
    )


def check_metrics(metrics: Sequence[str]) -> None:
    for name in metrics:
        require_choice("metric", name, METRICS)


def _measure(name: str, hypotheses: Sequence[str], references: list[list[str]], code: str) -> Measurement:
    if name.startswith("rouge"):
        rouge = Rouge(name, stem=code in ("en", "eng", "xx"))
        lines = np.array([(rouge(*line), 1) for line in zip(hypotheses, references, strict=True)])
        return Measurement(lines, lambda sums: sums[0] / sums[1], rouge.signature)
    metric = _sacrebleu(name, references, code)
    lines = np.array(metric._extract_corpus_statistics(hypotheses, list(itertools.zip_longest(*references))), float)
    return Measurement(
        lines, lambda sums: metric._compute_score_from_stats(sums.tolist()).score, str(metric.get_signature())
    )


def _sacrebleu(name: str, references: list[list[str]], code: str) -> Any:
    from sacrebleu.metrics import bleu, chrf, ter

    if name == "chrf":
        return chrf.CHRF()
    tokenizer = _BLEU_TOKENIZERS.get(code) or _tokenizer_for_script([texts[0] for texts in references])
    if name == "ter":
        asian = tokenizer in ("zh", "ja-mecab")
        return ter.TER(normalized=asian, asian_support=asian)
    try:
        return bleu.BLEU(tokenize=tokenizer, force=True)  # force: no warning about lines that end in " ."
    except RuntimeError:  # the ja or ko extra is not installed
        return bleu.BLEU(tokenize="char", force=True)


def _tokenizer_for_script(references: Sequence[str]) -> str:
    """BLEU's tokenizer where the language does not settle it: 13a would take an unspaced clause for one word."""
    text = "\n".join(references)

    def count(pattern: str) -> int:
        return len(regex.findall(pattern, text))

    # Characters against whole words, so that a few long Latin names cannot outweigh a Chinese sentence.
    unspaced = count(f"[{UNSPACED}]")
    if not unspaced or unspaced <= count(rf"(?V1)[{SPACED_LETTER}\p{{M}}--[{UNSPACED}]]+"):
        return "13a"
    if count(f"[{KANA}]") > unspaced / 10:
        return "ja-mecab"
    return "zh" if count(r"\p{Han}") > unspaced / 2 else "char"
