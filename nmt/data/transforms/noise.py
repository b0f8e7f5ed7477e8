"""BART's noise on whole words and sentences, for many examples at once."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from nmt.config.schema import NoiseConfig
from nmt.data.transforms.base import Pairs
from nmt.data.transforms.sentences import Marks, punctuation
from nmt.data.transforms.spans import SpanSampler, count, draws, owners, running, shuffle, totals
from nmt.ragged import Ints, Ragged, starts_of
from nmt.runtime.randomness import Keys, uniform
from nmt.tokenizer.wrapper import Tokenizer

_CHOICE, _ORDER, _DELETION, _REPLACEMENT, _TOKEN = range(4, 9)  # streams of an example's key, after the spans'


class BartNoise:
    """Sentence permutation, word deletion and text infilling, on the sources of the corpora that ask for noise."""

    def __init__(self, config: NoiseConfig, tokenizer: Tokenizer, room: int, noised: Sequence[bool] = ()) -> None:
        """`room` is how many subwords and masks a source may have. `noised` has an entry for each corpus."""
        self._config, self._tokenizer, self._room, self._noised = config, tokenizer, room, np.array(noised)
        self._ordinary = np.flatnonzero(~tokenizer.is_special)
        self._mask = tokenizer.mask
        # Both ratios are shares of the clean text.
        self._sampler = SpanSampler(config.mask_ratio / (1 - config.delete_ratio), config.mean_span_words)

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
        sentences = count(begins, text)
        if sentences.max() == 1:
            return text
        picked = np.flatnonzero(uniform(draws(keys, _CHOICE, sentences)) < self._config.permute_ratio)
        order = np.arange(sentences.sum())
        order[picked] = picked[shuffle(owners(sentences)[picked], draws(keys, _ORDER, sentences)[picked])]
        lengths = np.diff(np.flatnonzero(begins), append=len(begins))
        return Ragged(Ragged(text.ids, lengths).take(order).ids, text.lengths)

    def _thinned(self, text: Ragged, keys: Keys) -> Ragged:
        """Deletes words and leaves no mask. An example that would lose all its words keeps the first."""
        begins = self._tokenizer.begins_word(text)
        words = count(begins, text)
        stays = uniform(draws(keys, _DELETION, words)) >= self._config.delete_ratio
        stays[starts_of(words)] |= ~np.logical_or.reduceat(stays, starts_of(words))
        kept = stays[np.cumsum(begins) - 1]
        return Ragged(text.ids[kept], count(kept, text))

    def _infilled(self, text: Ragged, keys: Keys) -> Ragged:
        """Replaces spans of words by one mask each."""
        spans = self._sampler(text, self._tokenizer.begins_word(text), keys)
        # A span of no words adds a token. That is the only way to outgrow the limit, so such spans may have to yield.
        is_empty = spans.lengths == 0
        lengths = text.lengths + totals(spans.example, np.where(is_empty, 0, 1 - spans.lengths), len(text))
        spans = spans[~is_empty | (lengths[spans.example] + running(spans.example, is_empty) <= self._room)]

        counts = np.bincount(spans.example, minlength=len(text))
        random_tokens = self._ordinary[draws(keys, _TOKEN, counts) % np.uint64(len(self._ordinary))]
        is_random = uniform(draws(keys, _REPLACEMENT, counts)) < self._config.random_ratio
        return spans.replaced(text, np.where(is_random, random_tokens, self._mask))


def _own_start(text: Ragged) -> Ints:
    """For each token, where its example starts: lengths [2, 3] give [0, 0, 2, 2, 2]."""
    return np.repeat(starts_of(text.lengths), text.lengths)
