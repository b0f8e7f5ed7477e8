"""What a search is asked for, input by input, and what it finds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nmt.generation.terms import Term
from nmt.ragged import Ints, Ragged
from nmt.runtime.randomness import Keys


@dataclass(frozen=True)
class Guide:
    """How one input's output is steered."""

    prefix: tuple[int, ...] = ()  # the ids that follow the start token. They count neither in a score nor in its length
    terms: tuple[Term, ...] = ()
    avoided: tuple[tuple[int, int], ...] = ()  # bigrams, which cost more for each time that they are listed
    natural_length: int = 0  # for the search with terms: the tokens that follow the start token in an output without


@dataclass(frozen=True)
class Requests:
    sources: Ragged  # the encoder's inputs
    max_lengths: Ints  # of each one's output
    keys: Keys  # seed each one's samples
    prefix_length: int = 0  # the ids of each source that are not the user's text
    guides: Sequence[Guide] = ()  # one for each; by default they ask for nothing

    def __post_init__(self) -> None:
        if not self.guides:
            object.__setattr__(self, "guides", [Guide()] * len(self))

    def __len__(self) -> int:
        return len(self.sources)

    def take(self, rows: Ints) -> "Requests":
        guides = [self.guides[row] for row in rows.tolist()]
        sources, max_lengths = self.sources.take(rows), self.max_lengths[rows]
        return replace(self, sources=sources, max_lengths=max_lengths, keys=self.keys[rows], guides=guides)


@dataclass(frozen=True)
class Hypothesis:
    ids: list[int]  # from the start token to `</s>`, unless the length limit came first
    score: float
    cut: bool  # by the length limit
