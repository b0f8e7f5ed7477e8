"""What a search needs of a model: the next token's scores for each row. A row is one unfinished output."""

import math
from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

from nmt.generation.choice import Candidates
from nmt.generation.kv_cache import KVCache
from nmt.models.ensemble import Ensemble, Network, mean_probability
from nmt.models.transformer import Transformer
from nmt.ragged import Ints, Ragged


class Scorer(Protocol):
    """It begins with one row for each source. Rows always stay in the order of their sources."""

    def step(self, tokens: Ints) -> None:
        """Feeds each row's last token."""

    def logits(self) -> Tensor:
        """After a step: [rows, vocabulary], in fp32, which the caller may change."""

    def reorder(self, parents: Ints) -> None:
        """Row r now goes on from the old row `parents[r]`. A source that has no rows left is finished."""

    def log_softmax(self, logits: Tensor) -> Tensor:
        """In place. This and the next are here because each kind of model has its own quickest way."""

    def topk(self, scores: Tensor, count: int, floor: float = -math.inf) -> Candidates:
        """Each row's best, in order. Those below `floor` may come as -inf, but for the first."""


def start_scorer(network: Network, sources: Ragged, beams: int) -> Scorer:
    """Runs the encoder. No source may ever have more rows than `beams`."""
    if isinstance(network, Ensemble):
        return EnsembleScorer([start_scorer(member, sources, beams) for member in network.members])
    if isinstance(network, Transformer):
        return KVCache(network, sources, beams)
    from nmt.generation.int8_cache import Int8Cache

    return Int8Cache(network, sources, beams)


class EnsembleScorer:
    def __init__(self, members: Sequence[Scorer]) -> None:
        self._members = members

    def step(self, tokens: Ints) -> None:
        for member in self._members:
            member.step(tokens)

    def logits(self) -> Tensor:
        each = [member.log_softmax(member.logits()) for member in self._members]
        width = min(scores.shape[1] for scores in each)  # tables may be padded past the vocabulary
        return mean_probability(scores[:, :width] for scores in each)

    def reorder(self, parents: Ints) -> None:
        for member in self._members:
            member.reorder(parents)

    def log_softmax(self, logits: Tensor) -> Tensor:
        return self._members[0].log_softmax(logits)

    def topk(self, scores: Tensor, count: int, floor: float = -math.inf) -> Candidates:
        return self._members[0].topk(scores, count, floor)
