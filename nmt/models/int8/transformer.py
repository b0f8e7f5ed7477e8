"""The forward pass of `nmt.models.transformer`, for every family, on the int8 layers."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nmt.models import transformer
from nmt.models.attention import Attention, fused_weights
from nmt.models.config import TransformerConfig
from nmt.models.int8 import kernels
from nmt.models.int8.kernels import Floats
from nmt.models.int8.layers import Linear, Norm, Visible, attend, padded
from nmt.models.int8.simd import LANES
from nmt.models.packing import rounded
from nmt.ragged import Ints, Ragged, batches_by_tokens, positions_of, starts_of

# Given a layer's number and its projected rows, returns what the output projection takes.
Attend = Callable[[int, Floats], Floats]

# The two forms of GELU differ by far less than rounding to int8 does.
_ACTIVATIONS = {"gelu": kernels.GELU, "gelu_new": kernels.GELU, "relu": kernels.RELU, "silu": kernels.SILU}
_NO_BIAS = np.empty((0, 0), np.float32)
_TOKENS_AT_ONCE = 512  # so that activations stay in cache
_LOGITS_AT_ONCE = 2**23


def _whole_heads(x: Tensor, block: Attention) -> Tensor:
    """Pads each head in the first dimension with zeros, to a whole number of vectors."""
    if not (missing := -block.head_dim % LANES):
        return x
    by_head = x.reshape(len(x) // block.head_dim, block.head_dim, -1)
    return functional.pad(by_head, (0, 0, 0, missing)).reshape(-1, *x.shape[1:])


def _projection(block: Attention, parts: str) -> Linear:
    """Such as "qkv". Queries come out scaled."""
    weight, bias = fused_weights(block.projections(parts))
    if parts.startswith("q"):
        for tensor in (weight,) if bias is None else (weight, bias):
            tensor[: block.heads * block.head_dim] *= block.scale
    return Linear(_whole_heads(weight, block), None if bias is None else _whole_heads(bias, block))


def _output_projection(block: Attention) -> Linear:
    return Linear(_whole_heads(block.out_proj.weight.T, block).T, block.out_proj.bias)


class Layer:
    def __init__(self, layer: transformer.Layer, config: TransformerConfig, *, is_decoder: bool) -> None:
        self._pre_norm = config.pre_norm
        self._qkv, self._self_out = _projection(layer.self_attn, "qkv"), _output_projection(layer.self_attn)
        self._self_norm = Norm(layer.self_attn_layer_norm, config)
        if is_decoder:
            self._q, self.kv = _projection(layer.encoder_attn, "q"), _projection(layer.encoder_attn, "kv")
            self._cross_out = _output_projection(layer.encoder_attn)
            self._cross_norm = Norm(layer.encoder_attn_layer_norm, config)
        activated = layer.fc_gate if config.gated_ffn else layer.fc1
        self._fc1 = Linear(activated.weight, activated.bias, _ACTIVATIONS[config.activation])
        self._fc_up = Linear(layer.fc_up.weight, layer.fc_up.bias) if config.gated_ffn else None
        self._fc2, self._ffn_norm = Linear(layer.fc2.weight, layer.fc2.bias), Norm(layer.final_layer_norm, config)

    def __call__(self, x: Floats, number: int, self_attn: Attend, cross_attn: Attend | None) -> Floats:
        """[rows, d_model] -> [rows, d_model]. It changes `x`."""
        pre_norm = self._pre_norm
        x = self._self_out(self_attn(number, self._qkv(self._self_norm(x) if pre_norm else x)), x)
        x = x if pre_norm else self._self_norm(x)
        if cross_attn:
            x = self._cross_out(cross_attn(number, self._q(self._cross_norm(x) if pre_norm else x)), x)
            x = x if pre_norm else self._cross_norm(x)
        normal = self._ffn_norm(x) if pre_norm else x
        inner = self._fc1(normal)
        if self._fc_up:
            inner *= self._fc_up(normal)
        x = self._fc2(inner, x)
        return x if pre_norm else self._ffn_norm(x)


class Stack:
    def __init__(self, stack: transformer.Stack, table: Tensor, config: TransformerConfig, *, is_decoder: bool) -> None:
        self._table, self._embed_scale = table.numpy(), stack.embed_scale
        self._positions = None
        if stack.embed_positions:
            self._positions = padded(stack.embed_positions(torch.arange(config.positions))).numpy()
        self.position_bias = _NO_BIAS
        if bias := stack.position_bias:
            self.position_bias = bias(torch.arange(-bias.max_distance, bias.max_distance + 1)).contiguous().numpy()
        self._first_norm = Norm(stack.layernorm_embedding, config) if stack.layernorm_embedding else None
        self._last_norm = Norm(stack.layer_norm, config) if stack.layer_norm else None
        self.layers = [
            Layer(layer, config, is_decoder=is_decoder)
            for layer in stack.layers
            if isinstance(layer, transformer.Layer)
        ]

    def __call__(self, ids: Ints, positions: Ints, self_attn: Attend, cross_attn: Attend | None = None) -> Floats:
        """[rows] -> hidden states, [rows, d_model]."""
        x = self._table.take(ids, axis=0)
        if self._embed_scale != 1:
            x *= self._embed_scale
        if self._positions is not None:
            x += self._positions.take(positions, axis=0)
        if self._first_norm:
            x = self._first_norm(x)
        for number, layer in enumerate(self.layers):
            x = layer(x, number, self_attn, cross_attn)
        return self._last_norm(x) if self._last_norm else x


class Int8Transformer:
    """Matmuls are in int8. Embeddings, norms, attention and softmax stay in fp32."""

    device = torch.device("cpu")

    def __init__(self, model: transformer.Transformer) -> None:
        self.config = config = model.config
        self.head_dim = rounded(config.head_dim, LANES)
        table, source_table = padded(model.shared.weight), model.encoder.embed_tokens
        self.encoder = Stack(
            model.encoder, padded(source_table.weight) if source_table else table, config, is_decoder=False
        )
        self.decoder = Stack(model.decoder, table, config, is_decoder=True)
        matrix, scale = model.output_matrix, model.decoder.output_scale
        # [rows, d_model] -> logits, which are -inf past the vocabulary.
        self.logits = Linear(matrix if scale == 1 else matrix * scale, model.output_bias, padding=-torch.inf)

    def empty_kv(self, layers: int, slots: int) -> Floats:
        """[layers, 2, heads, slots, head_dim]. torch aligns it to cache lines, which NumPy would not."""
        return torch.empty(layers, 2, self.config.heads, slots, self.head_dim, dtype=torch.float32).numpy()

    def self_attention(self, stack: Stack, qkv: Floats, kv: Floats, first_slot: int, visible: Visible) -> Floats:
        """The rows' own keys and values first go into `kv`, from `first_slot` on."""
        kernels.write_kv(qkv, self.config.heads * self.head_dim, kv, first_slot)
        return attend(qkv, kv, visible, stack.position_bias)

    def encode(self, sources: Ragged) -> Floats:
        """[source tokens, d_model]."""
        return self._whole_sequences(self.encoder, sources)

    def log_probabilities(self, sources: Ragged, targets: Ragged, labels: Ints) -> Floats:
        """[target tokens]: that of each label."""
        cross_attn = partial(CrossAttention(self, sources), np.repeat(np.arange(len(targets)), targets.lengths))
        hidden, found = self._whole_sequences(self.decoder, targets, cross_attn), np.empty(len(labels), np.float32)
        size = max(_LOGITS_AT_ONCE // self.logits.width, 1)
        for start in range(0, len(labels), size):
            rows = slice(start, start + size)
            kernels.log_softmax(logits := self.logits(hidden[rows]))
            found[rows] = logits[np.arange(len(logits)), labels[rows]]
        return found

    def cross_attention_scores(self, source: Ragged, target: Ragged) -> Floats:
        """For one pair, before the softmax: [layers, heads, target tokens, source tokens]."""
        memory, layers, heads = CrossAttention(self, source), [], self.config.heads

        def recording_cross_attn(number: int, queries: Floats) -> Floats:
            by_head = queries[:, : heads * self.head_dim].reshape(len(queries), heads, -1).swapaxes(0, 1)
            layers.append(by_head @ memory.kv[number, 0].mT)
            return memory(np.zeros(len(queries), np.int64), number, queries)

        self._whole_sequences(self.decoder, target, recording_cross_attn)
        return np.stack(layers)

    def _whole_sequences(self, stack: Stack, sequences: Ragged, cross_attn: Attend | None = None) -> Floats:
        lengths = sequences.lengths
        positions, lists = positions_of(lengths), np.repeat(np.arange(len(lengths)), lengths)
        visible = Visible(_runs(lengths), lists, positions + 1 if stack is self.decoder else lengths[lists], positions)
        [kv] = self.empty_kv(1, len(positions))
        return stack(sequences.ids, positions, lambda _, x: self.self_attention(stack, x, kv, 0, visible), cross_attn)


class CrossAttention:
    """Runs the encoder, and keeps the keys and values that each decoder layer makes of its output."""

    def __init__(self, model: Int8Transformer, sources: Ragged) -> None:
        self.kv = model.empty_kv(len(model.decoder.layers), len(sources.ids))
        self._slots, self._lengths = _runs(sources.lengths), sources.lengths
        first_slot = 0
        parts = [sources]
        if len(sources.ids) > _TOKENS_AT_ONCE:
            batches = batches_by_tokens(sources.lengths, _TOKENS_AT_ONCE)
            parts = [sources.take(np.arange(batch.start, batch.stop)) for batch in batches]
        for encoder_out in map(model.encode, parts):
            for layer, kv in zip(model.decoder.layers, self.kv, strict=True):
                kernels.write_kv(layer.kv(encoder_out), 0, kv, first_slot)
            first_slot += len(encoder_out)

    def __call__(self, inputs: Ints, number: int, queries: Floats) -> Floats:
        """An `Attend` function, once it is given `inputs`, [rows]: the source that each row attends to."""
        return attend(queries, self.kv[number], Visible(self._slots, inputs, self._lengths[inputs], inputs), _NO_BIAS)


def _runs(lengths: Ints) -> Ints:
    """[sequences, longest]: the slots of sequences that lie end to end. Lengths [2, 3] give [0, 1, 2] and [2, 3, 4]."""
    return starts_of(lengths)[:, None] + np.arange(lengths.max())
