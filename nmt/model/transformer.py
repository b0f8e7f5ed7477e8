"""BART and mBART on flat token streams, with the parameter names of transformers.

Layers leave the question of who attends to whom to a function that they are given, so the same code serves training,
where an AttentionPlan answers it, and decoding, where a cache does.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from nmt.model.attention import AttentionPlan
from nmt.model.batch import Batch, Stream
from nmt.model.loss import cross_entropy
from nmt.model.shape import POSITION_OFFSET, Shape

INIT_GAIN = 0.5  # over the root of the inputs; at width 768 that is about BART's 0.02


class Dropout(nn.Module):
    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.rate and x.is_cpu):
            return functional.dropout(x, self.rate, self.training)
        # torch's CPU dropout draws a number per element, slowly. One 64-bit draw serves four elements here.
        bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw((x.numel() + 3) // 4)
        draws = torch.from_numpy(bits.view(np.int16))[: x.numel()].view(x.shape)
        keep = draws.float().ge_(self.rate * 2**16 - 2**15).mul_(1 / (1 - self.rate))
        return x * keep


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (nn.Linear(width, width) for _ in range(4))

    def forward(self, x: Tensor, attend: "Attend") -> Tensor:
        return self.out_proj(attend(self, x))


# Given an attention block's projections and its input, returns each token's mixture of values.
Attend = Callable[[Attention, Tensor], Tensor]


def planned(plan: AttentionPlan, memory: Tensor | None, block: Attention, x: Tensor) -> Tensor:
    """Attends to `memory`, or else to `x` itself, as the plan says."""
    context = x if memory is None else memory
    return plan.attend(block.q_proj(x), block.k_proj(context), block.v_proj(context))


class Layer(nn.Module):
    def __init__(self, shape: Shape, dropout: float, *, decoder: bool) -> None:
        super().__init__()
        width = shape.d_model
        self.pre_norm = shape.pre_norm
        self.dropout = Dropout(dropout)
        self.self_attn, self.self_attn_layer_norm = Attention(width), nn.LayerNorm(width)
        if decoder:
            self.encoder_attn, self.encoder_attn_layer_norm = Attention(width), nn.LayerNorm(width)
        self.fc1, self.fc2 = nn.Linear(width, shape.ffn_dim), nn.Linear(shape.ffn_dim, width)
        self.final_layer_norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, to_self: Attend, to_source: Attend | None = None) -> Tensor:
        x = self._residual(x, self.self_attn_layer_norm, lambda x: self.self_attn(x, to_self))
        if to_source:
            x = self._residual(x, self.encoder_attn_layer_norm, lambda x: self.encoder_attn(x, to_source))
        return self._residual(x, self.final_layer_norm, lambda x: self.fc2(functional.gelu(self.fc1(x))))

    def _residual(self, x: Tensor, norm: nn.LayerNorm, block: Callable[[Tensor], Tensor]) -> Tensor:
        return x + self.dropout(block(norm(x))) if self.pre_norm else norm(x + self.dropout(block(x)))


class Stack(nn.Module):
    """The encoder or the decoder."""

    def __init__(self, shape: Shape, dropout: float, *, decoder: bool) -> None:
        super().__init__()
        depth = shape.decoder_layers if decoder else shape.encoder_layers
        self.embedding_scale = shape.d_model**0.5 if shape.scale_embedding else 1.0
        self.recompute = False  # activation checkpointing
        self.embed_positions = nn.Embedding(shape.positions + POSITION_OFFSET, shape.d_model)
        self.layernorm_embedding = nn.LayerNorm(shape.d_model)
        self.dropout = Dropout(dropout)
        self.layers = nn.ModuleList(Layer(shape, dropout, decoder=decoder) for _ in range(depth))
        self.layer_norm = nn.LayerNorm(shape.d_model) if shape.pre_norm else nn.Identity()

    def forward(self, embedded: Tensor, positions: Tensor, attends: Sequence[Attend]) -> Tensor:
        x = torch.add(self.embed_positions(positions + POSITION_OFFSET), embedded, alpha=self.embedding_scale)
        x = self.dropout(self.layernorm_embedding(x))
        for layer in self.layers:
            recompute = self.recompute and self.training
            x = checkpoint(layer, x, *attends, use_reentrant=False) if recompute else layer(x, *attends)
        return self.layer_norm(x)


class Transformer(nn.Module):
    final_logits_bias: Tensor

    def __init__(self, shape: Shape, dropout: float = 0.0) -> None:
        super().__init__()
        self.shape = shape
        self.dropout_rate = dropout
        self.shared = nn.Embedding(shape.vocab_size, shape.d_model)
        self.encoder = Stack(shape, dropout, decoder=False)
        self.decoder = Stack(shape, dropout, decoder=True)
        self.register_buffer("final_logits_bias", torch.zeros(1, shape.vocab_size))

    @property
    def device(self) -> torch.device:
        return self.shared.weight.device

    def forward(self, batch: Batch, smoothing: float = 0.0, weight: Tensor | float = 1.0) -> Tensor:
        """The batch's summed loss; see `cross_entropy` for `weight`."""
        table, bias = self.shared.weight, self.final_logits_bias
        return cross_entropy(self.hidden_states(batch), table, bias, batch.labels, smoothing, weight)

    def encode(self, source: Stream) -> Tensor:
        return self.encoder(self.shared(source.ids), source.positions, [partial(planned, source.plan, None)])

    def decode(self, ids: Tensor, positions: Tensor, to_self: Attend, to_source: Attend) -> Tensor:
        return self.decoder(self.shared(ids), positions, [to_self, to_source])

    def hidden_states(self, batch: Batch) -> Tensor:
        """The decoder's output for each target token."""
        target, to_source = batch.target, partial(planned, batch.cross, self.encode(batch.source))
        return self.decode(target.ids, target.positions, partial(planned, target.plan, None), to_source)

    def logits(self, hidden: Tensor) -> Tensor:
        return torch.addmm(self.final_logits_bias, hidden, self.shared.weight.T)

    def initialize(self) -> "Transformer":
        """Draws fresh weights. Positions start as sinusoids, which saves a short run from having to learn order."""
        nn.init.normal_(self.shared.weight, std=INIT_GAIN * self.shape.d_model**-0.5)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=INIT_GAIN * module.in_features**-0.5)
                nn.init.zeros_(module.bias)
        for table in (self.encoder.embed_positions.weight, self.decoder.embed_positions.weight):
            rows, width = table.shape
            column = torch.arange(width)
            angles = torch.arange(rows)[:, None] * 10_000 ** (-(column // 2) * 2 / width) + column % 2 * torch.pi / 2
            table.data.copy_(INIT_GAIN * (2 / width) ** 0.5 * angles.sin())
        return self
