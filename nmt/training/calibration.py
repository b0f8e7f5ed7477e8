"""Chooses a translator's length and repetition penalties on dev text. A weak model stops early, or goes in circles."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

Options = dict[str, Any]  # of the search. transformers has them all

# Each is tried while the one before has helped, with the length penalty that gives outputs the references' length.
AGAINST_REPEATS: list[Options] = [
    {},
    {"repetition_penalty": 1.2, "no_repeat_ngram": 4},
    {"repetition_penalty": 1.6, "no_repeat_ngram": 4},
    {"repetition_penalty": 2.2, "no_repeat_ngram": 4},
]
CHOSEN = "length_penalty", *AGAINST_REPEATS[-1]
SHORTEST, LONGEST = 0.98, 1.02  # length ratios. chrF would reward padding
MIN_GAIN = 0.3  # in chrF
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

    def improves_on(self, plain: "Trial") -> bool:
        is_padded = self.length_ratio > max(LONGEST, plain.length_ratio)
        return self.chrf >= plain.chrf + MIN_GAIN and self.bleu >= plain.bleu and not is_padded


def calibrated(try_out: Callable[[Options], Trial]) -> Options:
    """The options with the best chrF among those that cost no BLEU. None at all, unless they gain clearly."""
    best = plain = latest = try_out({})
    for against_repeats in AGAINST_REPEATS if plain.chrf >= MIN_CHRF else ():
        before = best
        if against_repeats:
            latest = try_out(latest.options | against_repeats)
        elif plain.length_ratio >= SHORTEST:  # what makes outputs too long is loops
            continue
        trials = list(_towards_full_length(latest, try_out))
        best = max([best, *(trial for trial in trials if trial.improves_on(plain))], key=lambda trial: trial.chrf)
        latest = trials[-1]
        if against_repeats and best is before and max(trial.chrf for trial in trials) < best.chrf + MIN_GAIN:
            break
    return best.options


def _towards_full_length(trial: Trial, try_out: Callable[[Options], Trial]) -> Iterator[Trial]:
    """The trial, and further ones by the secant method."""
    yield trial
    slope, (least, most) = _USUAL_SLOPE, _LENGTH_PENALTIES
    for _ in range(_TRIES - 1):
        penalty, error = trial.options.get("length_penalty", 1.0), math.log(max(trial.length_ratio, 0.1))
        following = round(min(max(penalty - error / slope, least), most), 1)
        if SHORTEST <= trial.length_ratio <= LONGEST or following == penalty:
            return
        yield (trial := try_out(trial.options | {"length_penalty": following}))
        slope = max((math.log(max(trial.length_ratio, 0.1)) - error) / (following - penalty), _LEAST_SLOPE)
