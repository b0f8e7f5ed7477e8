"""Looks at tokenized lines as text, through tables with an entry for each subword."""

import functools
import zlib
from collections.abc import Iterator

import numpy as np

from nmt.data.checks.arrays import per_line
from nmt.data.checks.languages import code_points
from nmt.data.store import TokenStore
from nmt.data.twins import hasher_of, lines_at
from nmt.ragged import Ints, Ragged, starts_of
from nmt.tokenizer.prefix import prefix_length
from nmt.tokenizer.wrapper import Tokenizer

SHORT_LINE = 10  # characters added to every length, since a few more or less mean little in a short line
_CHUNK_TOKENS, _SAMPLE_RUNS = 2**16, 256


class Subwords:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer, self.hasher = tokenizer, hasher_of(tokenizer)
        starts = zip(tokenizer.word_starts.tolist(), self.hasher.texts, strict=True)
        self.texts = [" " * is_start + text.strip(" ") for is_start, text in starts]
        self.spellings = code_points(self.texts)
        self.keys = np.array([zlib.crc32(text.encode()) for text in self.texts])  # the same in any vocabulary
        self._letters = self.hasher.characters

    def __len__(self) -> int:
        return len(self.texts)

    def spelled(self, lines: Ragged) -> Ragged:
        """As code points."""
        subwords = self.spellings.take(lines.ids)
        return Ragged(subwords.ids, per_line(subwords.lengths, lines.lengths))

    def lengths(self, lines: Ragged) -> Ints:
        """In letters and digits, which do not depend on how well the tokenizer knows a language."""
        return per_line(self._letters[lines.ids], lines.lengths) + SHORT_LINE


subwords_of = functools.lru_cache(2)(Subwords)  # Marian has a tokenizer for each side


class Side:
    """The lines of a token store, or the first `limit` of them, without the prefix that leads each."""

    def __init__(self, store: TokenStore, prefix: str = "", limit: int | None = None) -> None:
        self.store, self.lines = store, min(store.lines, limit or store.lines)
        self.subwords = subwords_of(store.tokenizer)
        self._prefix_tokens = prefix_length(prefix, store.tokenizer)

    def read(self, first: int, count: int) -> Ragged:
        lines = lines_at(self.store, first, min(count, self.lines - first))
        if not self._prefix_tokens:
            return lines
        starts, lengths = starts_of(lines.lengths) + self._prefix_tokens, lines.lengths - self._prefix_tokens
        return Ragged.from_spans(lines.ids, starts, np.maximum(lengths, 0))

    def chunks(self) -> Iterator[Ragged]:
        count = self._lines_for(_CHUNK_TOKENS)
        return (self.read(first, count) for first in range(0, self.lines, count))

    def sample(self, tokens: int) -> Ragged:
        """About so many tokens, in runs of lines from all over the text."""
        if (count := self._lines_for(tokens)) >= self.lines:
            return self.read(0, self.lines)
        runs = min(count, _SAMPLE_RUNS)
        firsts = np.linspace(0, self.lines - count // runs, runs).astype(np.int64)
        return Ragged.concatenate([self.read(first, count // runs) for first in firsts.tolist()])

    def _lines_for(self, tokens: int) -> int:
        return self.store.lines * tokens // max(self.store.summary.tokens, self.store.lines) + 1
