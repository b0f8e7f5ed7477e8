"""Which examples come next: a pure function of the seed, the corpora's sizes and shares, and a cursor."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nmt.data.corpus import SOURCE_LENGTH, TARGET_LENGTH
from nmt.ragged import Ints
from nmt.runtime.randomness import fold_in, permute

# Examples planned at once; any number gives the same order. It starts low, as each may be a read from a cold disk.
_FIRST_LOOK, _LOOK_AHEAD = 2**9, 2**15


def sampling_shares(sizes: Sequence[int], temperature: float, weights: Sequence[float] = ()) -> list[float]:
    """By the weights, if there are any, and otherwise by size."""
    scaled = np.array(weights) if weights else (np.array(sizes) / max(sizes)) ** (1 / temperature)
    return list((scaled / scaled.sum()).tolist())


@dataclass(frozen=True)
class Cursor:
    """A position in the stream. Its size is the number of corpora, however far the run has got."""

    shares: list[float]
    taken: list[int]  # examples so far, by corpus
    origin: list[int]  # `taken` when these shares came into force

    @classmethod
    def start(cls, shares: list[float], after: "Cursor | None" = None) -> "Cursor":
        if after and after.shares == shares:
            return after
        taken = after.taken if after else [0] * len(shares)
        return cls(shares, taken, taken)


@dataclass(frozen=True)
class Draw:
    """Examples in the order drawn, before their tokens are read."""

    corpus: Ints
    visit: Ints  # how many draws from that corpus came before; it keys the noise
    spans: Ints

    def __len__(self) -> int:
        return len(self.corpus)

    def __getitem__(self, which: slice | Ints) -> "Draw":
        return Draw(self.corpus[which], self.visit[which], self.spans[which])


class Sampler:
    """Blends corpora evenly: one with share p takes a turn every 1/p draws, and is reshuffled for each epoch."""

    def __init__(self, tables: Sequence[Ints], seed: int, cursor: Cursor, target_specials: int = 1) -> None:
        self.cursor = cursor
        self._tables, self._seed, self._specials = tables, seed, target_specials
        self._ahead: Draw
        self._ends: Ints  # the running total of target tokens before each example ahead, and after the last
        self._look = min(_FIRST_LOOK, _LOOK_AHEAD)
        self._plan(self._look)

    def draw(self, tokens: int = 0, examples: int = 0) -> Draw:
        """As many of the next examples as both limits allow, and at least one. A limit of 0 is none."""
        while (count := self._fitting(tokens, examples)) == len(self._ahead):
            self._look = min(2 * self._look, _LOOK_AHEAD)
            self._plan(max(2 * count, self._look))
        drawn, self._ahead, self._ends = self._ahead[:count], self._ahead[count:], self._ends[count:]
        taken = np.bincount(drawn.corpus, minlength=len(self._tables)) + self.cursor.taken
        self.cursor = Cursor(self.cursor.shares, taken.tolist(), self.cursor.origin)
        return drawn

    def target_lengths(self, draw: Draw) -> Ints:
        return draw.spans[:, TARGET_LENGTH] + self._specials

    def longer_lengths(self, draw: Draw) -> Ints:
        return draw.spans[:, [SOURCE_LENGTH, TARGET_LENGTH]].max(axis=1) + self._specials

    def _fitting(self, tokens: int, examples: int) -> int:
        count = int(np.searchsorted(self._ends, self._ends[0] + tokens, "right")) - 1 if tokens else len(self._ahead)
        return max(min(count, examples or count), 1)

    def _plan(self, count: int) -> None:
        """Lines up the next `count` examples. A corpus's visit N has its turn at time (N + 0.5) / share.

        With shares [0.75, 0.25], A has turns at 0.67, 2, 3.33 and 4.67 and B at 2 and 6, so the order is A A B A A.
        """
        shares, taken, origin = np.array(self.cursor.shares), np.array(self.cursor.taken), np.array(self.cursor.origin)
        enough = ((count + len(shares)) * shares).astype(np.int64) + 2  # no corpus can have more turns than this
        corpus = np.repeat(np.arange(len(shares)), enough)
        visit = np.concatenate([first + np.arange(turns) for first, turns in zip(taken, enough, strict=True)])
        spans = np.concatenate([self._look_up(index, taken[index] + np.arange(n)) for index, n in enumerate(enough)])
        turn = (visit - origin[corpus] + 0.5) / shares[corpus]
        self._ahead = Draw(corpus, visit, spans)[np.argsort(turn, kind="stable")[:count]]
        self._ends = np.concatenate([[0], np.cumsum(self.target_lengths(self._ahead))])

    def _look_up(self, corpus: int, visits: Ints) -> Ints:
        table = self._tables[corpus]
        epoch, index = np.divmod(visits, len(table))
        return table[permute(index, len(table), fold_in(fold_in(self._seed, 2 * corpus + 1), epoch))]
