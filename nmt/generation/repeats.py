"""How much of a sequence repeats itself. It needs no torch, since scoring a file of outputs uses it too."""

from collections.abc import Hashable, Sequence

NGRAM = 3


def count_repeats(units: Sequence[Hashable]) -> tuple[int, int]:
    """The trigrams that repeat an earlier one, and all trigrams."""
    ngrams = [tuple(units[start : start + NGRAM]) for start in range(len(units) - NGRAM + 1)]
    return len(ngrams) - len(set(ngrams)), len(ngrams)
