"""Slips of the keyboard in sources. Each breaks a word into subwords that the model would otherwise never meet."""

from collections.abc import Sequence

import numpy as np
import regex

from nmt.data.spec import CorpusSpec
from nmt.data.transforms.base import Pairs, Rooms
from nmt.runtime.randomness import fold_in, uniform
from nmt.tokenizer.prefix import without_prefix
from nmt.tokenizer.wrapper import Tokenizer

MISTYPED = 0.2  # the share of examples
PER_WORD = 0.2  # in those, the chance of each word

_EXAMPLE, _SEED = range(20, 22)  # streams of an example's key
# Not names, whose spelling a translation should keep.
_WORD = regex.compile(r"(?<!\S)[\p{Ll}\p{Lo}\p{M}]{4,20}(?![\p{L}\p{M}])")


def with_typos(text: str, rng: np.random.Generator, chance: float) -> str:
    """A letter is dropped, doubled, swapped with the next, or replaced by another of the word's."""

    def mistyped(match: "regex.Match[str]") -> str:
        word = match[0]
        if rng.random() >= chance:
            return word
        place, other, kind = rng.integers([len(word) - 1, len(word), 4]).tolist()
        letter, following = word[place : place + 2]
        slips = following, letter * 2 + following, following + letter, word[other] + following
        return word[:place] + slips[kind] + word[place + 2 :]

    return _WORD.sub(mistyped, text)


class Typos:
    def __init__(self, corpora: Sequence[CorpusSpec], tokenizer: Tokenizer, rooms: Rooms) -> None:
        self._prefixes, self._tokenizer, self._rooms = [corpus.prefix for corpus in corpora], tokenizer, rooms
        self._applies = np.array([corpus.can_be_augmented for corpus in corpora])

    def __call__(self, pairs: Pairs) -> Pairs:
        rows = np.flatnonzero(self._applies[pairs.corpus] & (uniform(fold_in(pairs.keys, _EXAMPLE)) < MISTYPED))
        chosen, tokenizer, changed = pairs.take(rows), self._tokenizer, {}
        seeds = fold_in(chosen.keys, _SEED).tolist()
        for row, corpus, source, seed in zip(rows, chosen.corpus, tokenizer.decode(chosen.source), seeds, strict=True):
            prefix = self._prefixes[corpus]
            [text] = without_prefix([source], prefix, tokenizer)
            if (mistyped := with_typos(text, np.random.default_rng(seed), PER_WORD)) != text:
                changed[row] = prefix + mistyped
        if not changed:
            return pairs
        rows, sources = np.array(list(changed)), tokenizer.encode(list(changed.values()))
        return pairs.with_fitting(rows, sources, pairs.target.take(rows), self._rooms)
