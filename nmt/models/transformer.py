"""The encoder-decoder transformer, on packed sequences, with the parameter names of transformers' BART.

Layers leave the question of who attends to whom to the `Attend` functions that they are given, so the same code serves
training, where an AttentionPlan answers it, and decoding, where the KV cache does.
"""

from collections.abc import Callable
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
from nmt.models.dropout import dropout, random_bits
from nmt.models.loss import PLAIN, Loss, Objective, cross_entropy, log_probabilities

INIT_GAIN = 0.5  # the std of first weights, times the root of their fan-in; at d_model 768 that is about BART's 0.02
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_new": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "silu": functional.silu,
}


@dataclass(frozen=True)
class DropoutConfig:
    dropout: float = 0.0  # on embeddings, and on each block's output
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0


NO_DROPOUT = DropoutConfig()


class Layer(nn.Module):
    """Self-attention, cross-attention in a decoder (`encoder_attn`), and a feed-forward block."""

    def __init__(self, config: TransformerConfig, dropouts: DropoutConfig, *, is_decoder: bool) -> None:
        super().__init__()
        self.pre_norm, self.ffn_dim, self.dropouts = config.pre_norm, config.ffn_dim, dropouts
        self.activation = ACTIVATIONS[config.activation]
        self.self_attn = Attention(config.d_model, config.heads, dropouts.attention_dropout)
        self.self_attn_layer_norm = nn.LayerNorm(config.d_model)
        if is_decoder:
            self.encoder_attn = Attention(config.d_model, config.heads, dropouts.attention_dropout)
            self.encoder_attn_layer_norm = nn.LayerNorm(config.d_model)
        self.fc1 = nn.Linear(config.d_model, config.ffn_dim)
        self.fc2 = nn.Linear(config.ffn_dim, config.d_model)
        self.final_layer_norm = nn.LayerNorm(config.d_model)

    def forward(self, x: Tensor, self_attn: Attend, cross_attn: Attend | None = None) -> Tensor:
        """[tokens, d_model] -> [tokens, d_model]."""
        dropouts = self.dropouts if self.training else NO_DROPOUT
        dropout_p, activation_p = dropouts.dropout, dropouts.activation_dropout
        x = self._attention_block(x, self_attn, self.self_attn, self.self_attn_layer_norm, dropout_p)
        if cross_attn:
            x = self._attention_block(x, cross_attn, self.encoder_attn, self.encoder_attn_layer_norm, dropout_p)
        bits, activation_bits = random_bits(x, dropout_p), random_bits(x, activation_p, self.ffn_dim)
        return _feed_forward(x, self, dropout_p, bits, activation_p, activation_bits)

    def _attention_block(
        self, x: Tensor, attend: Attend, block: Attention, norm: nn.Module, dropout_p: float
    ) -> Tensor:
        attended = attend(block, _pre_norm(x, norm) if self.pre_norm else x)
        post_norm = None if self.pre_norm else norm
        return _project_and_add(x, attended, block.out_proj, post_norm, dropout_p, random_bits(x, dropout_p))


@compilable
def _pre_norm(x: Tensor, norm: nn.Module) -> Tensor:
    """Casts as the next matmul would, so that the compiler can fuse the cast."""
    return norm(x).to(_matmul_dtype(x))


def _matmul_dtype(x: Tensor) -> torch.dtype:
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype


@compilable
def _project_and_add(
    residual: Tensor, x: Tensor, linear: nn.Module, post_norm: nn.Module | None, dropout_p: float, bits: Tensor | None
) -> Tensor:
    x = residual + dropout(linear(x), dropout_p, bits)
    return post_norm(x) if post_norm else x


@compilable
def _feed_forward(
    x: Tensor, layer: Layer, dropout_p: float, bits: Tensor | None, activation_p: float, activation_bits: Tensor | None
) -> Tensor:
    norm = layer.final_layer_norm
    inner = layer.activation(layer.fc1(norm(x) if layer.pre_norm else x))
    inner = dropout(inner, activation_p, activation_bits)
    return _project_and_add(x, inner, layer.fc2, None if layer.pre_norm else norm, dropout_p, bits)


