"""Attention on packed sequences as they are, by FlashAttention's variable-length kernel."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from nmt.models.attention import Attention
from nmt.models.kernels import Kernels
from nmt.ragged import Ints


@dataclass(frozen=True)
class VarlenPlan:
    """An AttentionPlan's twin. It takes no bias, no dropout, and no filler tokens, whose gradients would be NaN."""

    query_offsets: Tensor  # [examples + 1], int32: lengths [2, 3] give [0, 2, 5]
    key_offsets: Tensor
    longest_query: int
    longest_key: int
    causal: bool

    @classmethod
    def build(
        cls, query_lengths: Ints, key_lengths: Ints, device: torch.device, kernels: Kernels, *, causal: bool = False
    ) -> "VarlenPlan":
        def offsets(lengths: Ints) -> Tensor:
            return kernels.upload(np.append(0, lengths.cumsum()).astype(np.int32), device)

        queries = offsets(query_lengths)
        keys = queries if key_lengths is query_lengths else offsets(key_lengths)
        return cls(queries, keys, int(query_lengths.max()), int(key_lengths.max()), causal)

    def attend(self, block: Attention, x: Tensor, encoder_out: Tensor | None = None) -> Tensor:
        """An `Attend` function: self-attention, or cross-attention to `encoder_out` [source tokens, d_model]."""
        heads = block.heads, block.head_dim
        if encoder_out is None:
            queries, keys, values = block.project(x, "qkv").unflatten(1, (3, *heads)).unbind(1)
        else:
            queries = block.q_proj(x).unflatten(1, heads)
            keys, values = block.project(encoder_out, "kv").unflatten(1, (2, *heads)).unbind(1)
        sequences = self.query_offsets, self.key_offsets, self.longest_query, self.longest_key
        return flash_attention(queries, keys, values, sequences, causal=self.causal, scale=block.scale).flatten(1)


def flash_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    sequences: tuple[Tensor, Tensor, int, int],
    *,
    causal: bool,
    scale: float,
) -> Tensor:
    """On [tokens, heads, head_dim]. This is the operator under torch's `varlen_attn`, which adds three launches."""
    dropout_p, debug_mask = 0.0, False
    attend = torch.ops.aten._flash_attention_forward.default
    return attend(queries, keys, values, *sequences, dropout_p, causal, debug_mask, scale=scale)[0]
