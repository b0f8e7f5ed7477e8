"""How beams go on: by the best continuations of all, or each by a random one of its own."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nmt.config.search import SearchConfig
from nmt.ragged import Ints
from nmt.runtime.devices import to_device
from nmt.runtime.randomness import Keys, uniform

Candidates = tuple[NDArray[np.float32], Ints]  # scores and ids of next tokens, on the host: [rows, candidates]


def on_host(scores: Tensor, ids: Tensor) -> Candidates:
    """The one wait for a GPU in a step."""
    ids = ids.to("cpu", non_blocking=True)  # they have arrived once the scores have
    return scores.cpu().numpy(), ids.numpy()


def best_tokens(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk` over the vocabulary. On a CPU it is quicker to find first the few blocks in which the best can lie."""
    size = 32 if scores.shape[-1] < 2**14 else 128
    blocks = scores.shape[-1] // size
    if not scores.is_cpu or blocks < 4 * count or scores.numel() < 2**17:
        return scores.topk(min(count, scores.shape[-1]))
    best = scores[..., : blocks * size].unflatten(-1, (blocks, size)).amax(-1).topk(count).indices
    rest = torch.arange(blocks * size, scores.shape[-1]).expand(*scores.shape[:-1], -1)
    ids = torch.cat([(best[..., None] * size + torch.arange(size)).flatten(-2), rest], dim=-1)
    values, chosen = scores.gather(-1, ids).topk(count)
    return values, ids.gather(-1, chosen)


def sampled_tokens(scores: Tensor, config: SearchConfig, keys: Keys) -> Candidates:
    """One token for each row, with its score. The draw depends on the row's key, never on its batch."""
    if config.epsilon:  # the likeliest token always stays
        least = scores.amax(-1, keepdim=True).clamp_(max=math.log(config.epsilon))
        scores = scores.masked_fill(scores < least, -torch.inf)
    ids, tempered = None, scores / config.temperature
    if config.top_k or config.top_p < 1:
        tempered, ids = best_tokens(tempered, config.top_k or scores.shape[-1])
    probabilities = tempered.softmax(-1).nan_to_num_()  # the constraints may ban every token
    if config.top_p < 1:
        probabilities *= probabilities.cumsum(-1) - probabilities < config.top_p
    cumulative = probabilities.cumsum(-1)
    draws = (1 - torch.from_numpy(uniform(keys)[:, None])).to(cumulative.dtype)
    points = to_device(draws, scores.device) * cumulative[:, -1:]
    chosen = torch.searchsorted(cumulative, points).clamp(max=cumulative.shape[-1] - 1)
    chosen = chosen if ids is None else ids.gather(-1, chosen)
    return on_host(scores.gather(-1, chosen), chosen)
