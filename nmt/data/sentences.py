"""Where sentences end in a stream of ids."""

from functools import cache

import numpy as np
import regex

from nmt.ragged import Ints
from nmt.tokenizer.languages import CLOSERS, SENTENCE_END
from nmt.tokenizer.wrapper import Flags, Tokenizer, matching


class SentenceEnds:
    def __init__(self, tokenizer: Tokenizer) -> None:
        texts = tokenizer.decode([i] for i in range(len(tokenizer))) if tokenizer.byte_level else tokenizer.pieces
        self._ends = matching(regex.compile(rf".*{SENTENCE_END}$"), texts)
        self.closers = matching(regex.compile(f"[{CLOSERS}]+$"), texts)  # quotes and brackets that may trail an end
        # A mark that has no id is spelt in several bytes. A digit before it keeps those apart from the word's start.
        lead = len(tokenizer.encode(["0"]).ids)
        spelt = (ids[lead:] for ids in tokenizer.encode([f"0{mark}" for mark in _marks()]))
        self._spelt = [ids for ids in spelt if len(ids) > 1]
        self._last_bytes = np.isin(np.arange(len(tokenizer)), [ids[-1] for ids in self._spelt])

    def __call__(self, ids: Ints) -> Flags:
        ends, places = self._ends[ids], np.flatnonzero(self._last_bytes[ids])
        for spelling in self._spelt if len(places) else []:
            before = ids[np.maximum(places[:, None] + np.arange(1 - len(spelling), 1), 0)]
            ends[places[(before == spelling).all(axis=1)]] = True
        return ends


@cache
def _marks() -> list[str]:
    return regex.findall(r"\p{Sentence_Terminal}", "".join(map(chr, range(0x10000))))
