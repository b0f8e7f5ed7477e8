"""Our transformer in CTranslate2's terms.

Its converter for transformers' models takes Marian's last row for `<pad>`, which it no longer is once characters are
added, and knows nothing of separate vocabularies.
"""

from typing import Any

import numpy as np
import torch
from ctranslate2.specs import Activation, TransformerSpec
from torch import Tensor, nn

from nmt.models.attention import Attention, fused_weights
from nmt.models.transformer import Layer, Stack, Transformer
from nmt.tokenizer.wrapper import Tokenizer

_ACTIVATIONS = {
    "gelu": Activation.GELU,
    "gelu_new": Activation.GELUTanh,
    "relu": Activation.RELU,
    "silu": Activation.SWISH,
}
_BANNED = -1e4  # a logit that fp16 can hold


def model_spec(model: Transformer, tokenizer: Tokenizer) -> Any:
    config, family = model.config, model.config.family
    spec = TransformerSpec.from_config(
        (config.encoder_layers, config.decoder_layers),
        config.heads,
        pre_norm=config.pre_norm,
        activation=_ACTIVATIONS[config.activation],
        layernorm_embedding=family.embedding_norm,
        relative_attention_bias=family.relative_positions,
        ffn_glu=config.gated_ffn,
        rms_norm=family.rms_norm,
    )
    spec.config.layer_norm_epsilon = config.norm_eps
    spec.config.bos_token = "<s>" if tokenizer.bos_id is not None else tokenizer.pad_token
    spec.register_source_vocabulary(tokenizer.pieces)
    spec.register_target_vocabulary(tokenizer.target_side.pieces)

    spec.encoder.embeddings[0].weight = (model.encoder.embed_tokens or model.shared).weight
    spec.decoder.embeddings.weight = model.shared.weight
    _set_stack(spec.encoder, model.encoder, config.positions)
    _set_stack(spec.decoder, model.decoder, config.positions)
    if config.scale_output:
        spec.decoder.scale_outputs = model.decoder.output_scale

    bias = model.final_logits_bias[0].clone()
    if family.frozen_pad_row:  # as in other Marian models for CTranslate2, callers need not ban it
        bias[config.pad_id] = _BANNED
    _set_linear(spec.decoder.projection, model.output_matrix, bias if bias.any() else None)
    return spec


def _set_stack(spec: Any, stack: Stack, positions: int) -> None:
    spec.scale_embeddings = stack.embed_scale if stack.embed_scale != 1 else False
    if stack.embed_positions:
        spec.position_encodings.encodings = stack.embed_positions(torch.arange(positions))
    for name in ("layernorm_embedding", "layer_norm"):
        if norm := getattr(stack, name):
            _set_norm(getattr(spec, name), norm)
    for theirs, layer in zip(spec.layer, stack.layers, strict=True):
        assert isinstance(layer, Layer)
        _set_attention(theirs.self_attention, layer.self_attn, layer.self_attn_layer_norm, ["qkv"])
        if stack.position_bias:
            theirs.self_attention.relative_attention_bias = stack.position_bias.weight
            theirs.self_attention.relative_attention_max_distance = np.int32(stack.position_bias.max_distance)
        if hasattr(layer, "encoder_attn"):
            _set_attention(theirs.attention, layer.encoder_attn, layer.encoder_attn_layer_norm, ["q", "kv"])
        inner = (
            {"linear_0": layer.fc_gate, "linear_0_noact": layer.fc_up} if layer.gated_ffn else {"linear_0": layer.fc1}
        )
        for name, linear in (inner | {"linear_1": layer.fc2}).items():
            _set_linear(getattr(theirs.ffn, name), linear.weight, linear.bias)
        _set_norm(theirs.ffn.layer_norm, layer.final_layer_norm)


def _set_attention(spec: Any, block: Attention, norm: nn.Module, fused: list[str]) -> None:
    """`fused` are the projections that share a matrix there."""
    for linear, projections in zip(spec.linear, [*map(block.projections, fused), [block.out_proj]], strict=True):
        _set_linear(linear, *fused_weights(projections))
    spec.queries_scale = block.scale
    _set_norm(spec.layer_norm, norm)


def _set_linear(spec: Any, weight: Tensor, bias: Tensor | None) -> None:
    spec.weight = weight
    if bias is not None:
        spec.bias = bias


def _set_norm(spec: Any, norm: nn.Module) -> None:
    spec.gamma = norm.weight
    if isinstance(norm, nn.LayerNorm):
        spec.beta = norm.bias
