"""A score with its bootstrap, which draws and judges as sacreBLEU's does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nmt.ragged import Ints

RESAMPLES, _SEED = 1000, 12345

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Measurement:
    score: float
    signature: str
    lines: int
    score_of_sample: Callable[[Ints], float]  # from the indices [lines] of lines drawn with replacement

    @classmethod
    def of_sums(
        cls, rows: Sequence[Sequence[float]], score_of: Callable[[list[float]], float], signature: str
    ) -> "Measurement":
        """For a metric that is a function of statistics summed over lines. `rows` is [lines, statistics]."""
        statistics = np.array(rows, float)

        def score_of_sample(sample: Ints) -> float:
            return score_of(summed(statistics, sample))

        return cls(score_of(statistics.sum(0).tolist()), signature, len(rows), score_of_sample)

    @cached_property
    def _resampled(self) -> Floats:
        """[RESAMPLES]. All systems get the same samples of lines."""
        random = np.random.default_rng(_SEED)
        return np.array([self.score_of_sample(random.choice(self.lines, self.lines)) for _ in range(RESAMPLES)])

    def interval(self) -> tuple[float, float]:
        """Holds the middle 95% of the resampled scores."""
        scores = np.sort(self._resampled)
        tail = RESAMPLES // 40
        return float(scores[tail]), float(scores[-tail - 1])

    def p_value(self, other: "Measurement") -> float:
        """The chance of so large a difference between equal systems. A tie counts, so identical ones get 1."""
        differences = np.abs(self._resampled - other._resampled)
        as_large = differences - differences.mean() >= abs(self.score - other.score)
        return (int(as_large.sum()) + 1) / (RESAMPLES + 1)


def summed(statistics: Floats, sample: Ints) -> list[float]:
    """The sum of the rows of `statistics` [lines, statistics], each as often as `sample` names it."""
    return (np.bincount(sample, minlength=len(statistics)) @ statistics).tolist()
