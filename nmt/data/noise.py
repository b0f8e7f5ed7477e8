"""BART's text infilling on whole words, for many examples at once."""

import math

import numpy as np
from numpy.typing import NDArray

from nmt.config import NoiseConfig
from nmt.data.randomness import Keys, derive, uniform
from nmt.ragged import Ints, Ragged, positions_of, starts_of
from nmt.tokenizer.wrapper import Tokenizer

_BUDGET, _LENGTH, _PLACE = range(1, 4)  # each use of an example's key has its own stream


class Noise:
    def __init__(self, config: NoiseConfig, tokenizer: Tokenizer, room: int) -> None:
        """`room` is how many subwords and masks a source may have."""
        self._config, self._tokenizer, self._room = config, tokenizer, room
        mean = config.mean_span_words
        masses = [math.exp(k * math.log(mean) - mean - math.lgamma(k + 1)) for k in range(int(4 * mean) + 20)]
        self._poisson = np.cumsum(masses)

    def __call__(self, text: Ragged, keys: Keys) -> Ragged:
        """Replaces spans of words by one mask each. An example's result depends on its own text and key alone."""
        begins = self._tokenizer.word_starts[text.ids]
        begins[starts_of(text.lengths)] = True
        words = np.add.reduceat(begins, starts_of(text.lengths), dtype=np.int64)
        word_offsets = np.append(np.flatnonzero(begins), len(text.ids))

        example, first_word, span_words = self._spans(words, keys)
        start, end = word_offsets[first_word], word_offsets[first_word + span_words]
        # A span of no words adds a token. That is the only way to outgrow the limit, so such spans may have to yield.
        lengths = text.lengths + _totals(example, (1 - (end - start)) * (span_words > 0), len(text))
        kept = (span_words > 0) | (lengths[example] + _running(example, span_words == 0) <= self._room)
        example, start, end = example[kept], start[kept], end[kept]

        hidden = end - start
        shown = np.delete(text.ids, np.repeat(start, hidden) + positions_of(hidden))
        ids = np.insert(shown, start - starts_of(hidden), self._tokenizer.mask)
        return Ragged(ids, text.lengths + _totals(example, 1 - hidden, len(text)))

    def _spans(self, words: Ints, keys: Keys) -> tuple[Ints, Ints, Ints]:
        """The example, first word and length of each span, in the order of the text."""
        # Rounding at random keeps the ratio true on average even for lines of two or three words.
        budget = (self._config.mask_ratio * words + uniform(derive(keys, _BUDGET))).astype(np.int64)
        # Spans go into the gaps around the words that stay, one to a gap, so they neither overlap nor touch.
        gaps = words - budget + 1
        example, number = np.repeat(np.arange(len(words)), gaps), positions_of(gaps)

        # Each gap draws a length, and lengths are used until the budget is met. The last is trimmed, or stretched.
        lengths = np.searchsorted(self._poisson, uniform(derive(derive(keys, _LENGTH)[example], number)))
        lengths[np.cumsum(gaps) - 1] += budget
        left = budget[example] - (_running(example, lengths) - lengths)
        used = left > 0

        bits = derive(derive(keys, _PLACE)[example], number) >> np.uint64(32)
        gap = np.argsort(example << 32 | bits.astype(np.int64), kind="stable")[used]
        order = np.argsort(gap)
        gap, lengths = gap[order], np.minimum(lengths, left)[used][order]
        return example[gap], gap - example[gap] + starts_of(lengths), lengths


def _totals(example: Ints, values: Ints, count: int) -> Ints:
    return np.bincount(example, values, count).astype(np.int64)


def _running(example: Ints, values: Ints | NDArray[np.bool_]) -> Ints:
    """The cumulative sum of non-negative values, restarted for each example."""
    sums = np.cumsum(values, dtype=np.int64)
    return sums - np.maximum.accumulate(np.where(np.diff(example, prepend=-1), sums - values, 0))
