"""The encoder-decoder transformer, on packed sequences, with the parameter names of transformers' BART.

It serves every family: `config.family` says which parts a model has.

Layers leave the question of who attends to whom to the `Attend` functions that they are given, so the same code serves
training, where an AttentionPlan answers it, and decoding, where the KV cache does.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from nmt.models.attention import Attend, Attention, AttentionPlan
from nmt.models.batch import Batch, PackedSequence
from nmt.models.casts import Casts, cast_once, cast_weights
from nmt.models.compilation import compilable
from nmt.models.config import TransformerConfig
from nmt.models.dropout import dropout, random_bits
from nmt.models.kernels import PLAIN_KERNELS, Kernels
from nmt.models.loss import (
    PLAIN,
    Loss,
    Objective,
    OutputLayer,
    SoftTargets,
    cast_table,
    cross_entropy,
    log_probabilities,
)
from nmt.models.norms import LayerNorm, RMSNorm
from nmt.models.positions import LearnedPositions, RelativePositionBias, SinusoidalPositions
from nmt.models.shards import assign
from nmt.runtime.devices import free_memory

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


def _norm(config: TransformerConfig) -> nn.Module:
    return (RMSNorm if config.family.rms_norm else LayerNorm)(config.d_model, config.norm_eps)


class Layer(nn.Module):
    """Self-attention, cross-attention in a decoder (`encoder_attn`), and a feed-forward block."""

    def __init__(self, config: TransformerConfig, dropouts: DropoutConfig, *, is_decoder: bool) -> None:
        super().__init__()
        self.pre_norm, self.ffn_dim, self.dropouts = config.pre_norm, config.ffn_dim, dropouts
        self.activation = ACTIVATIONS[config.activation]
        self.self_attn = Attention(config, dropouts.attention_dropout)
        self.self_attn_layer_norm = _norm(config)
        if is_decoder:
            self.encoder_attn = Attention(config, dropouts.attention_dropout)
            self.encoder_attn_layer_norm = _norm(config)
        self.gated_ffn, bias = config.gated_ffn, config.family.linear_bias
        if self.gated_ffn:
            self.fc_gate = nn.Linear(config.d_model, config.ffn_dim, bias)
            self.fc_up = nn.Linear(config.d_model, config.ffn_dim, bias)
        else:
            self.fc1 = nn.Linear(config.d_model, config.ffn_dim, bias)
        self.fc2 = nn.Linear(config.ffn_dim, config.d_model, bias)
        self.final_layer_norm = _norm(config)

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
    """Casts as the next matmul would, so that several matmuls share the cast and the compiler can fuse it."""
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
    inner = _pre_norm(x, norm) if layer.pre_norm else x
    if layer.gated_ffn:
        inner = layer.activation(layer.fc_gate(inner)) * layer.fc_up(inner)
    else:
        inner = layer.activation(layer.fc1(inner))
    inner = dropout(inner, activation_p, activation_bits)
    return _project_and_add(x, inner, layer.fc2, None if layer.pre_norm else norm, dropout_p, bits)


class Stack(nn.Module):
    """The encoder or the decoder. A part that the family lacks is None."""

    def __init__(self, config: TransformerConfig, dropouts: DropoutConfig, *, is_decoder: bool) -> None:
        super().__init__()
        family, depth = config.family, config.decoder_layers if is_decoder else config.encoder_layers
        self.embed_scale = config.d_model**0.5 if config.scale_embedding else 1.0
        self.output_scale = config.d_model**-0.5 if config.scale_output and is_decoder else 1.0
        self.dropout_p, self.final_dropout = dropouts.dropout, family.final_dropout
        self.recompute = False  # activation checkpointing: keep only each layer's input for the backward pass
        self.kept_casts: Casts | None = None

        self.embed_tokens: nn.Embedding | None = None
        self.embed_positions: LearnedPositions | SinusoidalPositions | None = None
        self.position_bias: RelativePositionBias | None = None
        if config.source_vocab_size and not is_decoder:
            self.embed_tokens = _embedding(config.source_vocab_size, config.d_model)
        if family.relative_positions:
            self.position_bias = RelativePositionBias(config, bidirectional=not is_decoder)
        else:
            self.embed_positions = LearnedPositions(config) if family.learned_positions else SinusoidalPositions(config)
        self.layernorm_embedding = _norm(config) if family.embedding_norm else None
        self.layers = nn.ModuleList(Layer(config, dropouts, is_decoder=is_decoder) for _ in range(depth))
        self.layer_norm = _norm(config) if config.pre_norm else None

    def self_attention(self, sequence: PackedSequence) -> Attend:
        """For whole sequences. A position bias is computed here, once for all layers."""
        plan = sequence.self_attn
        if self.position_bias:
            assert isinstance(plan, AttentionPlan)
            bias = self.position_bias.matrix(plan.longest)
            plan = plan.with_position_bias(bias, _matmul_dtype(bias))
        return plan.attend

    def forward(
        self,
        embedded: Tensor,
        positions: Tensor,
        self_attn: Attend,
        cross_attn: Attend | None = None,
        kernels: Kernels = PLAIN_KERNELS,
    ) -> Tensor:
        """Token embeddings [tokens, d_model] at positions [tokens] or [1] -> hidden states [tokens, d_model]."""
        dropout_p = self.dropout_p if self.training else 0.0
        x = embedded
        if self.embed_positions:
            x = torch.add(self.embed_positions(positions), x, alpha=self.embed_scale)
        if self.layernorm_embedding:
            x = self.layernorm_embedding(x)
        x = dropout(x, dropout_p, random_bits(x, dropout_p))
        for layer in self.layers:
            call = partial(_with_cast_weights, layer, self.kept_casts) if kernels.layer_casts else layer
            if self.recompute and torch.is_grad_enabled():
                x = checkpoint(call, x, self_attn, cross_attn, use_reentrant=False)
            else:
                x = call(x, self_attn, cross_attn)
        if self.layer_norm:
            x = self.layer_norm(x)
        if self.final_dropout:
            x = dropout(x, dropout_p, random_bits(x, dropout_p))
        return x if self.output_scale == 1 else x * self.output_scale


def _with_cast_weights(
    layer: nn.Module, kept: Casts | None, x: Tensor, self_attn: Attend, cross_attn: Attend | None
) -> Tensor:
    with cast_weights(layer, _matmul_dtype(x), kept):
        return layer(x, self_attn, cross_attn)


def _embedding(rows: int, width: int) -> nn.Embedding:
    """Left uninitialized: drawing values on the meta device would import the compiler, which takes seconds."""
    return nn.Embedding.from_pretrained(torch.empty(rows, width), freeze=False)


class _TiedLookup(torch.autograd.Function):
    """Looks up rows, and hands the table on to the output layer, to whose gradient those of the rows are added.

    Left to itself, autograd would fill and copy whole tables for that.
    """

    @staticmethod
    def forward(ctx: Any, table: Tensor, ids: Tensor, config: TransformerConfig) -> tuple[Tensor, Tensor]:
        ctx.ids, ctx.config = ids, config
        return table.index_select(0, ids), table.view_as(table)

    @staticmethod
    def backward(ctx: Any, grad_rows: Tensor, grad_table: Tensor) -> tuple[Tensor, None, None]:
        pad_id = ctx.config.pad_id
        if pad_id is not None:
            grad_rows = grad_rows.masked_fill((ctx.ids == pad_id)[:, None], 0)
            if ctx.config.family.frozen_pad_row:
                grad_table[pad_id].zero_()
        return grad_table.index_add_(0, ctx.ids, grad_rows), None, None


class Transformer(nn.Module):
    final_logits_bias: Tensor

    def __init__(self, config: TransformerConfig, dropouts: DropoutConfig = NO_DROPOUT) -> None:
        super().__init__()
        self.config = config
        self.shared = _embedding(config.vocab_size, config.d_model)
        self.encoder = Stack(config, dropouts, is_decoder=False)
        self.decoder = Stack(config, dropouts, is_decoder=True)
        # It is a table, not an nn.Linear, so that Muon and LoRA treat it as they do the embeddings.
        self.lm_head = None if config.tied_output else _embedding(config.vocab_size, config.d_model)
        self.register_buffer("final_logits_bias", torch.zeros(1, config.vocab_size))
        self.output: nn.Module | None = None  # for inference: a faster form of the output layer

    @property
    def device(self) -> torch.device:
        return self.final_logits_bias.device

    @property
    def output_matrix(self) -> Tensor:
        """[vocab_size, d_model]: `shared.weight`, unless the model has one of its own."""
        return (self.lm_head or self.shared).weight

    @property
    def output_bias(self) -> Tensor | None:
        """[vocab_size], if the family has one."""
        return self.final_logits_bias[0] if self.config.family.output_bias else None

    @property
    def layers(self) -> list[nn.Module]:
        return [*self.encoder.layers, *self.decoder.layers]

    def free_memory(self) -> int:
        """Bytes that a search may still take on the model's device."""
        return free_memory(self.device)

    @contextmanager
    def keeping_casts(self) -> Iterator[None]:
        """For the passes of one update, in which the weights do not change: each is cast only by the first."""
        self.encoder.kept_casts, self.decoder.kept_casts = {}, {}
        try:
            yield
        finally:
            self.encoder.kept_casts = self.decoder.kept_casts = None

    def token_tables(self) -> dict[str, nn.Embedding]:
        """Each table with a row for each token, once, by its name: the embeddings and the output matrix."""
        tables = {"shared": self.shared, "encoder.embed_tokens": self.encoder.embed_tokens, "lm_head": self.lm_head}
        return {name: table for name, table in tables.items() if table}

    def lora_targets(self) -> list[str]:
        """The last names of the linear layers, which are those of attention and feed-forward blocks."""
        return sorted({name.rpartition(".")[2] for name, part in self.named_modules() if isinstance(part, nn.Linear)})

    def forward(
        self,
        batch: Batch,
        objective: Objective = PLAIN,
        expected_grad: Tensor | float = 1.0,
        teacher: SoftTargets | None = None,
    ) -> Loss:
        """The batch's summed loss; see `cross_entropy` for `expected_grad`. R-Drop needs a batch built `twice`."""
        source, target, output_matrix = self._embed_for_training(batch.source.ids, batch.target.ids)
        hidden, labels = self.hidden_states(batch, source, target), batch.labels
        if batch.r_drop_order is not None:
            hidden, labels = hidden.index_select(0, batch.r_drop_order), labels[batch.r_drop_order]
        aligned = batch.target.kernels.aligned_loss
        cast = partial(cast_table, output_matrix, _matmul_dtype(hidden), aligned=aligned)
        [table] = cast_once(self.decoder.kept_casts, self.shared, lambda: [cast()])
        output = OutputLayer(output_matrix, self.output_bias, table, aligned)
        return cross_entropy(hidden, output, labels, objective, expected_grad, teacher)

    def _embed_for_training(self, source_ids: Tensor, target_ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Both sides' token embeddings and the output matrix. Each table is looked up once, to get one gradient."""
        source_table = self.encoder.embed_tokens
        ids = target_ids if source_table else torch.cat([source_ids, target_ids])
        if self.lm_head:
            embedded, output_matrix = self.shared(ids), self.lm_head.weight
        else:
            embedded, output_matrix = _TiedLookup.apply(self.shared.weight, ids, self.config)
        source, target = (
            (source_table(source_ids), embedded) if source_table else embedded.tensor_split([len(source_ids)])
        )
        return source, target, output_matrix

    def log_probabilities(self, batch: Batch) -> Tensor:
        """[target tokens]: that of each label, and 0 for filler."""
        return log_probabilities(self.hidden_states(batch), self.logits, self.config.vocab_size, batch.labels)

    def encode(self, source: PackedSequence, embedded: Tensor | None = None) -> Tensor:
        """[source tokens, d_model]. The token embeddings may be given."""
        if embedded is None:
            embedded = (self.encoder.embed_tokens or self.shared)(source.ids)
        return self.encoder(embedded, source.positions, self.encoder.self_attention(source), None, source.kernels)

    def decode(self, ids: Tensor, positions: Tensor, self_attn: Attend, cross_attn: Attend) -> Tensor:
        """Ids [tokens] -> hidden states [tokens, d_model]."""
        return self.decoder(self.shared(ids), positions, self_attn, cross_attn)

    def hidden_states(self, batch: Batch, source: Tensor | None = None, target: Tensor | None = None) -> Tensor:
        """The decoder's output, [target tokens, d_model]. The two sides' token embeddings may be given."""
        cross_attn = partial(batch.cross_attn.attend, encoder_out=self.encode(batch.source, source))
        target = self.shared(batch.target.ids) if target is None else target
        self_attn = self.decoder.self_attention(batch.target)
        return self.decoder(target, batch.target.positions, self_attn, cross_attn, batch.target.kernels)

    def logits(self, hidden: Tensor) -> Tensor:
        """[tokens, d_model] -> [tokens, vocab_size]."""
        return self.output(hidden) if self.output else functional.linear(hidden, self.output_matrix, self.output_bias)

    @torch.no_grad()
    def initialize(self) -> "Transformer":
        """Draws fresh weights, one whole tensor at a time, of which a sharded model keeps its own rows."""
        config = self.config
        for table in self.token_tables().values():
            drawn = torch.empty(table.weight.shape).normal_(std=INIT_GAIN * config.d_model**-0.5)
            if table is self.shared and config.pad_id is not None:
                drawn[config.pad_id] = 0
            assign(table.weight, drawn)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                drawn = torch.empty(module.weight.shape).normal_(std=INIT_GAIN * module.in_features**-0.5)
                assign(module.weight, drawn)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)
            elif isinstance(module, LayerNorm | RMSNorm):
                nn.init.ones_(module.weight)
        for name, module in self.named_modules():
            if isinstance(module, Attention):
                module.mimetic_init(copying=name.endswith("encoder_attn"))
            elif isinstance(module, LearnedPositions):
                module.initialize(row_norm=INIT_GAIN)
            elif isinstance(module, SinusoidalPositions) and config.family.sinusoids:
                module.weight.copy_(config.family.sinusoids(config.positions, config.d_model))
        return self
