"""BART's noise on whole words and sentences, for many examples at once."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nmt.config.schema import NoiseConfig
from nmt.data.transforms.base import Pairs
from nmt.data.transforms.sentences import Marks, punctuation
from nmt.ragged import Ints, Ragged, positions_of, starts_of
from nmt.runtime.randomness import Keys, fold_in, uniform
from nmt.tokenizer.wrapper import Flags, Tokenizer

_BUDGET, _LENGTH, _PLACE, _CHOICE, _ORDER, _DELETION, _REPLACEMENT, _TOKEN = range(1, 9)  # streams of an example's key


class BartNoise:
    """Sentence permutation, word deletion and text infilling, on the sources of the corpora that ask for noise."""

    def __init__(self, config: NoiseConfig, tokenizer: Tokenizer, room: int, noised: Sequence[bool] = ()) -> None:
        """`room` is how many subwords and masks a source may have. `noised` has an entry for each corpus."""
        self._config, self._tokenizer, self._room, self._noised = config, tokenizer, room, np.array(noised)
        self._ordinary = np.flatnonzero(~tokenizer.is_special)
        mean = config.mean_span_words
        masses = [math.exp(k * math.log(mean) - mean - math.lgamma(k + 1)) for k in range(int(4 * mean) + 20)]
        self._poisson = np.cumsum(masses)

    def __call__(self, pairs: Pairs) -> Pairs:
        rows = np.flatnonzero(self._noised[pairs.corpus])
        if not len(rows):
            return pairs
        chosen = pairs if len(rows) == len(pairs) else pairs.take(rows)
        line_starts = chosen.line_starts.ids + np.repeat(starts_of(chosen.source.lengths), chosen.line_starts.lengths)
        return pairs.with_sources(rows, self.corrupt(chosen.source, chosen.keys, line_starts))

    def corrupt(self, text: Ragged, keys: Keys, line_starts: Ints | None = None) -> Ragged:
        """`line_starts` are indices into `text.ids` at which a sentence begins, whatever the punctuation."""
        if self._config.permute_ratio:
            text = self._permuted(text, keys, line_starts)
        if self._config.delete_ratio:
            text = self._thinned(text, keys)
        return self._infilled(text, keys)

    @cached_property
    def _punctuation(self) -> tuple[Marks, Marks]:
        return punctuation(self._tokenizer)

    def _permuted(self, text: Ragged, keys: Keys, line_starts: Ints | None) -> Ragged:
        """Picks each sentence with the stated chance, and shuffles the picked ones among their places."""
        # A sentence begins at a word whose nearest earlier token, closing quotes and brackets aside, ends one.
        ends, closers = (marks(text.ids) for marks in self._punctuation)
        last_solid = np.maximum.accumulate(np.where(closers, 0, np.arange(len(text.ids))))
        begins = (
            self._tokenizer.begins_word(text) & ~closers & np.roll(ends[np.maximum(last_solid, _own_start(text))], 1)
        )
        begins[starts_of(text.lengths)] = True
        if line_starts is not None:
            begins[line_starts] = True
        sentences = _count(begins, text)
        if sentences.max() == 1:
            return text
        picked = np.flatnonzero(uniform(_draws(keys, _CHOICE, sentences)) < self._config.permute_ratio)
        order = np.arange(sentences.sum())
        order[picked] = picked[_shuffle(_owners(sentences)[picked], _draws(keys, _ORDER, sentences)[picked])]
        lengths = np.diff(np.flatnonzero(begins), append=len(begins))
        return Ragged(Ragged(text.ids, lengths).take(order).ids, text.lengths)

    def _thinned(self, text: Ragged, keys: Keys) -> Ragged:
        """Deletes words and leaves no mask. An example that would lose all its words keeps the first."""
        begins = self._tokenizer.begins_word(text)
        words = _count(begins, text)
        stays = uniform(_draws(keys, _DELETION, words)) >= self._config.delete_ratio
        stays[starts_of(words)] |= ~np.logical_or.reduceat(stays, starts_of(words))
        kept = stays[np.cumsum(begins) - 1]
        return Ragged(text.ids[kept], _count(kept, text))

    def _infilled(self, text: Ragged, keys: Keys) -> Ragged:
        """Replaces spans of words by one mask each."""
        begins = self._tokenizer.begins_word(text)
        words, word_offsets = _count(begins, text), np.append(np.flatnonzero(begins), len(text.ids))

        example, first_word, span_words = self._spans(words, keys)
        start, end = word_offsets[first_word], word_offsets[first_word + span_words]
        # A span of no words adds a token. That is the only way to outgrow the limit, so such spans may have to yield.
        lengths = text.lengths + _totals(example, (1 - (end - start)) * (span_words > 0), len(text))
        kept = (span_words > 0) | (lengths[example] + _running(example, span_words == 0) <= self._room)
        example, start, end = example[kept], start[kept], end[kept]

        spans, hidden = np.bincount(example, minlength=len(text)), end - start
        random_tokens = self._ordinary[_draws(keys, _TOKEN, spans) % np.uint64(len(self._ordinary))]
        replaced = uniform(_draws(keys, _REPLACEMENT, spans)) < self._config.random_ratio
        shown = np.delete(text.ids, np.repeat(start, hidden) + positions_of(hidden))
        ids = np.insert(shown, start - starts_of(hidden), np.where(replaced, random_tokens, self._tokenizer.mask))
        return Ragged(ids, text.lengths + _totals(example, 1 - hidden, len(text)))

    def _spans(self, words: Ints, keys: Keys) -> tuple[Ints, Ints, Ints]:
        """The example, first word and length of each span, in the order of the text.

        Take 8 words and a budget of 3. The 5 words that stay have 6 gaps around them: _a_b_c_d_e_. If the lengths
        drawn are [2, 4, ...], the spans have 2 words and 1. Shuffled into gaps 1 and 4, they give a X X b c d X e:
        a span starts at its gap's number plus the words of the spans before it, here 1 + 0 and 4 + 2.
        """
        # Rounding at random keeps the ratio true on average even for lines of two or three words.
        ratio = self._config.mask_ratio / (1 - self._config.delete_ratio)  # both are shares of the clean text
        budget = (ratio * words + uniform(fold_in(keys, _BUDGET))).astype(np.int64)
        # Spans go into the gaps around the words that stay, one to a gap, so they neither overlap nor touch.
        gaps = words - budget + 1
        example = _owners(gaps)

        # Each gap draws a length, and lengths are used until the budget is met. The last is trimmed, or stretched.
        lengths = np.searchsorted(self._poisson, uniform(_draws(keys, _LENGTH, gaps)))
        lengths[np.cumsum(gaps) - 1] += budget
        left = budget[example] - (_running(example, lengths) - lengths)
        used = left > 0

        # `gap` counts through all examples, and each has one gap more than it has words that stay.
        gap = _shuffle(example, _draws(keys, _PLACE, gaps))[used]
        order = np.argsort(gap)
        gap, lengths = gap[order], np.minimum(lengths, left)[used][order]
        return example[gap], gap - example[gap] + starts_of(lengths), lengths


def _owners(counts: Ints) -> Ints:
    """The example of each item: counts [2, 3] give [0, 0, 1, 1, 1]."""
    return np.repeat(np.arange(len(counts)), counts)


def _own_start(text: Ragged) -> Ints:
    """For each token, where its example starts: lengths [2, 3] give [0, 0, 2, 2, 2]."""
    return np.repeat(starts_of(text.lengths), text.lengths)


def _count(flags: Flags, text: Ragged) -> Ints:
    """How many of each example's tokens are flagged."""
    return np.add.reduceat(flags, starts_of(text.lengths), dtype=np.int64)


def _draws(keys: Keys, stream: int, counts: Ints) -> Keys:
    """That many random numbers for each example."""
    return fold_in(np.repeat(fold_in(keys, stream), counts), positions_of(counts))


def _shuffle(example: Ints, draws: Keys) -> Ints:
    """An order that shuffles the items within each example."""
    return np.argsort(example << 32 | (draws >> np.uint64(32)).astype(np.int64), kind="stable")


def _totals(example: Ints, values: Ints, count: int) -> Ints:
    """The sum of the values that belong to each of `count` examples."""
    return np.bincount(example, values, count).astype(np.int64)


def _running(example: Ints, values: Ints | NDArray[np.bool_]) -> Ints:
    """The cumulative sum of non-negative values, restarted for each example."""
    sums = np.cumsum(values, dtype=np.int64)
    return sums - np.maximum.accumulate(np.where(np.diff(example, prepend=-1), sums - values, 0))
