"""The output layer and the cross-entropy, a few rows at a time, so that a batch's logits never exist at once."""

from typing import Any

import torch
from torch import Tensor

# Logits per chunk: on a CPU few enough to stay in cache, on a GPU enough to fill it.
CHUNK_LOGITS = {"cpu": 2**22, "cuda": 2**27}
MIN_CHUNK_ROWS = 128  # below this, reading the embedding table outweighs the arithmetic


def cross_entropy(
    hidden: Tensor, table: Tensor, bias: Tensor, labels: Tensor, smoothing: float, weight: Tensor | float
) -> Tensor:
    """The summed loss of the logits `hidden @ table.T + bias`. Its gradient is that of `weight` times the sum.

    The gradient is made chunk by chunk in the forward pass, so its weight, fp16's loss scale included, is needed here.
    """
    learning = torch.is_grad_enabled()
    return _ChunkedCrossEntropy.apply(hidden, table, bias, labels, smoothing, weight if learning else None)


class _ChunkedCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, table: Tensor, bias: Tensor, labels: Tensor, smoothing: float, weight: Tensor | None
    ) -> Tensor:
        device, vocab_size = hidden.device, len(table)
        dtype = torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else table.dtype
        loss = torch.zeros((), device=device)
        if weight is not None:
            ctx.gradients = hidden_gradient, table_gradient = torch.empty_like(hidden), torch.zeros_like(table)
        hidden, table, bias = hidden.to(dtype), table.to(dtype), bias.to(dtype)
        size = max(CHUNK_LOGITS[device.type] // vocab_size, MIN_CHUNK_ROWS)
        for start in range(0, len(hidden), size):
            rows = slice(start, start + size)
            gold = labels[rows, None]
            log_probs = torch.addmm(bias, hidden[rows], table.T).log_softmax(-1, dtype=torch.float32)
            loss -= (1 - smoothing) * log_probs.gather(1, gold).sum()
            if smoothing:
                loss -= smoothing / vocab_size * log_probs.sum()
            if weight is None:
                continue
            error = log_probs.exp_().sub_(smoothing / vocab_size)
            error = error.scatter_(1, gold, error.gather(1, gold) - (1 - smoothing)).mul_(weight).to(dtype)
            hidden_gradient[rows] = error @ table
            if dtype == table_gradient.dtype:
                table_gradient.addmm_(error.T, hidden[rows])
            else:
                table_gradient += error.T @ hidden[rows]
        return loss

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        hidden_gradient, table_gradient = ctx.gradients
        del ctx.gradients
        return hidden_gradient.mul_(outer), table_gradient.mul_(outer), None, None, None, None
