"""Finds twins: lines that are the same but for case, spacing and punctuation. It works on token ids, at array speed."""

import functools
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import regex

from nmt.data.store import TokenStore
from nmt.ragged import Ints, Ragged, starts_of
from nmt.runtime.randomness import Keys
from nmt.tokenizer.wrapper import Tokenizer

NO_TEXT = 0  # the hash of a line without letters or digits, which is nothing's twin

_SCAN_LINES = 2**14
_BASE = 0x9E3779B97F4A7C15
_POWERS = np.cumprod(np.array([1] + [_BASE] * 4095, np.uint64))
_IGNORED = regex.compile(r"[^\p{L}\p{M}\p{N}]")


def folded(text: str) -> str:
    """Equal for twins."""
    return _IGNORED.sub("", text.casefold())


class LineHasher:
    """A line's hash is the sum of code(c) * BASE^position over its folded characters, modulo 2^64.

    That does not depend on how the line was split: "Dog" as [D, og] gives hash(d) + hash(og) * BASE, which is
    hash(dog). So each subword needs only its own hash and its number of characters.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer

    @cached_property
    def _subwords(self) -> tuple[Keys, Ints]:
        # A subword that holds part of a character has no text, so its name stands in.
        spelled = [
            piece if "\ufffd" in text else folded(text)
            for piece, text in zip(self._tokenizer.pieces, self.texts, strict=True)
        ]
        lengths = np.array([len(text) for text in spelled], np.int64)
        codes = np.frombuffer("".join(spelled).encode("utf-32-le"), np.uint32).astype(np.uint64)
        return _polynomials(codes, np.ones(len(codes), np.int64), lengths), lengths

    def __call__(self, store: TokenStore) -> Iterator[Keys]:
        """One hash for each line, in chunks that are the same for all stores of one length."""
        return (self.hashes(lines_at(store, first, _SCAN_LINES)) for first in range(0, store.lines, _SCAN_LINES))

    def hashes(self, lines: Ragged) -> Keys:
        hashes, characters = self._subwords
        return _polynomials(hashes[lines.ids], characters[lines.ids], lines.lengths)

    @property
    def characters(self) -> Ints:
        """[vocabulary]: the letters and digits of each subword. Part of a character counts as one."""
        return np.where(["\ufffd" in text for text in self.texts], 1, self._subwords[1])

    @cached_property
    def texts(self) -> list[str]:
        """Of each subword. One that holds part of a character has U+FFFD for it."""
        return self._tokenizer.decode([i] for i in range(len(self._tokenizer)))


hasher_of = functools.lru_cache(2)(LineHasher)  # its tables take a pass over the vocabulary; Marian has two


def line_hashes(store: TokenStore) -> Iterator[Keys]:
    """Equal for twins. They come in chunks, which are alike for all stores of one length."""
    return hasher_of(store.tokenizer)(store)


def lines_at(store: TokenStore, first: int, count: int) -> Ragged:
    starts, lengths = store.spans(first, count)
    return Ragged(store.read(starts[0], lengths.sum()).astype(np.int64), lengths)


def _polynomials(values: Keys, widths: Ints, lengths: Ints) -> Keys:
    """For each run of `lengths` items, the sum of value * BASE^(the widths of the items before it in the run)."""
    offsets, starts = np.concatenate([[0], np.cumsum(widths)]), starts_of(lengths)
    exponents = offsets[:-1] - np.repeat(offsets[starts], lengths)
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(values * _POWERS[exponents % len(_POWERS)])])
    return sums[starts + lengths] - sums[starts]
