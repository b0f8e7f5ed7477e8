"""BART and mBART on flat token streams, with the parameter names of transformers.

Layers leave the question of who attends to whom to a function that they are given, so the same code serves training,
where an AttentionPlan answers it, and decoding, where a cache does.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from nmt.models.attention import Attend, Attention
from nmt.models.batch import Batch, PackedSequence
from nmt.models.compilation import compilable
from nmt.models.config import POSITION_OFFSET, TransformerConfig
from nmt.models.dropout import draw, dropout
from nmt.models.loss import PLAIN, Loss, Objective, cross_entropy, log_probabilities

INIT_GAIN = 0.5  # over the root of the inputs; at width 768 that is about BART's 0.02
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_new": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "silu": functional.silu,
}


@dataclass(frozen=True)
class DropoutConfig:
    dropout: float = 0.0
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0


NO_DROPOUT = DropoutConfig()


class Layer(nn.Module):
    def __init__(self, shape: TransformerConfig, rates: DropoutConfig, *, decoder: bool) -> None:
        super().__init__()
        width, attention = shape.d_model, partial(Attention, shape.d_model, shape.heads, rates.attention_dropout)
        self.pre_norm, self.activation, self.rates = shape.pre_norm, ACTIVATIONS[shape.activation], rates
        self.ffn_dim = shape.ffn_dim
        self.self_attn, self.self_attn_layer_norm = attention(), nn.LayerNorm(width)
        if decoder:
            self.encoder_attn, self.encoder_attn_layer_norm = attention(), nn.LayerNorm(width)
        self.fc1, self.fc2 = nn.Linear(width, shape.ffn_dim), nn.Linear(shape.ffn_dim, width)
        self.final_layer_norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, to_self: Attend, to_source: Attend | None = None) -> Tensor:
        rate, inner_rate = self.rates.dropout * self.training, self.rates.activation_dropout * self.training
        blocks = [(self.self_attn, self.self_attn_layer_norm, to_self)]
        blocks += [(self.encoder_attn, self.encoder_attn_layer_norm, to_source)] if to_source else []
        for block, norm, attend in blocks:
            mixed = attend(block, _normalized(x, norm) if self.pre_norm else x)
            x = _residual(x, mixed, block.out_proj, None if self.pre_norm else norm, rate, draw(x, rate))
        return _feed_forward(x, self, rate, draw(x, rate), inner_rate, draw(x, inner_rate, self.ffn_dim))


@compilable
def _normalized(x: Tensor, norm: nn.LayerNorm) -> Tensor:
    device = x.device.type
    return norm(x).to(torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype)


@compilable
def _residual(
    x: Tensor, inner: Tensor, out: nn.Module, norm: nn.Module | None, rate: float, draws: Tensor | None
) -> Tensor:
    x = x + dropout(out(inner), rate, draws)
    return norm(x) if norm else x


@compilable
def _feed_forward(
    x: Tensor, layer: Layer, rate: float, draws: Tensor | None, inner_rate: float, inner_draws: Tensor | None
) -> Tensor:
    norm = layer.final_layer_norm
    inner = dropout(layer.activation(layer.fc1(norm(x) if layer.pre_norm else x)), inner_rate, inner_draws)
    return _residual(x, inner, layer.fc2, None if layer.pre_norm else norm, rate, draws)


class Stack(nn.Module):
    """The encoder or the decoder."""

    def __init__(self, shape: TransformerConfig, rates: DropoutConfig, *, decoder: bool) -> None:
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
        rate = self.rates.dropout * self.training
        x = dropout(self.layernorm_embedding(x), rate, draw(x, rate))
        for layer in self.layers:
            recompute = self.recompute and self.training
            x = checkpoint(layer, x, *attends, use_reentrant=False) if recompute else layer(x, *attends)
        return self.layer_norm(x)


def _table(rows: int, width: int) -> nn.Embedding:
    """Left uninitialized: drawing values on the meta device would import the compiler, which takes seconds."""
    return nn.Embedding.from_pretrained(torch.empty(rows, width), freeze=False)


class _TiedLookup(torch.autograd.Function):
    """Looks up rows, and hands the table on to the output layer, to whose gradient those of the rows are added.

    Left to itself, autograd would fill and copy whole tables for that.
    """

    @staticmethod
    def forward(ctx: Any, table: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
        ctx.ids = ids
        return table.index_select(0, ids), table.view_as(table)

    @staticmethod
    def backward(ctx: Any, rows: Tensor, table: Tensor) -> tuple[Tensor, None]:
        return table.index_add_(0, ctx.ids, rows), None


class Transformer(nn.Module):
    final_logits_bias: Tensor

    def __init__(self, shape: TransformerConfig, rates: DropoutConfig = NO_DROPOUT) -> None:
        super().__init__()
        self.config = shape
        self.shared = _table(shape.vocab_size, shape.d_model)
        self.encoder = Stack(shape, rates, decoder=False)
        self.decoder = Stack(shape, rates, decoder=True)
        self.register_buffer("final_logits_bias", torch.zeros(1, shape.vocab_size))
        self.output: nn.Module | None = None  # for decoding: a faster form of the output layer

    @property
    def device(self) -> torch.device:
        return self.shared.weight.device

    def forward(self, batch: Batch, objective: Objective = PLAIN, expected_grad: Tensor | float = 1.0) -> Loss:
        """The batch's summed loss; see `cross_entropy` for `expected_grad`. R-Drop needs a batch built `twice`."""
        embedded, table = _TiedLookup.apply(self.shared.weight, torch.cat([batch.source.ids, batch.target.ids]))
        hidden, labels = self.hidden_states(batch, *embedded.tensor_split([len(batch.source.ids)])), batch.labels
        if batch.paired is not None:
            hidden, labels = hidden.index_select(0, batch.paired), labels[batch.paired]
        return cross_entropy(hidden, table, self.final_logits_bias, labels, objective, expected_grad)

    def log_probabilities(self, batch: Batch) -> Tensor:
        return log_probabilities(self.hidden_states(batch), self.logits, self.config.vocab_size, batch.labels)

    def encode(self, source: PackedSequence, embedded: Tensor | None = None) -> Tensor:
        embedded = self.shared(source.ids) if embedded is None else embedded
        return self.encoder(embedded, source.positions, [partial(source.plan.attend, None)])

    def decode(self, ids: Tensor, positions: Tensor, to_self: Attend, to_source: Attend) -> Tensor:
        return self.decoder(self.shared(ids), positions, [to_self, to_source])

    def hidden_states(self, batch: Batch, source: Tensor | None = None, target: Tensor | None = None) -> Tensor:
        """The decoder's output for each token of the target stream. The sides' embeddings may be given."""
        attends = [
            partial(batch.target.plan.attend, None),
            partial(batch.cross.attend, self.encode(batch.source, source)),
        ]
        return self.decoder(
            self.shared(batch.target.ids) if target is None else target, batch.target.positions, attends
        )

    def logits(self, hidden: Tensor) -> Tensor:
        return self.output(hidden) if self.output else torch.addmm(self.final_logits_bias, hidden, self.shared.weight.T)

    def initialize(self) -> "Transformer":
        """Draws fresh weights. Positions start as sinusoids, which saves a short run from having to learn order."""
        nn.init.normal_(self.shared.weight, std=INIT_GAIN * self.config.d_model**-0.5)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=INIT_GAIN * module.in_features**-0.5)
                nn.init.zeros_(module.bias)
        for name, block in self.named_modules():
            if isinstance(block, Attention):
                block.mimetic_init(copying=name.endswith("encoder_attn"))
        for table in (self.encoder.embed_positions.weight, self.decoder.embed_positions.weight):
            rows, width = table.shape
            column = torch.arange(width)
            angles = torch.arange(rows)[:, None] * 10_000 ** (-(column // 2) * 2 / width) + column % 2 * torch.pi / 2
            table.data.copy_(INIT_GAIN * (2 / width) ** 0.5 * angles.sin())
        return self
