"""BART and mBART on flat token streams, with the parameter names of transformers.

Layers leave the question of who attends to whom to a function that they are given, so the same code serves training,
where an AttentionPlan answers it, and decoding, where a cache does.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from nmt.model.attention import Attend, Attention
from nmt.model.batch import Batch, Stream
from nmt.model.dropout import add_dropout, dropout
from nmt.model.loss import cross_entropy, log_probabilities
from nmt.model.shape import POSITION_OFFSET, Shape

INIT_GAIN = 0.5  # over the root of the inputs; at width 768 that is about BART's 0.02
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_new": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "silu": functional.silu,
}


@dataclass(frozen=True)
class Dropouts:
    dropout: float = 0.0
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0


NO_DROPOUT = Dropouts()


class Layer(nn.Module):
    def __init__(self, shape: Shape, rates: Dropouts, *, decoder: bool) -> None:
        super().__init__()
        width, attention = shape.d_model, partial(Attention, shape.d_model, shape.heads, rates.attention_dropout)
        self.pre_norm, self.activation, self.rates = shape.pre_norm, ACTIVATIONS[shape.activation], rates
        self.self_attn, self.self_attn_layer_norm = attention(), nn.LayerNorm(width)
        if decoder:
            self.encoder_attn, self.encoder_attn_layer_norm = attention(), nn.LayerNorm(width)
        self.fc1, self.fc2 = nn.Linear(width, shape.ffn_dim), nn.Linear(shape.ffn_dim, width)
        self.final_layer_norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, to_self: Attend, to_source: Attend | None = None) -> Tensor:
        x = self._residual(x, self.self_attn_layer_norm, lambda x: self.self_attn(x, to_self))
        if to_source:
            x = self._residual(x, self.encoder_attn_layer_norm, lambda x: self.encoder_attn(x, to_source))
        return self._residual(x, self.final_layer_norm, self._feed_forward)

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.fc2(dropout(self.activation(self.fc1(x)), self.rates.activation_dropout * self.training))

    def _residual(self, x: Tensor, norm: nn.LayerNorm, block: Callable[[Tensor], Tensor]) -> Tensor:
        rate = self.rates.dropout * self.training
        return add_dropout(x, block(norm(x)), rate) if self.pre_norm else norm(add_dropout(x, block(x), rate))


class Stack(nn.Module):
    """The encoder or the decoder."""

    def __init__(self, shape: Shape, rates: Dropouts, *, decoder: bool) -> None:
        super().__init__()
        depth = shape.decoder_layers if decoder else shape.encoder_layers
        self.embedding_scale = shape.d_model**0.5 if shape.scale_embedding else 1.0
        self.rates, self.recompute = rates, False  # `recompute` is activation checkpointing
        self.embed_positions = _table(shape.positions + POSITION_OFFSET, shape.d_model)
        self.layernorm_embedding = nn.LayerNorm(shape.d_model)
        self.layers = nn.ModuleList(Layer(shape, rates, decoder=decoder) for _ in range(depth))
        self.layer_norm = nn.LayerNorm(shape.d_model) if shape.pre_norm else nn.Identity()

    def forward(self, embedded: Tensor, positions: Tensor, attends: Sequence[Attend]) -> Tensor:
        x = torch.add(self.embed_positions(positions + POSITION_OFFSET), embedded, alpha=self.embedding_scale)
        x = dropout(self.layernorm_embedding(x), self.rates.dropout * self.training)
        for layer in self.layers:
            recompute = self.recompute and self.training
            x = checkpoint(layer, x, *attends, use_reentrant=False) if recompute else layer(x, *attends)
        return self.layer_norm(x)


def _table(rows: int, width: int) -> nn.Embedding:
    """Left uninitialized: drawing values on the meta device would import the compiler, which takes seconds."""
    return nn.Embedding.from_pretrained(torch.empty(rows, width), freeze=False)


class Transformer(nn.Module):
    final_logits_bias: Tensor

    def __init__(self, shape: Shape, rates: Dropouts = NO_DROPOUT) -> None:
        super().__init__()
        self.shape, self.rates = shape, rates
        self.shared = _table(shape.vocab_size, shape.d_model)
        self.encoder = Stack(shape, rates, decoder=False)
        self.decoder = Stack(shape, rates, decoder=True)
        self.register_buffer("final_logits_bias", torch.zeros(1, shape.vocab_size))
        self.output: nn.Module | None = None  # for decoding: a faster form of the output layer

    @property
    def device(self) -> torch.device:
        return self.shared.weight.device

    def forward(self, batch: Batch, smoothing: float = 0.0, weight: Tensor | float = 1.0) -> Tensor:
        """The batch's summed loss; see `cross_entropy` for `weight`."""
        table, bias = self.shared.weight, self.final_logits_bias
        return cross_entropy(self.hidden_states(batch), table, bias, batch.labels, smoothing, weight)

    def log_probabilities(self, batch: Batch) -> Tensor:
        return log_probabilities(self.hidden_states(batch), self.shared.weight, self.final_logits_bias, batch.labels)

    def encode(self, source: Stream) -> Tensor:
        return self.encoder(self._embed(source.ids), source.positions, [partial(source.plan.attend, None)])

    def decode(self, ids: Tensor, positions: Tensor, to_self: Attend, to_source: Attend) -> Tensor:
        return self.decoder(self._embed(ids), positions, [to_self, to_source])

    def _embed(self, ids: Tensor) -> Tensor:
        # Sparse gradients are added into the output layer's dense one, which saves filling two more tables with zeros.
        return functional.embedding(ids, self.shared.weight, sparse=ids.is_cpu)

    def hidden_states(self, batch: Batch) -> Tensor:
        """The decoder's output for each token of the target stream."""
        target, to_source = batch.target, partial(batch.cross.attend, self.encode(batch.source))
        return self.decode(target.ids, target.positions, partial(target.plan.attend, None), to_source)

    def logits(self, hidden: Tensor) -> Tensor:
        return self.output(hidden) if self.output else torch.addmm(self.final_logits_bias, hidden, self.shared.weight.T)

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
