"""Made-up names in place of real ones. The few names of a small corpus are learnt by heart; these must be copied."""

from collections.abc import Sequence

import numpy as np
import regex

from nmt.data.checks.subwords import subwords_of
from nmt.data.spec import CorpusSpec
from nmt.data.transforms.base import Pairs, Rooms
from nmt.data.transforms.spans import Spans, below, draws, owners
from nmt.ragged import Ints, Ragged, starts_of
from nmt.runtime.randomness import Keys, fold_in, hashes, uniform
from nmt.tokenizer.prefix import prefix_length
from nmt.tokenizer.wrapper import Tokenizer, matching

REPLACED = 0.5  # the share of names
_MOST_SUBWORDS = 4

_NAME = 30  # a stream of an example's key
_CHOICE, _LENGTH, _SUBWORD = range(1, 4)  # and those of a name's
_OPENS, _CONTINUES = regex.compile(r" \p{Lu}\p{L}*\Z"), regex.compile(r"[\p{L}\p{M}]+\Z")
_SHORT = regex.compile(r" ?\p{L}\p{Ll}{0,2}\Z")


class Names:
    """A name is a word with a capital that stands on both sides, spelt alike."""

    def __init__(self, corpora: Sequence[CorpusSpec], tokenizer: Tokenizer, rooms: Rooms) -> None:
        texts, self._rooms = subwords_of(tokenizer).texts, rooms
        self._opens, self._continues, is_short = (matching(pattern, texts) for pattern in (_OPENS, _CONTINUES, _SHORT))
        self._firsts = np.flatnonzero(self._opens & is_short)
        self._others = np.flatnonzero(self._continues & is_short & [text.islower() for text in texts])
        can_spell = len(self._firsts) > 0 and len(self._others) > 0
        self._applies = np.array([corpus.can_be_augmented and can_spell for corpus in corpora])
        self._prefix_lengths = np.array([prefix_length(corpus.prefix, tokenizer) for corpus in corpora])

    def __call__(self, pairs: Pairs) -> Pairs:
        if not len(rows := np.flatnonzero(self._applies[pairs.corpus])):
            return pairs
        part = pairs.take(rows)
        sides = [
            (text, *self._capitalized(text, skipped, fold_in(part.keys, _NAME)))
            for text, skipped in ((part.source, self._prefix_lengths[part.corpus]), (part.target, 0 * rows))
        ]
        shared = np.intersect1d(sides[0][2], sides[1][2])
        chosen = shared[uniform(fold_in(shared, _CHOICE)) < REPLACED]
        source, target = (
            words[np.isin(keys, chosen)].replaced(text, self._made_up(keys[np.isin(keys, chosen)]))
            for text, words, keys in sides
        )
        return pairs.with_fitting(rows, source, target, self._rooms)

    def _capitalized(self, text: Ragged, skipped: Ints, keys: Keys) -> tuple[Spans, Keys]:
        """The words, and a key that follows from the example and the word. Any first word has a capital, so one of a
        single subword does not count.
        """
        example, firsts = owners(text.lengths), starts_of(text.lengths)
        edges = np.union1d(np.flatnonzero(~self._continues[text.ids]), [*firsts, len(text.ids)])
        starts = np.flatnonzero(self._opens[text.ids])
        words = Spans(example[starts], starts, edges[edges.searchsorted(starts, "right")])
        places = starts - (firsts + skipped)[words.example]
        words = words[(places > 0) | (places == 0) & (words.lengths > 1)]
        return words, fold_in(keys[words.example], hashes(Ragged.from_spans(text.ids, words.start, words.lengths)))

    def _made_up(self, keys: Keys) -> Ragged:
        lengths = 2 + below(_MOST_SUBWORDS - 1, fold_in(keys, _LENGTH))
        bits = draws(keys, _SUBWORD, lengths)
        ids, firsts = self._others[below(len(self._others), bits)], starts_of(lengths)
        ids[firsts] = self._firsts[below(len(self._firsts), bits[firsts])]
        return Ragged(ids, lengths)
