"""Multi-head attention: its projections, the plan of who sees whom in a batch, and the function that computes it."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nmt.models.config import TransformerConfig
from nmt.models.dropout import dropout, random_bits
from nmt.models.kernels import Kernels
from nmt.models.packing import LENGTH_STEP, BucketLayout, length_buckets, rounded, with_empty_examples
from nmt.models.shards import assign
from nmt.ragged import Ints

# On a CPU, SDPA is two to five times slower than eager attention, which however keeps all its scores in memory.
MAX_EAGER_QUERIES = 1024
_SELF_SCORE = 32**0.5  # the logit that a token first gives itself


class Attention(nn.Module):
    """The weights of one attention block. What is done with them is up to an `Attend` function."""

    def __init__(self, config: TransformerConfig, dropout_p: float) -> None:
        super().__init__()
        self.heads, self.head_dim, self.dropout_p = config.heads, config.head_dim, dropout_p
        self.scale = self.head_dim**-0.5 if config.family.scaled_attention else 1.0
        bias = config.family.linear_bias
        self.q_proj = nn.Linear(config.d_model, config.attention_dim, bias)
        self.k_proj = nn.Linear(config.d_model, config.attention_dim, bias)
        self.v_proj = nn.Linear(config.d_model, config.attention_dim, bias)
        self.out_proj = nn.Linear(config.attention_dim, config.d_model, bias)
        self.fused = nn.ModuleDict()  # for inference, where the weights do not change and are concatenated once
        self.concatenates = True  # otherwise `project` makes a matmul for each part, and no copy of the weights

    def project(self, x: Tensor, parts: str) -> Tensor:
        """Several projections, such as "kv", in one matmul: [tokens, d_model] -> [tokens, parts * heads * head_dim]."""
        if parts in self.fused:
            return self.fused[parts](x)
        linears = self.projections(parts)
        if not self.concatenates or any(type(linear) is not nn.Linear for linear in linears):  # as under LoRA
            return torch.cat([linear(x) for linear in linears], dim=-1)
        return functional.linear(x, *fused_weights(linears))

    def projections(self, parts: str) -> list[nn.Linear]:
        return [getattr(self, f"{part}_proj") for part in parts]

    @torch.no_grad()
    def mimetic_init(self, *, copying: bool) -> None:
        """First weights with which like attends to like and, if `copying`, passes on what it finds there.

        Nearby positions and shared subwords are then aligned from the start, which is slow to learn from noise.
        """
        variance = _SELF_SCORE / self.q_proj.in_features / (self.head_dim * self.scale)
        queries = torch.empty(self.q_proj.weight.shape).normal_(std=variance**0.5)
        assign(self.q_proj.weight, queries)
        assign(self.k_proj.weight, queries)
        if copying:
            values = nn.init.orthogonal_(torch.empty(self.v_proj.weight.shape))
            assign(self.v_proj.weight, values)
            assign(self.out_proj.weight, values.T)


def fused_parts(block_name: str) -> str:
    """The projections that share an input."""
    return "qkv" if block_name.endswith("self_attn") else "kv"


def fused_weights(linears: list[nn.Linear]) -> tuple[Tensor, Tensor | None]:
    """The weight and bias of one layer whose output is theirs, side by side."""
    weight = torch.cat([linear.weight for linear in linears])
    return weight, None if linears[0].bias is None else torch.cat([linear.bias for linear in linears])


# Given a block and its input [tokens, d_model], returns what `out_proj` takes: [tokens, heads * head_dim].
Attend = Callable[[Attention, Tensor], Tensor]


@dataclass(frozen=True)
class AttentionPlan:
    """Which queries see which keys. Built once per batch and shared by all layers."""

    queries: BucketLayout
    keys: BucketLayout
    masks: list[Tensor | None]  # for each length bucket, as `attend` takes it

    @classmethod
    def build(
        cls, query_lengths: Ints, key_lengths: Ints, device: torch.device, kernels: Kernels, *, causal: bool = False
    ) -> "AttentionPlan":
        buckets = length_buckets(query_lengths, key_lengths, device)
        upload = functools.partial(kernels.upload, device=device)
        queries = BucketLayout(query_lengths, buckets, upload)
        keys = queries if key_lengths is query_lengths else BucketLayout(key_lengths, buckets, upload)
        masks = [None if causal else upload(_padding_mask(key_lengths[bucket])) for bucket in buckets]
        return cls(queries, keys, masks)

    @property
    def longest(self) -> int:
        """The most queries, padding included, in any bucket."""
        return max(length for _, length in self.queries.shapes)

    def with_position_bias(self, bias: Tensor, dtype: torch.dtype) -> "AttentionPlan":
        """Self-attention whose masks include `bias`, [heads, longest, longest], and are already of the scores' type."""
        masks: list[Tensor | None] = []
        for mask, (_, length) in zip(self.masks, self.queries.shapes, strict=True):
            if mask is None:
                mask = _causal_mask(length, bias.dtype, bias.device)
            masks.append((bias[:, None, :length, :length] + mask).to(dtype))
        return replace(self, masks=masks)

    def attend(self, block: Attention, x: Tensor, encoder_out: Tensor | None = None) -> Tensor:
        """An `Attend` function: self-attention, or cross-attention to `encoder_out` [source tokens, d_model]."""
        if encoder_out is None:
            buckets = self.queries.pad(block.project(x, "qkv"), 3, block.heads)
        else:
            queries = self.queries.pad(block.q_proj(x), 1, block.heads)
            keys_values = self.keys.pad(block.project(encoder_out, "kv"), 2, block.heads)
            buckets = [q + kv for q, kv in zip(queries, keys_values, strict=True)]
        dropout_p = block.dropout_p if block.training else 0.0
        outputs = [
            attend(q, k, v, mask, block.scale, dropout_p) for (q, k, v), mask in zip(buckets, self.masks, strict=True)
        ]
        return self.queries.unpad(outputs)


