"""Attention: its projections, the plan of who sees whom in a batch, and the one function that computes it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nmt.models.dropout import draw, dropout
from nmt.models.packing import LENGTH_STEP, Grid, filled, length_groups, rounded
from nmt.ragged import Ints

# On a CPU the fused kernel is two to five times slower than plain products, which however keep all their scores.
PLAIN_PRODUCTS_UP_TO = 1024  # queries
_SELF_SCORE = 32**0.5  # the logit that a token first gives itself


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (nn.Linear(width, width) for _ in range(4))
        self.joined = nn.ModuleDict()  # for decoding, where the weights stand still and are joined once

    def project(self, x: Tensor, parts: str) -> Tensor:
        """Several projections, such as "kv", in one product."""
        if parts in self.joined:
            return self.joined[parts](x)
        linears = self.projections(parts)
        if any(type(linear) is not nn.Linear for linear in linears):  # wrapped in adapters
            return torch.cat([linear(x) for linear in linears], dim=-1)
        return functional.linear(x, *joined_weights(linears))

    @torch.no_grad()
    def mimetic_init(self, *, copying: bool) -> None:
        """First weights with which like attends to like and, if `copying`, passes on what it finds there.

        Nearby positions and shared subwords are then aligned from the start, which is slow to learn from noise.
        """
        width = self.q_proj.in_features
        nn.init.normal_(self.q_proj.weight, std=(_SELF_SCORE / width / (width / self.heads) ** 0.5) ** 0.5)
        self.k_proj.weight.copy_(self.q_proj.weight)
        if copying:
            self.out_proj.weight.copy_(nn.init.orthogonal_(self.v_proj.weight).T)

    def projections(self, parts: str) -> list[nn.Linear]:
        return [getattr(self, f"{part}_proj") for part in parts]


def joined_weights(linears: list[nn.Linear]) -> tuple[Tensor, Tensor]:
    return torch.cat([linear.weight for linear in linears]), torch.cat([linear.bias for linear in linears])


# Given an attention block and its input, returns each token's mixture of values.
Attend = Callable[[Attention, Tensor], Tensor]


@dataclass(frozen=True)
class AttentionPlan:
    """Which queries see which keys. Built once per batch and shared by all layers."""

    queries: Grid
    keys: Grid
    biases: list[Tensor | None]  # per group; see `attend`

    @classmethod
    def build(
        cls, query_lengths: Ints, key_lengths: Ints, device: torch.device, *, causal: bool = False
    ) -> "AttentionPlan":
        groups = length_groups(query_lengths, key_lengths, device)
        queries = Grid(query_lengths, groups, device)
        keys = queries if key_lengths is query_lengths else Grid(key_lengths, groups, device)
        biases = [None if causal else _padding_bias(key_lengths[group]).to(device) for group in groups]
        return cls(queries, keys, biases)

    def attend(self, memory: Tensor | None, block: Attention, x: Tensor) -> Tensor:
        """Attends to `memory`, or else to `x` itself."""
        if memory is None:
            groups = self.queries.pad(block.project(x, "qkv"), 3, block.heads)
        else:
            queries = self.queries.pad(block.q_proj(x), 1, block.heads)
            others = self.keys.pad(block.project(memory, "kv"), 2, block.heads)
            groups = [query + other for query, other in zip(queries, others, strict=True)]
        rate = block.dropout * block.training
        mixed = [attend(q, k, v, bias, rate) for (q, k, v), bias in zip(groups, self.biases, strict=True)]
        return self.queries.unpad(mixed)


def _padding_bias(lengths: Ints) -> Tensor:
    position, last = np.arange(rounded(lengths.max(), LENGTH_STEP)), np.maximum(filled(lengths - 1), 0)
    return torch.from_numpy(np.where(position <= last[None, :, None, None], np.float32(0), np.float32(-np.inf)))


@functools.cache
def _causal_bias(size: int, dtype: torch.dtype) -> Tensor:
    return torch.full((size, size), -torch.inf, dtype=dtype).triu(1)


def attend(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None, rate: float = 0) -> Tensor:
    """On [*, *, length, head width], with dropout at `rate`. `bias` is 0 where a key is visible and -inf elsewhere.

    Without one, attention is causal, which hides padding too, since that comes last.
    """
    length = queries.shape[2]
    if queries.is_cpu and length <= PLAIN_PRODUCTS_UP_TO:
        bias = _causal_bias(PLAIN_PRODUCTS_UP_TO, queries.dtype)[:length, :length] if bias is None else bias
        weights = _Weights.apply(queries, keys, bias)
        return dropout(weights, rate, draw(weights, rate)) @ values
    mask = None if bias is None else bias.to(queries.dtype)
    return functional.scaled_dot_product_attention(queries, keys, values, mask, rate, is_causal=bias is None)


def attention_weights(queries: Tensor, keys: Tensor, bias: Tensor) -> Tensor:
    scores = queries @ keys.mT
    torch.add(bias.to(scores.dtype), scores, alpha=queries.shape[-1] ** -0.5, out=scores)
    return _widened(scores).softmax(-1).to(scores.dtype)


def _widened(rows: Tensor) -> Tensor:
    """A CPU takes half-precision rows that do not fill a vector register one element at a time."""
    return rows.float() if rows.shape[-1] < 32 else rows


class _Weights(torch.autograd.Function):
    """Autograd would scale the gradient of the scores, which is large, and leave that of the keys transposed."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, bias: Tensor) -> Tensor:
        weights = attention_weights(queries, keys, bias)
        ctx.save_for_backward(queries, keys, weights)
        return weights

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        queries, keys, weights = ctx.saved_tensors
        gradient, scale = _widened(gradient), queries.shape[-1] ** -0.5
        scores = torch._softmax_backward_data(gradient, _widened(weights), -1, gradient.dtype).to(weights.dtype)
        return (scores @ keys).mul_(scale), (scores.mT @ queries).mul_(scale), None
