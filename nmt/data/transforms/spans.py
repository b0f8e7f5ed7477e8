"""Chooses spans of whole words to hide, for many examples at once, and the array helpers that noise shares."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nmt.ragged import Ints, Ragged, positions_of, starts_of
from nmt.runtime.randomness import Keys, fold_in, uniform
from nmt.tokenizer.wrapper import Flags

_BUDGET, _LENGTH, _PLACE = range(1, 4)  # streams of an example's key


@dataclass(frozen=True)
class Spans:
    """In the order of the text. They do not overlap, and may be empty."""

    example: Ints
    start: Ints  # this and `end` index the flat ids of all examples
    end: Ints

    @property
    def lengths(self) -> Ints:
        return self.end - self.start

    def __getitem__(self, kept: Flags) -> "Spans":
        return Spans(self.example[kept], self.start[kept], self.end[kept])

    def replaced(self, text: Ragged, new: Ragged | Ints) -> Ragged:
        """The text with each span replaced by its sequence, or by its one token."""
        new = new if isinstance(new, Ragged) else Ragged(new, np.ones_like(self.start))
        shown = np.delete(text.ids, np.repeat(self.start, self.lengths) + positions_of(self.lengths))
        ids = np.insert(shown, np.repeat(self.start - starts_of(self.lengths), new.lengths), new.ids)
        return Ragged(ids, text.lengths + totals(self.example, new.lengths - self.lengths, len(text)))


class SpanSampler:
    def __init__(self, ratio: float, mean_words: float, least_words: int = 0) -> None:
        """Hides `ratio` of the words, and at least `least_words`, in spans whose lengths are Poisson."""
        self._ratio, self._least_words = ratio, least_words
        sizes = range(int(4 * mean_words) + 20)
        self._poisson = np.cumsum([math.exp(k * math.log(mean_words) - mean_words - math.lgamma(k + 1)) for k in sizes])

    def __call__(self, text: Ragged, begins_word: Flags, keys: Keys) -> Spans:
        """Take 8 words and a budget of 3. The 5 words that stay have 6 gaps around them: _a_b_c_d_e_.

        If the lengths drawn are [2, 4, ...], the spans have 2 words and 1. Shuffled into gaps 1 and 4, they give
        a X X b c d X e: a span starts at its gap's number plus the words of the spans before it, here 1 + 0 and 4 + 2.
        """
        words = count(begins_word, text)
        # Rounding at random keeps the ratio true on average even for lines of two or three words.
        budget = (self._ratio * words + uniform(fold_in(keys, _BUDGET))).astype(np.int64)
        budget = np.maximum(budget, self._least_words)
        gaps = words - budget + 1
        example = owners(gaps)

        # Each gap draws a length, and lengths are used until the budget is met. The last is trimmed, or stretched.
        lengths = np.searchsorted(self._poisson, uniform(draws(keys, _LENGTH, gaps)))
        lengths[np.cumsum(gaps) - 1] += budget
        left = budget[example] - (running(example, lengths) - lengths)
        used = left > 0

        gap = shuffle(example, draws(keys, _PLACE, gaps))[used]
        order = np.argsort(gap)
        gap, lengths = gap[order], np.minimum(lengths, left)[used][order]
        # `gap` counts through all examples, and each has one gap more than it has words that stay.
        first_word = gap - example[gap] + starts_of(lengths)
        word_offsets = np.append(np.flatnonzero(begins_word), len(text.ids))
        return Spans(example[gap], word_offsets[first_word], word_offsets[first_word + lengths])


def owners(counts: Ints) -> Ints:
    """The example of each item: counts [2, 3] give [0, 0, 1, 1, 1]."""
    return np.repeat(np.arange(len(counts)), counts)


def count(flags: Flags, text: Ragged) -> Ints:
    """How many of each example's tokens are flagged."""
    return np.add.reduceat(flags, starts_of(text.lengths), dtype=np.int64)


def draws(keys: Keys, stream: int, counts: Ints) -> Keys:
    """That many random numbers for each example."""
    return fold_in(np.repeat(fold_in(keys, stream), counts), positions_of(counts))


def below(limits: Ints | int, bits: Keys) -> Ints:
    """Random whole numbers from 0."""
    return (uniform(bits) * limits).astype(np.int64)


def shuffle(example: Ints, bits: Keys) -> Ints:
    """An order that shuffles the items within each example."""
    return np.argsort(example << 32 | (bits >> np.uint64(32)).astype(np.int64), kind="stable")


def totals(example: Ints, values: Ints, examples: int) -> Ints:
    """The sum of the values that belong to each of the examples."""
    return np.bincount(example, values, examples).astype(np.int64)


def running(example: Ints, values: Ints | NDArray[np.bool_]) -> Ints:
    """The cumulative sum of non-negative values, restarted for each example."""
    sums = np.cumsum(values, dtype=np.int64)
    return sums - np.maximum.accumulate(np.where(np.diff(example, prepend=-1), sums - values, 0))
