"""Chooses a translator's length and repetition penalties on dev text. A weak model stops early, or goes in circles."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from nmt.evaluation.sacre import bleu, bleu_length_ratio, chrf
from nmt.evaluation.texts import comparable, references_of
from nmt.tokenizer.languages import primary_language

Options = dict[str, Any]  # of the search. transformers has them all

# Each is tried while the one before has helped, with the length penalty that gives outputs the references' length.
AGAINST_REPEATS: list[Options] = [
    {},
    {"repetition_penalty": 1.2, "no_repeat_ngram": 6},
    {"repetition_penalty": 1.4, "no_repeat_ngram": 4},
    {"repetition_penalty": 1.8, "no_repeat_ngram": 4},
]
CHOSEN = "length_penalty", *AGAINST_REPEATS[-1]
SHORTEST, LONGEST = 0.99, 1.03  # length ratios. chrF would reward padding
MIN_GAIN = 0.3  # in chrF
BLEU_NOISE = 0.3  # on a sample. On the whole dev set, BLEU may not fall at all
CANDIDATES = 3
MIN_CHRF = 10  # below it, a model does not translate yet
_LENGTH_PENALTIES = 0.5, 4.0
_TRIES = 3  # of the length penalty
_USUAL_SLOPE, _LEAST_SLOPE = 0.2, 0.02  # of the log of the length ratio against that penalty


@dataclass(frozen=True)
class Trial:
    options: Options
    bleu: float
    chrf: float
    length_ratio: float

    @classmethod
    def of(cls, options: Options, outputs: Sequence[str], references: Sequence[str], language: str) -> "Trial":
        """The length ratio is that of characters or of words, whichever is the higher."""
        [texts] = comparable([list(outputs)], references_of(references), primary_language(language))
        characters = sum(map(len, outputs)) / sum(map(len, references))
        return cls(options, bleu(texts).score, chrf(texts).score, max(characters, bleu_length_ratio(texts)))

    @property
    def merit(self) -> float:
        return self.chrf + 2 * self.bleu

    def improves_on(self, plain: "Trial") -> bool:
        is_padded = self.length_ratio > max(LONGEST, plain.length_ratio)
        return self.chrf >= plain.chrf + MIN_GAIN and self.bleu >= plain.bleu - BLEU_NOISE and not is_padded


def candidates(try_out: Callable[[Options], Trial]) -> list[Options]:
    """The best few searches that gain clearly on the plain one, the best first."""
    trials = [plain := try_out({})]
    for against_repeats in AGAINST_REPEATS if plain.chrf >= MIN_CHRF else ():
        if not against_repeats and plain.length_ratio >= SHORTEST:  # what makes outputs too long is loops
            continue
        to_beat = max(trial.merit for trial in trials)
        first = try_out(trials[-1].options | against_repeats) if against_repeats else plain
        trials += (latest := list(_towards_full_length(first, try_out)))
        if against_repeats and max(trial.merit for trial in latest) <= to_beat:
            break
    better = sorted((trial for trial in trials if trial.improves_on(plain)), key=lambda trial: -trial.merit)
    return [trial.options for trial in better[:CANDIDATES]]


def _towards_full_length(trial: Trial, try_out: Callable[[Options], Trial]) -> Iterator[Trial]:
    """The trial, and further ones by the secant method."""
    yield trial
    slope, (least, most) = _USUAL_SLOPE, _LENGTH_PENALTIES
    for _ in range(_TRIES - 1):
        penalty, error = trial.options.get("length_penalty", 1.0), _error(trial)
        following = round(min(max(penalty - error / slope, least), most), 1)
        if SHORTEST <= trial.length_ratio <= LONGEST or following == penalty:
            return
        yield (trial := try_out(trial.options | {"length_penalty": following}))
        slope = max((_error(trial) - error) / (following - penalty), _LEAST_SLOPE)


def _error(trial: Trial) -> float:
    return math.log(max(trial.length_ratio, 0.1) / fmean([SHORTEST, LONGEST]))
