"""Scores of parts of a test set: each sentence, each band of lengths, and each band of word frequencies."""

import bisect
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nmt.evaluation.metrics import METRICS
from nmt.evaluation.texts import Texts, words_of

# Where each band starts.
LENGTH_BANDS = (0, 10, 20, 30, 40, 60, 100, 200)
FREQUENCY_BANDS = (1, 2, 3, 5, 10, 100, 1000)


@dataclass(frozen=True)
class Band:
    name: str
    size: int  # sentences, or words
    scores: list[float]  # of each system


def sentence_scores(texts: Texts) -> list[float]:
    """chrF, which unlike BLEU means something for one sentence."""
    from sacrebleu.metrics.chrf import CHRF

    metric = CHRF()
    return [metric.sentence_score(output, references).score for output, references in texts.pairs()]


def by_length(systems: Sequence[Texts], metric: str) -> Iterator[Band]:
    """By the words of the first reference."""
    bands = [_band(len(words_of(texts[0])), LENGTH_BANDS) for texts in systems[0].references]
    for band in sorted(set(bands)):
        lines = [line for line, own in enumerate(bands) if own == band]
        parts = (Texts([s.hypotheses[i] for i in lines], [s.references[i] for i in lines], s.language) for s in systems)
        yield Band(_name(band, LENGTH_BANDS), len(lines), [METRICS[metric].measure(part).score for part in parts])


def by_frequency(systems: Sequence[Texts]) -> Iterator[Band]:
    """The F1 of words against the first reference, by how often the first references have them."""
    references = [Counter(words_of(texts[0].casefold())) for texts in systems[0].references]
    frequencies = Counter(word for words in references for word in words.elements())

    def banded(lines: Sequence[Counter[str]]) -> Counter[int]:
        words = (word for line in lines for word in line.elements() if word in frequencies)
        return Counter(_band(frequencies[word], FREQUENCY_BANDS) for word in words)

    wanted, scores = banded(references), []
    for system in systems:
        outputs = [Counter(words_of(text.casefold())) for text in system.hypotheses]
        written, matched = banded(outputs), banded([a & b for a, b in zip(outputs, references, strict=True)])
        scores.append({band: 200 * matched[band] / (written[band] + wanted[band]) for band in wanted})
    for band in sorted(wanted):
        yield Band(_name(band, FREQUENCY_BANDS), wanted[band], [score[band] for score in scores])


def _band(value: int, starts: Sequence[int]) -> int:
    return bisect.bisect_right(starts, value) - 1


def _name(band: int, starts: Sequence[int]) -> str:
    if band == len(starts) - 1:
        return f"{starts[band]:,} or more"
    first, last = starts[band], starts[band + 1] - 1
    return str(first) if first == last else f"{first} to {last}"
