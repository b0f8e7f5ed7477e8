"""Array operations that the checks share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nmt.ragged import Ints, Ragged, starts_of

Floats = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]


def per_line(values: NDArray[Any], lengths: Ints, combine: np.ufunc = np.add) -> NDArray[Any]:
    """Reduces one value for each token to one for each line. An empty line gets 0."""
    result = np.zeros(len(lengths), values.dtype)
    result[lengths > 0] = combine.reduceat(values, starts_of(lengths)[lengths > 0])
    return result


def counts_of(lines: Ragged, size: int, chosen: Flags | None = None) -> Ints:
    """[size]: how often each id occurs in the chosen lines."""
    return np.bincount(lines.ids if chosen is None else lines.ids[np.repeat(chosen, lines.lengths)], minlength=size)


def center_and_spread(values: Floats) -> tuple[float, float]:
    """A mean and a standard deviation that outliers cannot move: the median, and the scaled median deviation."""
    if not len(values):
        return 0.0, 0.0
    center = float(np.median(values))
    return center, 1.4826 * float(np.median(np.abs(values - center)))
