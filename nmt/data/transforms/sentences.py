"""Finds the punctuation that ends a sentence in a stream of ids, whether it has ids of its own or is spelt in bytes."""

import numpy as np
import regex

from nmt.ragged import Ints
from nmt.tokenizer.languages import CLOSERS, SENTENCE_END
from nmt.tokenizer.wrapper import Flags, Tokenizer, matching


class Marks:
    """Flags the ids whose text matches `pattern`, and the runs of ids that spell one of the `characters`."""

    def __init__(self, tokenizer: Tokenizer, texts: list[str], pattern: str, characters: str) -> None:
        self._whole = matching(regex.compile(pattern), texts)
        marks = regex.findall(f"[{characters}]", "".join(map(chr, range(0x80, 0x10000))))
        lead = len(tokenizer.encode(["0"]).ids)  # a digit before a mark keeps its bytes apart from the word's start
        spelt = (ids[lead:] for ids in tokenizer.encode([f"0{mark}" for mark in marks]))
        self._spelt = [ids for ids in spelt if len(ids) > 1]
        self._last_bytes = np.isin(np.arange(len(tokenizer)), [ids[-1] for ids in self._spelt])

    def __call__(self, ids: Ints) -> Flags:
        flags, places = self._whole[ids], np.flatnonzero(self._last_bytes[ids])
        for spelling in self._spelt if len(places) else []:
            runs = np.maximum(places[:, None] + np.arange(1 - len(spelling), 1), 0)
            flags[runs[(ids[runs] == spelling).all(axis=1)]] = True
        return flags


def punctuation(tokenizer: Tokenizer) -> tuple[Marks, Marks]:
    """What ends a sentence, and the closing quotes and brackets that may trail it."""
    texts = tokenizer.decode([i] for i in range(len(tokenizer))) if tokenizer.byte_level else tokenizer.pieces
    ends = Marks(tokenizer, texts, rf".*{SENTENCE_END}$", r"\p{Sentence_Terminal}")
    return ends, Marks(tokenizer, texts, f"[{CLOSERS}]+$", CLOSERS)
