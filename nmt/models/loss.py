"""The output layer and the cross-entropy, in pieces, so that a batch's logits never exist at once in fp32.

Products take a block of rows: enough to repay reading the embedding table and adding to its gradient. The softmax
takes a tile of that block in fp32: on a CPU, few enough rows to stay in cache.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

NO_LABEL = -1
TILE_LOGITS = {"cpu": 2**19, "cuda": 2**26}
_BLOCK_LOGITS, _MIN_BLOCK_ROWS = {"cpu": 2**23, "cuda": 2**28}, 512


def block_rows(vocab_size: int, width: int, device: torch.device) -> int:
    """As many rows as the table has columns make logits no larger than the table itself."""
    return max(_BLOCK_LOGITS[device.type] // vocab_size // 64 * 64, _MIN_BLOCK_ROWS, width // 2 * 2)


@dataclass(frozen=True)
class Objective:
    smoothing: float = 0.0
    r_drop: float = 0.0  # above 0, rows 2n and 2n + 1 predict one token, and are also trained to agree


PLAIN = Objective()


def cross_entropy(
    hidden: Tensor, table: Tensor, bias: Tensor, labels: Tensor, objective: Objective, weight: Tensor | float
) -> Tensor:
    """The summed loss of the logits `hidden @ table.T + bias`. Its gradient is that of `weight` times the sum.

    The gradient is made block by block in the forward pass, so its weight, fp16's loss scale included, is needed here,
    and the result must be backpropagated as it is. R-Drop's term is in the gradient alone.
    """
    return _BlockedCrossEntropy.apply(hidden, table, bias, labels, objective, weight)


def log_probabilities(hidden: Tensor, logits_of: Callable[[Tensor], Tensor], vocab_size: int, labels: Tensor) -> Tensor:
    """Of each label, and 0 where there is none."""
    rows = max(TILE_LOGITS[hidden.device.type] // vocab_size, 128)
    parts = [
        logits_of(states).log_softmax(-1, dtype=torch.float32).gather(1, gold.clamp(min=0)[:, None])
        for states, gold in zip(hidden.split(rows), labels.split(rows), strict=True)
    ]
    return torch.cat(parts)[:, 0] * (labels != NO_LABEL)


class _BlockedCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, table: Tensor, bias: Tensor, labels: Tensor, objective: Objective, weight: Tensor
    ) -> Tensor:
        device, (vocab_size, width) = hidden.device, table.shape
        dtype = torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else table.dtype
        real, gold = (labels != NO_LABEL)[:, None], labels.clamp(min=0)[:, None]
        weights, losses = real * weight, torch.empty(len(labels), 1, device=device)
        hidden_gradient, table_gradient = torch.empty_like(hidden), None
        hidden, table = hidden.to(dtype), table.to(dtype)
        size, tile = block_rows(vocab_size, width, device), max(TILE_LOGITS[device.type] // vocab_size // 8 * 8, 8)
        space = hidden.new_empty(min(size, len(hidden)), vocab_size)
        for start in range(0, len(hidden), size):
            block = slice(start, start + size)
            logits = torch.mm(hidden[block], table.T, out=space[: len(hidden) - start])
            for rows in (slice(first, first + tile) for first in range(0, len(logits), tile)):
                losses[block][rows] = _logits_to_gradient(
                    logits[rows], bias, gold[block][rows], weights[block][rows], objective
                )
            hidden_gradient[block] = logits @ table
            if not ctx.needs_input_grad[1]:
                continue
            if table_gradient is None:
                table_gradient = (logits.T @ hidden[block]).float()
            else:
                _accumulate(table_gradient, logits.T @ hidden[block])
        ctx.gradients = hidden_gradient, table_gradient
        return (losses * real).sum()

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None
        return *gradients, None, None, None, None


def _logits_to_gradient(logits: Tensor, bias: Tensor, gold: Tensor, weights: Tensor, objective: Objective) -> Tensor:
    """Overwrites a tile of logits with their gradient, and returns its losses."""
    exact, smoothing = logits.float().add_(bias), objective.smoothing
    gradient = exact.softmax(-1)
    losses = -gradient.gather(1, gold).clamp(min=1e-37).log()
    if smoothing:
        losses += smoothing * (exact.gather(1, gold) - exact.mean(-1, keepdim=True))
    if objective.r_drop:
        _add_disagreement(gradient, exact, objective.r_drop)
    if smoothing:
        gradient -= smoothing / logits.shape[1]
    gradient.scatter_(1, gold, gradient.gather(1, gold) - (1 - smoothing))
    logits.copy_(gradient.mul_(weights))
    return losses


def _add_disagreement(probabilities: Tensor, logits: Tensor, weight: float) -> None:
    """Adds the gradient of `weight` times the mean of KL(p || q) and KL(q || p), for each pair of rows."""
    p, q = probabilities[::2], probabilities[1::2]
    ratio, gap = logits[::2].sub_(logits[1::2]), p - q  # log(p / q), but for a constant
    for own, step in ((p, weight / 2), (q, -weight / 2)):
        weighted = own * ratio
        own.mul_(1 - step * weighted.sum(-1, keepdim=True)).add_(weighted.add_(gap), alpha=step)


def _accumulate(total: Tensor, part: Tensor) -> None:
    """A CPU first converts all of `part`, so it is given pieces that stay in cache."""
    rows = max(TILE_LOGITS[total.device.type] // total.shape[1], 1)
    for piece, addend in zip(total.split(rows), part.split(rows), strict=True):
        piece += addend
