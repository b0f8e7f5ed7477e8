"""Beam search with the semantics of transformers' `generate`. One beam is greedy search; sampling keeps beams apart.

The scorer finds each row's few candidates, and the host chooses among them in NumPy. On a GPU that takes one wait a
step, and saves some forty launches on tiny tensors. Only live beams have rows.
"""

import bisect
import math
from abc import ABC, abstractmethod
from threading import Event

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nmt.config.search import SearchConfig
from nmt.errors import ModelError
from nmt.generation.choice import Candidates, sampled_tokens
from nmt.generation.constraints import Constraints, TokenChoice
from nmt.generation.requests import Hypothesis, Requests
from nmt.generation.scorer import start_scorer
from nmt.models.ensemble import Network
from nmt.ragged import Ints
from nmt.runtime.randomness import fold_in

Scores = NDArray[np.float32]

# A beam seldom catches up with a finished output, so against that it gets only this share of `beam_threshold`.
_SHARE_BEHIND_FINISHED = 0.6
_SHORTLIST = 100  # tokens, at most


def search(
    network: Network, requests: Requests, choice: TokenChoice, config: SearchConfig, stop: Event | None = None
) -> list[list[Hypothesis]]:
    """The `n_best` outputs for each request, best first."""
    kind = BeamSearch if config.rows > 1 and not config.sample else SeparateSearch
    return kind(network, requests, choice, config, config.rows).run(stop)


class Search(ABC):
    """The loop, and what all ways of choosing share. An input has at most `beams` rows."""

    penalizes_logits = False  # transformers penalizes log-probabilities in beam search, and logits otherwise

    @torch.inference_mode()
    def __init__(
        self, network: Network, requests: Requests, choice: TokenChoice, config: SearchConfig, beams: int
    ) -> None:
        self.requests, self.choice, self.config, self.beams = requests, choice, config, beams
        self.scorer = start_scorer(network, requests.sources, beams)
        self.constraints = Constraints(requests, choice, config, network.device)
        self.finished: list[list[Hypothesis]] = [[] for _ in range(len(requests))]  # each input's, best first
        self.given = np.array([len(guide.prefix) for guide in requests.guides])

        # Each of these has an entry for each row. An input's rows lie together.
        self.inputs = np.arange(len(requests))
        self.tokens = np.full((len(requests), 1), choice.start)
        self.scores = np.zeros(len(requests), np.float32)  # summed log-probabilities
        self.prepare()

    @abstractmethod
    def prepare(self) -> None: ...

    @abstractmethod
    def candidates(self, scores: Tensor, length: int) -> Candidates:
        """Each row's few, from the log-probabilities of all tokens, [rows, vocabulary]."""

    @abstractmethod
    def choose(self, totals: Scores, ids: Ints, length: int) -> None:
        """Calls `finish` for the candidates that end, and `advance` with those that go on."""

    @torch.inference_mode()
    def run(self, stop: Event | None = None) -> list[list[Hypothesis]]:
        for length in range(1, int(self.requests.max_lengths.max())):
            self.scorer.step(self.tokens[:, -1])
            if not (candidates := self.constraints.all_forced(self.inputs, length)):
                candidates = self.candidates(self.log_probabilities(), length)
                candidates = self.constraints.force(candidates, self.inputs, length)
            scores, ids = candidates
            if math.isnan(scores.max()):
                raise ModelError("The model's scores are not numbers. If the precision is fp16, try bf16 or fp32.")
            self.choose(self.scores[:, None] + scores, ids, length)
            if not len(self.inputs) or (stop and stop.is_set()):
                break
        nothing = [Hypothesis([], -math.inf, False)]  # the constraints may ban every token
        return [found[: self.config.n_best] or nothing for found in self.finished]

    def log_probabilities(self) -> Tensor:
        scorer, penalize = self.scorer, self.constraints.penalize
        if self.penalizes_logits:
            return scorer.log_softmax(penalize(scorer.logits(), self.tokens))
        return penalize(scorer.log_softmax(scorer.logits()), self.tokens)

    def sample(self, scores: Tensor, ranks: Ints, length: int) -> Candidates:
        """`ranks` tell an input's rows apart."""
        keys = fold_in(fold_in(self.requests.keys[self.inputs], length), ranks)
        if self.config.epsilon * _SHORTLIST < 1:
            return sampled_tokens(scores, self.config, keys)
        # At most 1 / epsilon tokens can be likely enough, and to draw among those alone is far quicker.
        best, ids = self.scorer.topk(scores, int(1 / self.config.epsilon), math.log(self.config.epsilon))
        drawn, columns = sampled_tokens(torch.from_numpy(best), self.config, keys)
        return drawn, np.take_along_axis(ids, columns, axis=1)

    def ends(self, ids: Ints, inputs: Ints, length: int) -> NDArray[np.bool_]:
        """Which of `ids`, [len(inputs), candidates], would be the last of their output."""
        first, *others = self.choice.ends
        ends = np.isin(ids, self.choice.ends) if others else ids == first
        if length + 1 >= self.constraints.first_limit:
            ends[self.requests.max_lengths[inputs] == length + 1] = True
        return ends

    def divisor(self, inputs: Ints | int, lengths: Ints | int) -> Scores:
        """What the length penalty divides the summed log-probability by, for outputs of these lengths."""
        return (np.maximum(lengths - self.given[inputs], 1) ** float(self.config.length_penalty)).astype(np.float32)

    def finish(self, row: int, token: int, score: float) -> None:
        index, ids = self.inputs[row], [*self.tokens[row].tolist(), token]
        at_limit = len(ids) == self.requests.max_lengths[index]
        cut = bool(at_limit and (self.choice.last or token not in self.choice.ends))
        bisect.insort(self.finished[index], Hypothesis(ids, score, cut), key=lambda found: -found.score)

    def advance(self, parents: Ints, ids: Ints, totals: Scores) -> None:
        """The new rows: each is an old one and a token."""
        self.inputs, self.scores = self.inputs[parents], totals
        self.tokens = np.concatenate([self.tokens.take(parents, axis=0), ids[:, None]], axis=1)
        self.scorer.reorder(parents)


