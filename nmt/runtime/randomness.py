"""Random numbers as pure functions of a counter, so that any example's can be had without those before it."""

import numpy as np
from numpy.typing import NDArray

from nmt.ragged import Ints, Ragged, positions_of, starts_of

Keys = NDArray[np.uint64]

_FEISTEL_ROUNDS = 6


def fold_in(keys: Keys | int, counters: Ints | Keys | int) -> Keys:
    """64 random bits for each (key, counter): the SplitMix64 generator, seeded with the key."""
    bits = np.atleast_1d(np.asarray(counters).astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    bits = bits + np.asarray(keys, np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))


def uniform(bits: Keys) -> NDArray[np.float64]:
    """In [0, 1)."""
    return (bits >> np.uint64(11)).astype(np.float64) / 2**53


def hashes(sequences: Ragged) -> Keys:
    """Equal for equal sequences. None may be empty."""
    tokens = fold_in(fold_in(0, sequences.ids), positions_of(sequences.lengths))
    return np.add.reduceat(tokens, starts_of(sequences.lengths)) if len(sequences) else tokens


def permute(indices: Ints, size: int, keys: Keys) -> Ints:
    """Where each index lands in its key's random permutation of range(size), without building the permutation.

    A Feistel network shuffles the next power of four; a value that lands past `size` goes through it again.
    """
    half = np.uint64(max((size - 1).bit_length() + 1, 4) // 2)
    mask = (np.uint64(1) << half) - np.uint64(1)
    round_keys = [fold_in(keys, number) for number in range(1, _FEISTEL_ROUNDS + 1)]
    values, pending = indices.astype(np.uint64), np.arange(len(indices))
    while len(pending):
        left, right = values[pending] >> half, values[pending] & mask
        for round_key in round_keys:
            left, right = right, left ^ (fold_in(round_key[pending], right) & mask)
        values[pending] = left << half | right
        pending = pending[values[pending] >= size]
    return values.astype(np.int64)
