"""Beam search with the semantics of transformers' `generate` under `early_stopping`. One beam is greedy search."""

from dataclasses import dataclass

import torch

from nmt.config import SearchConfig
from nmt.decoding.cache import DecoderCache
from nmt.model.transformer import Transformer
from nmt.ragged import Ragged
from nmt.tokenizer.wrapper import Layout

_SHED_SHARE = 0.125  # finished inputs leave the batch once they are this share of it; leaving costs a copy


@dataclass(frozen=True)
class Hypothesis:
    ids: list[int]  # what was generated, `</s>` included unless the length limit came first
    score: float


@torch.inference_mode()
def search(model: Transformer, sources: Ragged, layout: Layout, config: SearchConfig) -> list[Hypothesis]:
    """The best output for each of the encoder's inputs."""
    beams, device = config.beam, model.device
    cache = DecoderCache(model, sources, beams, config.max_length)
    finished: list[list[Hypothesis]] = [[] for _ in range(len(sources))]
    inputs = torch.arange(len(sources), device=device)  # those still in the batch
    wanted = torch.full_like(inputs, beams)  # how many more hypotheses each must finish
    tokens = torch.full((len(sources), beams, 1), layout.start, device=device)
    scores = torch.full((len(sources), beams), -torch.inf, device=device)
    scores[:, 0] = 0  # the beams start out alike, so only the first may branch

    for length in range(1, config.max_length):
        log_probs = cache.step(tokens[..., -1]).log_softmax(-1, dtype=torch.float32)
        # Twice as many candidates as beams, since each beam may offer one that ends.
        log_probs, next_ids = log_probs.topk(min(2 * beams, log_probs.shape[-1]))
        scores, chosen = (scores[..., None] + log_probs).flatten(1).topk(2 * beams)
        parents, next_ids = chosen // next_ids.shape[-1], next_ids.flatten(1).gather(1, chosen)
        tokens = torch.cat([tokens.take_along_dim(parents[..., None], dim=1), next_ids[..., None]], dim=2)

        ends = (next_ids == layout.end) | (length == config.max_length - 1)
        rows, ranks = (ends[:, :beams] & (wanted > 0)[:, None]).nonzero(as_tuple=True)
        final_scores = scores[rows, ranks] / length**config.length_penalty
        for index, ids, score in zip(
            inputs[rows].tolist(), tokens[rows, ranks, 1:].tolist(), final_scores.tolist(), strict=True
        ):
            finished[index].append(Hypothesis(ids, score))
        wanted -= ends[:, :beams].sum(1)

        scores, going_on = scores.masked_fill(ends, -torch.inf).topk(beams)
        tokens = tokens.take_along_dim(going_on[..., None], dim=1)
        cache.branch(parents.gather(1, going_on))
        live = (wanted > 0).nonzero()[:, 0]
        if not len(live):
            break
        if len(live) <= (1 - _SHED_SHARE) * len(inputs):
            cache.keep(live)
            inputs, wanted, tokens, scores = inputs[live], wanted[live], tokens[live], scores[live]
    return [max(hypotheses, key=lambda hypothesis: hypothesis.score) for hypotheses in finished]