class SeparateSearch(Search):
    """Greedy search or sampling: each row goes on by one token of its own."""

    penalizes_logits = True

    def prepare(self) -> None:
        parents, self.ranks = np.divmod(np.arange(len(self.inputs) * self.beams), self.beams)
        self.inputs, self.tokens, self.scores = self.inputs[parents], self.tokens[parents], self.scores[parents]
        self.scorer.reorder(parents)

    def candidates(self, scores: Tensor, length: int) -> Candidates:
        scores = self.constraints.restrict(scores, self.tokens, self.inputs)
        return self.sample(scores, self.ranks, length) if self.config.sample else self.scorer.topk(scores, 1)

    def choose(self, totals: Scores, ids: Ints, length: int) -> None:
        ends, possible = self.ends(ids, self.inputs, length)[:, 0], totals[:, 0] > -np.inf
        if len(rows := (ends & possible).nonzero()[0]):
            final = totals[rows, 0] / self.divisor(self.inputs[rows], length)
            for ended in zip(rows.tolist(), ids[rows, 0].tolist(), final.tolist(), strict=True):
                self.finish(*ended)
        [rows] = (possible & ~ends).nonzero()
        self.ranks = self.ranks[rows]
        self.advance(rows, ids[rows, 0], totals[rows, 0])


class BeamSearch(Search):
    """Each step ranks an input's candidates in one line of a grid. With 2 beams and 3 candidates for each:

    line 0   a a a b b b      rows a and b
    line 1   c c c - - -      row c, whose input has no other live beam
    """

    def prepare(self) -> None:
        self.count = (1 + len(self.choice.ends)) * self.beams  # each beam may offer every token that ends
        self.active = self.inputs  # [lines]: the inputs that have rows
        self.lines, self.ranks = self.inputs, np.zeros_like(self.inputs)  # [rows]: each one's place in the grid
        # [inputs]: the lowest of the `beams` best finished scores, and of the `n_best`; -inf until there are so many.
        self.worst, self.to_beat = np.full((2, len(self.inputs)), -np.inf, np.float32)
        self.has_finished = False

    def candidates(self, scores: Tensor, length: int) -> Candidates:
        return self.scorer.topk(self.constraints.restrict(scores, self.tokens, self.inputs), self.count)

    def choose(self, totals: Scores, ids: Ints, length: int) -> None:
        count, lines = ids.shape[1], np.arange(len(self.active))
        grid: Scores = np.empty((len(lines), self.beams, count), np.float32)
        grid.fill(-np.inf)
        grid[self.lines, self.ranks] = totals
        grid = grid.reshape(len(lines), -1)
        order = grid.argsort(axis=1)[:, : -self.count - 1 : -1]
        # From here on, [lines, candidates], best first. `places` index the flattened `ids`.
        totals, places = grid[lines[:, None], order], order + count * self.lines.searchsorted(lines)[:, None]
        ids = ids.take(places, mode="clip")

        if np.count_nonzero(ends := self.ends(ids, self.active, length)):
            self.finish_best(np.where(ends, totals, -np.inf), places // count, ids, length)
            totals[ends] = -np.inf
        goes_on = totals > self.floors(totals, length)
        ranks = goes_on.cumsum(axis=1)
        goes_on &= ranks <= self.beams
        self.lines, self.ranks = goes_on.nonzero()[0], ranks[goes_on] - 1
        if np.count_nonzero(has_rows := ranks[:, -1]) < len(lines):
            [kept] = has_rows.nonzero()
            self.active, self.lines = self.active[kept], kept.searchsorted(self.lines)
        self.advance(places[goes_on] // count, ids[goes_on], totals[goes_on])

    def finish_best(self, totals: Scores, parents: Ints, ids: Ints, length: int) -> None:
        """Of the candidates that end, only those among the first `beams` count."""
        chosen = lines, _ = (totals[:, : self.beams] > -np.inf).nonzero()
        if not len(lines):
            return
        inputs, self.has_finished = self.active[lines], True
        final = totals[chosen] / self.divisor(inputs, length)
        for index, *ended in zip(
            *(part.tolist() for part in (inputs, parents[chosen], ids[chosen], final)), strict=True
        ):
            self.finish(*ended)
            for bar, size in ((self.worst, self.beams), (self.to_beat, self.config.n_best)):
                if len(self.finished[index]) >= size:
                    bar[index] = self.finished[index][size - 1].score

    def floors(self, totals: Scores, length: int) -> Scores | float:
        """[lines, 1]: what a candidate must exceed to go on. It is infinite for an input whose search is over."""
        config, active = self.config, self.active
        if not (config.beam_threshold or self.has_finished):
            return -np.inf
        best = totals.max(axis=1)
        floors = best - (config.beam_threshold or np.inf)
        if self.has_finished:
            divisor = hopeful = self.divisor(active, length)
            if config.early_stopping == "never" and config.length_penalty > 0:
                hopeful = self.divisor(active, self.requests.max_lengths[active] - 1)
            if config.beam_threshold:
                floors = np.maximum(
                    floors, self.to_beat[active] * divisor - _SHARE_BEHIND_FINISHED * config.beam_threshold
                )
            worst = self.worst[active]
            floors[worst > -np.inf if config.early_stopping is True else worst >= best / hopeful] = np.inf
        return floors[:, None]
