"""The bootstrap, for any metric that is a function of sums over lines. It draws and judges as sacreBLEU does."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

RESAMPLES, _SEED = 1000, 12345

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Measurement:
    statistics: Floats  # a row for each line
    score_of: Callable[[Floats], float]  # from the rows' sum
    signature: str

    @property
    def score(self) -> float:
        return float(self.score_of(self.statistics.sum(0)))

    @cached_property
    def _resampled(self) -> Floats:
        """All systems get the same samples of lines."""
        random, lines = np.random.default_rng(_SEED), len(self.statistics)
        counts = (np.bincount(random.choice(lines, lines), minlength=lines) for _ in range(RESAMPLES))
        return np.array([self.score_of(count @ self.statistics) for count in counts])

    def interval(self) -> tuple[float, float]:
        """Holds the middle 95% of the resampled scores."""
        scores = np.sort(self._resampled)
        return float(scores[RESAMPLES // 40]), float(scores[-RESAMPLES // 40 - 1])

    def p_value(self, other: "Measurement") -> float:
        """The chance of so large a difference between equal systems. A tie counts, so identical ones get 1."""
        differences = np.abs(self._resampled - other._resampled)
        as_large = differences - differences.mean() >= abs(self.score - other.score)
        return (int(as_large.sum()) + 1) / (RESAMPLES + 1)
