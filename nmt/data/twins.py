"""Finds twins: lines that are the same but for case, spacing and punctuation. It works on token ids, at array speed."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import regex

from nmt.data.store import TokenStore
from nmt.ragged import Ints, starts_of
from nmt.runtime.randomness import Keys
from nmt.tokenizer.wrapper import Tokenizer

NO_TEXT = 0  # the hash of a line without letters or digits, which is nothing's twin

_SCAN_LINES = 2**14
_BASE = 0x9E3779B97F4A7C15
_POWERS = np.cumprod(np.array([1] + [_BASE] * 4095, np.uint64))
_IGNORED = regex.compile(r"[^\p{L}\p{M}\p{N}]")


class LineHasher:
    """A line's hash is the sum of code(c) * BASE^position over its folded characters, modulo 2^64.

    That does not depend on how the line was split: "Dog" as [D, og] gives hash(d) + hash(og) * BASE, which is
    hash(dog). So each subword needs only its own hash and its number of characters.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer

    @cached_property
    def _subwords(self) -> tuple[Keys, Ints]:
        pieces = self._tokenizer.pieces
        texts = self._tokenizer.decode([i] for i in range(len(pieces)))
        # A subword that holds part of a character has no text, so its name stands in.
        folded = [
            piece if "\ufffd" in text else _IGNORED.sub("", text.casefold())
            for piece, text in zip(pieces, texts, strict=True)
        ]
        lengths = np.array([len(text) for text in folded], np.int64)
        codes = np.frombuffer("".join(folded).encode("utf-32-le"), np.uint32).astype(np.uint64)
        return _polynomials(codes, np.ones(len(codes), np.int64), lengths), lengths

    def __call__(self, store: TokenStore) -> Iterator[Keys]:
        """One hash for each line, in chunks that are the same for all stores of one length."""
        hashes, characters = self._subwords
        for first in range(0, store.lines, _SCAN_LINES):
            starts, lengths = store.spans(first, _SCAN_LINES)
            ids = store.read(starts[0], lengths.sum())
            yield _polynomials(hashes[ids], characters[ids], lengths)


def _polynomials(values: Keys, widths: Ints, lengths: Ints) -> Keys:
    """For each run of `lengths` items, the sum of value * BASE^(the widths of the items before it in the run)."""
    offsets, starts = np.concatenate([[0], np.cumsum(widths)]), starts_of(lengths)
    exponents = offsets[:-1] - np.repeat(offsets[starts], lengths)
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(values * _POWERS[exponents % len(_POWERS)])])
    return sums[starts + lengths] - sums[starts]
