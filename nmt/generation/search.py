"""Beam search with the semantics of transformers' `generate`. One beam is greedy search; sampling keeps beams apart.

The device finds each beam's few candidates, and the host chooses among them. On a GPU that takes one wait a step, and
saves some forty launches on tiny tensors.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from nmt.config.search import SearchConfig
from nmt.errors import ModelError
from nmt.generation.choice import best_tokens, sampled_tokens
from nmt.generation.constraints import Constraints, TokenChoice
from nmt.generation.kv_cache import KVCache
from nmt.models.packing import rounded
from nmt.models.transformer import Transformer
from nmt.ragged import Ints, Ragged
from nmt.runtime.randomness import Keys


@dataclass(frozen=True)
class Hypothesis:
    ids: list[int]  # from the start token to `</s>`, unless the length limit came first
    score: float
    cut: bool  # by the length limit


@dataclass(frozen=True)
class Requests:
    sources: Ragged  # the encoder's inputs
    max_lengths: Ints  # of each one's output
    keys: Keys  # seed each one's samples
    prefix_length: int = 0  # the ids of each source that are not the user's text

    def take(self, rows: Ints) -> "Requests":
        return Requests(self.sources.take(rows), self.max_lengths[rows], self.keys[rows], self.prefix_length)


@torch.inference_mode()
def search(model: Transformer, requests: Requests, choice: TokenChoice, config: SearchConfig) -> list[list[Hypothesis]]:
    """The `n_best` outputs for each request, best first."""
    return _Search(model, requests, choice, config).run()


class _Search:
    def __init__(self, model: Transformer, requests: Requests, choice: TokenChoice, config: SearchConfig) -> None:
        self.model, self.config, self.choice, self.keys = model, config, choice, requests.keys
        sources, self.max_length = requests.sources, int(requests.max_lengths.max())
        self.beams = config.rows
        self.branching = self.beams > 1 and not config.sample
        self.candidates = (1 + len(choice.ends)) * self.beams  # each beam may offer every token that ends
        self.cache = KVCache(model, sources, self.beams)
        self.constraints = Constraints(
            sources, requests.max_lengths, choice, config, model.device, requests.prefix_length
        )
        self.finished: list[list[Hypothesis]] = [[] for _ in range(len(sources))]

        # Each of these is on the host, and has a row for each input that is still in the batch.
        self.inputs = torch.arange(len(sources))
        self.tokens = torch.full((len(sources), self.beams, 1), choice.start)
        self.scores = torch.zeros(len(sources), self.beams)  # -inf: the beam is dead
        self.pool = torch.full_like(self.scores, -torch.inf)  # the best scores of finished outputs
        if self.branching:
            self.scores[:, 1:] = -torch.inf  # the beams start out alike, so only the first may branch

    def run(self) -> list[list[Hypothesis]]:
        for length in range(1, self.max_length):
            scores, ids = self.continuations(length)
            if scores.isnan().any():
                raise ModelError("The model's scores are not numbers. If the precision is fp16, try bf16 or fp32.")
            (self.branch if self.branching else self.extend)(scores, ids, length)
            done = self.scores.isinf().all(1)
            if not (live := len(done) - int(done.sum())):
                break
            # Finished inputs leave in steps of about an eighth: leaving costs a copy, and a new size new kernels.
            if (size := rounded(live, 1 << max(live.bit_length() - 3, 0))) < len(done):
                self.keep(done.argsort(stable=True)[:size])
        nothing = [Hypothesis([], -torch.inf, False)]  # the constraints may ban every token
        return [sorted(found or nothing, key=lambda h: -h.score)[: self.config.n_best] for found in self.finished]

    def continuations(self, length: int) -> tuple[Tensor, Tensor]:
        """Each beam's candidates, [inputs, beams, candidates]: their summed log-probabilities, and their ids."""
        hidden, before = self.cache.step(self.tokens[..., -1]), self.scores[..., None]
        if (forced := self.constraints.forced(length)) is not None:
            return before, torch.full_like(before, forced, dtype=torch.int64)
        logits, penalize = self.model.logits(hidden).view(*self.scores.shape, -1).float(), self.constraints.penalize
        if self.branching:  # transformers penalizes log-probabilities in beam search, and logits otherwise
            scores = penalize(torch.log_softmax(logits, -1, out=logits), self.tokens)
        else:
            scores = torch.log_softmax(penalize(logits, self.tokens), -1, out=logits)
        scores = self.constraints.restrict(scores, self.tokens)
        if self.config.sample:
            scores, ids = sampled_tokens(scores, self.config, self.keys[self.inputs.numpy()], length)
        else:
            scores, ids = best_tokens(scores, self.candidates if self.branching else 1)
        ids = ids.to("cpu", non_blocking=True)  # it has arrived once the scores have
        return before + scores.cpu(), ids

    def extend(self, scores: Tensor, ids: Tensor, length: int) -> None:
        self.tokens = torch.cat([self.tokens, ids], dim=2)
        self.scores = self.finish(self.tokens, scores[..., 0], length)

    def branch(self, scores: Tensor, ids: Tensor, length: int) -> None:
        scores, chosen = scores.flatten(1).topk(min(self.candidates, ids[0].numel()))
        parents, ids = chosen // ids.shape[-1], ids.flatten(1).gather(1, chosen)
        tokens = torch.cat([self.tokens.take_along_dim(parents[..., None], dim=1), ids[..., None]], dim=2)
        self.scores, going_on = self.finish(tokens, scores, length).topk(self.beams)
        self.tokens = tokens.take_along_dim(going_on[..., None], dim=1)
        self.cache.reorder(parents.gather(1, going_on))

        penalty, early = self.config.length_penalty, self.config.early_stopping
        horizon = self.constraints.max_lengths - 1 if early == "never" and penalty > 0 else length
        worst = self.pool[:, -1]
        settled = (
            worst.isfinite() if early is True else worst.isfinite() & worst.ge(self.scores[:, 0] / horizon**penalty)
        )
        self.scores.masked_fill_(settled[:, None], -torch.inf)

    def finish(self, tokens: Tensor, scores: Tensor, length: int) -> Tensor:
        """Collects the candidates that end and rank among the first `beams`. Returns the scores of those that go on."""
        closed, at_limit = (
            self.constraints.is_end(tokens[..., -1]),
            self.constraints.max_lengths.eq(length + 1)[:, None],
        )
        ends = closed | at_limit
        final = scores.masked_fill(~ends, -torch.inf)[:, : self.beams] / length**self.config.length_penalty
        rows, ranks = final.isfinite().nonzero(as_tuple=True)
        if len(rows):
            self.pool = torch.cat([self.pool, final], dim=1).topk(self.beams).values
            cut = at_limit & (~closed | bool(self.choice.last))
            found = (part[rows, ranks].tolist() for part in (tokens, final, cut))
            for index, *hypothesis in zip(self.inputs[rows].tolist(), *found, strict=True):
                self.finished[index].append(Hypothesis(*hypothesis))
        return scores.masked_fill(ends, -torch.inf)

    def keep(self, rows: Tensor) -> None:
        self.cache.keep(rows)
        self.constraints.keep(rows)
        self.inputs, self.tokens = self.inputs[rows], self.tokens[rows]
        self.scores, self.pool = self.scores[rows], self.pool[rows]