def _padding_mask(lengths: Ints) -> np.ndarray:
    """[1, examples, 1, keys]. An empty example sees its first key, since a softmax over none is NaN."""
    position = np.arange(rounded(lengths.max(), LENGTH_STEP))
    last = np.maximum(with_empty_examples(lengths - 1), 0)
    return np.where(position <= last[None, :, None, None], np.float32(0), np.float32(-np.inf))


def _causal_mask(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.full((size, size), -torch.inf, dtype=dtype, device=device).triu(1)


_cached_causal_mask = functools.cache(_causal_mask)


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float, dropout_p: float = 0.0
) -> Tensor:
    """softmax(scale * queries @ keys.T + mask) @ values, on [*, *, length, head_dim].

    `mask` broadcasts to [*, *, queries, keys], and is -inf where a key is hidden. Without one, attention is causal,
    which hides padding too, since that comes last.
    """
    length = queries.shape[2]
    if queries.is_cpu and length <= MAX_EAGER_QUERIES:
        if mask is None:
            mask = _cached_causal_mask(MAX_EAGER_QUERIES, queries.dtype, queries.device)[:length, :length]
        weigh = _EagerAttentionWeights.apply if torch.is_grad_enabled() else attention_weights
        weights = weigh(queries, keys, mask, scale)
        return dropout(weights, dropout_p, random_bits(weights, dropout_p)) @ values
    if mask is not None:
        mask = mask.to(queries.dtype)
    with _without_cudnn():
        return functional.scaled_dot_product_attention(
            queries, keys, values, mask, dropout_p, is_causal=mask is None, scale=scale
        )


@contextmanager
def _without_cudnn() -> Iterator[None]:
    """On recent GPUs SDPA prefers cuDNN, which takes up to a second to plan for each new shape. Ours keep changing."""
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)


def attention_weights(queries: Tensor, keys: Tensor, mask: Tensor, scale: float) -> Tensor:
    """[..., queries, keys], without autograd."""
    scores = queries @ keys.mT
    torch.add(mask.to(scores.dtype), scores, alpha=scale, out=scores)
    return _upcast_if_short(scores).softmax(-1).to(scores.dtype)


def _upcast_if_short(rows: Tensor) -> Tensor:
    """A CPU takes half-precision rows that do not fill a vector register one element at a time."""
    return rows.float() if rows.shape[-1] < 32 else rows


class _EagerAttentionWeights(torch.autograd.Function):
    """Autograd would scale the gradient of the scores, which is large, and leave that of the keys transposed."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, mask: Tensor, scale: float) -> Tensor:
        weights = attention_weights(queries, keys, mask, scale)
        ctx.save_for_backward(queries, keys, weights)
        ctx.scale, ctx.mask_shape = scale, mask.shape
        return weights

    @staticmethod
    def backward(ctx: Any, grad_weights: Tensor) -> tuple[Tensor, Tensor, Tensor | None, None]:
        queries, keys, weights = ctx.saved_tensors
        grad_weights = _upcast_if_short(grad_weights)
        grad_scores = torch._softmax_backward_data(grad_weights, _upcast_if_short(weights), -1, grad_weights.dtype)
        grad_scores = grad_scores.to(weights.dtype)
        grad_queries, grad_keys = grad_scores @ keys, grad_scores.mT @ queries
        if ctx.scale != 1:
            grad_queries.mul_(ctx.scale)
            grad_keys.mul_(ctx.scale)
        grad_mask = grad_scores.sum_to_size(ctx.mask_shape) if ctx.needs_input_grad[2] else None  # a position bias
        return grad_queries, grad_keys, grad_mask, None
