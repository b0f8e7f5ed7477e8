"""From torch's weights to what the kernels take. Each output of a matmul has its own scale."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nmt.models import transformer
from nmt.models.attention import Attention, fused_weights
from nmt.models.config import TransformerConfig
from nmt.models.int8 import kernels
from nmt.models.int8.forward import Linears, Stack
from nmt.models.int8.simd import LANES, MAX_WEIGHT, PANEL
from nmt.models.packing import rounded

Weights = tuple[Tensor, Tensor | None]  # [outputs, inputs], and a bias

# The two forms of GELU differ by far less than rounding to int8 does.
_ACTIVATIONS = {"gelu": kernels.GELU, "gelu_new": kernels.GELU, "relu": kernels.RELU, "silu": kernels.SILU}
_INVERSE_HADAMARD = torch.tensor(
    [[(-1) ** (i & j).bit_count() / LANES for i in range(LANES)] for j in range(LANES)], dtype=torch.float32
)
_SAMPLED_ROWS = 2048  # tell how large a matrix's columns are
_FLOOR = 0.05  # keeps smoothing from blowing up a channel that is all but unused
_QUANTIZED_AT_ONCE = 512  # rows of a matrix, which then stay in cache


def padded(x: Tensor, value: float = 0.0) -> Tensor:
    """With the last dimension a multiple of PANEL."""
    missing = -x.shape[-1] % PANEL
    return functional.pad(x, (0, missing), value=value) if missing else x.contiguous()


def quantized(layers: Iterable[Weights], padding: float = 0.0) -> Linears:
    """`padding` is the value of the outputs that fill up the last panel."""
    if not (each := [_quantized(weight, bias, padding) for weight, bias in layers]):
        return Linears(np.empty((0, 0, 0, PANEL), np.int32), np.empty((0, 3, 0), np.float32))
    return Linears(*(torch.stack(parts).contiguous().numpy() for parts in zip(*each, strict=True)))


def _quantized(weight: Tensor, bias: Tensor | None, padding: float) -> tuple[Tensor, Tensor]:
    outputs, inputs = weight.shape
    bytes_ = weight.new_zeros(rounded(outputs, PANEL), rounded(inputs, PANEL), dtype=torch.int8)
    terms = weight.new_zeros(3, len(bytes_))
    terms[2] = padded(weight.new_zeros(outputs) if bias is None else bias, padding)
    for start in range(0, outputs, _QUANTIZED_AT_ONCE):
        rows = slice(start, min(start + _QUANTIZED_AT_ONCE, outputs))
        mixed = (padded(weight[rows]).view(-1, LANES) @ _INVERSE_HADAMARD).view(-1, bytes_.shape[1])
        scales = (mixed.abs().amax(1) / MAX_WEIGHT).clamp_(min=1e-20)
        levels = mixed.div_(scales[:, None]).round_()
        bytes_[rows], terms[0, rows], terms[1, rows] = levels, scales, kernels.ZERO_POINT * levels.sum(1)
    return bytes_.view(torch.int32).unflatten(0, (-1, PANEL)).mT, terms


def _whole_heads(x: Tensor, block: Attention) -> Tensor:
    """Pads each head in the first dimension with zeros, to a whole number of vectors."""
    if not (missing := -block.head_dim % LANES):
        return x
    by_head = x.reshape(len(x) // block.head_dim, block.head_dim, -1)
    return functional.pad(by_head, (0, 0, 0, missing)).reshape(-1, *x.shape[1:])


def projection(block: Attention, parts: str) -> Weights:
    """Such as "qkv". Queries come out scaled."""
    weight, bias = fused_weights(block.projections(parts))
    if parts.startswith("q"):
        for tensor in (weight,) if bias is None else (weight, bias):
            tensor[: block.heads * block.head_dim] *= block.scale
    return _whole_heads(weight, block), None if bias is None else _whole_heads(bias, block)


def _output_projection(block: Attention) -> Weights:
    return _whole_heads(block.out_proj.weight.T, block).T, block.out_proj.bias


def _norm_terms(norm: nn.Module | None, width: int) -> Tensor:
    """[2, width]: the weight and the bias. What is not there is zeros."""
    parameters = dict(norm.named_parameters()) if norm else {}
    return padded(
        torch.stack([parameters.get(name, torch.zeros(width, dtype=torch.float32)) for name in ("weight", "bias")])
    )


def layers_of(stack: transformer.Stack) -> list[transformer.Layer]:
    return [layer for layer in stack.layers if isinstance(layer, transformer.Layer)]


def _smooth(norm: nn.Module, matrices: Sequence[Tensor]) -> None:
    """Rescales each of a norm's outputs, and the columns that take it, so that both are equally uneven. In place.

    T5 has a few channels that are far larger than the rest, and would leave those few levels. This is SmoothQuant
    (Xiao et al., 2023), with the norm's weight standing in for measured activations.
    """
    gains = dict(norm.named_parameters())["weight"].abs()
    columns = torch.cat([matrix[:: len(matrix) // _SAMPLED_ROWS + 1] for matrix in matrices]).square().mean(0).sqrt()
    gains, columns = (x + _FLOOR * x.median() + 1e-12 for x in (gains, columns))
    factors = (gains / columns).sqrt()
    for parameter in norm.parameters():
        parameter.div_(factors)
    for matrix in matrices:
        matrix.mul_(factors)


def smooth(model: transformer.Transformer) -> Tensor:
    """Smooths every norm that feeds matmuls alone, and no residual. Returns the output matrix to go with that."""
    for layer in [*layers_of(model.encoder), *layers_of(model.decoder)] if model.config.pre_norm else []:
        _smooth(layer.self_attn_layer_norm, [linear.weight for linear in layer.self_attn.projections("qkv")])
        if hasattr(layer, "encoder_attn"):
            _smooth(layer.encoder_attn_layer_norm, [layer.encoder_attn.q_proj.weight])
        first = [layer.fc_gate, layer.fc_up] if layer.gated_ffn else [layer.fc1]
        _smooth(layer.final_layer_norm, [linear.weight for linear in first])
    matrix = model.output_matrix.clone()  # it may be the embedding table too
    _smooth(model.decoder.layer_norm or layers_of(model.decoder)[-1].final_layer_norm, [matrix])
    return matrix


def quantized_stack(stack: transformer.Stack, table: Tensor, config: TransformerConfig) -> Stack:
    """`table` has the token embeddings, padded."""
    layers, empty = layers_of(stack), table.new_empty(0, 0)

    def linears(name: str) -> Linears:
        return quantized((part.weight, part.bias) for layer in layers if (part := getattr(layer, name, None)))

    cross = [layer.encoder_attn for layer in layers if hasattr(layer, "encoder_attn")]
    names = "self_attn_layer_norm", "encoder_attn_layer_norm", "final_layer_norm"
    norms = [
        *(getattr(layer, name, None) for layer in layers for name in names),
        stack.layernorm_embedding,
        stack.layer_norm,
    ]
    positions, bias = stack.embed_positions, stack.position_bias
    offsets = torch.arange(-config.positions - LANES, config.positions + LANES)
    return Stack(
        qkv=quantized(projection(layer.self_attn, "qkv") for layer in layers),
        self_out=quantized(_output_projection(layer.self_attn) for layer in layers),
        q=quantized(projection(block, "q") for block in cross),
        cross_out=quantized(map(_output_projection, cross)),
        fc1=linears("fc_gate" if config.gated_ffn else "fc1"),
        fc_up=linears("fc_up"),
        fc2=linears("fc2"),
        norms=torch.stack([_norm_terms(norm, config.d_model) for norm in norms]).numpy(),
        table=table.numpy(),
        positions=padded(positions(torch.arange(config.positions)) if positions else empty).numpy(),
        position_bias=(bias(offsets) if bias else empty).contiguous().numpy(),
        d_model=config.d_model,
        activation=_ACTIVATIONS[config.activation],
        embed_scale=float(stack.embed_scale),
        norm_eps=float(config.norm_eps),
        rms_norm=config.family.rms_norm,
        pre_norm=config.pre_norm,
        embedding_norm=config.family.embedding_norm,
    )