class Stack(nn.Module):
    """The encoder or the decoder."""

    def __init__(self, config: TransformerConfig, dropouts: DropoutConfig, *, is_decoder: bool) -> None:
        super().__init__()
        depth = config.decoder_layers if is_decoder else config.encoder_layers
        self.embed_scale = config.d_model**0.5 if config.scale_embedding else 1.0
        self.dropout_p = dropouts.dropout
        self.recompute = False  # activation checkpointing: keep only each layer's input for the backward pass
        self.embed_positions = _embedding(config.positions + POSITION_OFFSET, config.d_model)
        self.layernorm_embedding = nn.LayerNorm(config.d_model)
        self.layers = nn.ModuleList(Layer(config, dropouts, is_decoder=is_decoder) for _ in range(depth))
        self.layer_norm = nn.LayerNorm(config.d_model) if config.pre_norm else nn.Identity()

    def forward(
        self, embedded: Tensor, positions: Tensor, self_attn: Attend, cross_attn: Attend | None = None
    ) -> Tensor:
        """Token embeddings [tokens, d_model] at positions [tokens] or [1] -> hidden states [tokens, d_model]."""
        dropout_p = self.dropout_p if self.training else 0.0
        x = torch.add(self.embed_positions(positions + POSITION_OFFSET), embedded, alpha=self.embed_scale)
        x = dropout(self.layernorm_embedding(x), dropout_p, random_bits(x, dropout_p))
        for layer in self.layers:
            if self.recompute and self.training:
                x = checkpoint(layer, x, self_attn, cross_attn, use_reentrant=False)
            else:
                x = layer(x, self_attn, cross_attn)
        return self.layer_norm(x)


def _embedding(rows: int, width: int) -> nn.Embedding:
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
    def backward(ctx: Any, grad_rows: Tensor, grad_table: Tensor) -> tuple[Tensor, None]:
        return grad_table.index_add_(0, ctx.ids, grad_rows), None


class Transformer(nn.Module):
    final_logits_bias: Tensor

    def __init__(self, config: TransformerConfig, dropouts: DropoutConfig = NO_DROPOUT) -> None:
        super().__init__()
        self.config = config
        self.shared = _embedding(config.vocab_size, config.d_model)
        self.encoder = Stack(config, dropouts, is_decoder=False)
        self.decoder = Stack(config, dropouts, is_decoder=True)
        self.register_buffer("final_logits_bias", torch.zeros(1, config.vocab_size))
        self.output: nn.Module | None = None  # for inference: a faster form of the output layer

    @property
    def device(self) -> torch.device:
        return self.shared.weight.device

    def forward(self, batch: Batch, objective: Objective = PLAIN, expected_grad: Tensor | float = 1.0) -> Loss:
        """The batch's summed loss; see `cross_entropy` for `expected_grad`. R-Drop needs a batch built `twice`."""
        embedded, table = _TiedLookup.apply(self.shared.weight, torch.cat([batch.source.ids, batch.target.ids]))
        hidden, labels = self.hidden_states(batch, *embedded.tensor_split([len(batch.source.ids)])), batch.labels
        if batch.r_drop_order is not None:
            hidden, labels = hidden.index_select(0, batch.r_drop_order), labels[batch.r_drop_order]
        return cross_entropy(hidden, table, self.final_logits_bias, labels, objective, expected_grad)

    def log_probabilities(self, batch: Batch) -> Tensor:
        """[target tokens]: that of each label, and 0 for filler."""
        return log_probabilities(self.hidden_states(batch), self.logits, self.config.vocab_size, batch.labels)

    def encode(self, source: PackedSequence, embedded: Tensor | None = None) -> Tensor:
        """[source tokens, d_model]. The token embeddings may be given."""
        embedded = self.shared(source.ids) if embedded is None else embedded
        return self.encoder(embedded, source.positions, source.self_attn.attend)

    def decode(self, ids: Tensor, positions: Tensor, self_attn: Attend, cross_attn: Attend) -> Tensor:
        """Ids [tokens] -> hidden states [tokens, d_model]."""
        return self.decoder(self.shared(ids), positions, self_attn, cross_attn)

    def hidden_states(self, batch: Batch, source: Tensor | None = None, target: Tensor | None = None) -> Tensor:
        """The decoder's output, [target tokens, d_model]. The two sides' token embeddings may be given."""
        cross_attn = partial(batch.cross_attn.attend, encoder_out=self.encode(batch.source, source))
        target = self.shared(batch.target.ids) if target is None else target
        return self.decoder(target, batch.target.positions, batch.target.self_attn.attend, cross_attn)

    def logits(self, hidden: Tensor) -> Tensor:
        """[tokens, d_model] -> [tokens, vocab_size]."""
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
