"""The model for inference: its weights do not change, so they are fused and prepacked once for the fastest matmuls."""

from pathlib import Path
from typing import get_args

import torch
from torch import Tensor, nn

from nmt.config.search import InferencePrecision
from nmt.errors import ConfigError, require_choice
from nmt.models.attention import Attention, fused_parts, fused_weights
from nmt.models.config import TransformerConfig
from nmt.models.ensemble import Member
from nmt.models.factory import create_model, load_weights
from nmt.models.transformer import Layer, Transformer
from nmt.models.weights import StateDict
from nmt.runtime.devices import DTYPES, choose_precision

_SMALL_MATRIX = 2**16  # elements. To call oneDNN takes longer than such a product


def inference_precision(
    name: InferencePrecision | None, device: torch.device, *, fast: bool, allow_fp16: bool
) -> InferencePrecision:
    """What was asked for. Or else fp32, unless the quickest is wanted."""
    if name is None:
        name = "fp32" if not fast else "int8" if device.type == "cpu" and _has_int8_instructions() else "auto"
    require_choice("precision", name, get_args(InferencePrecision))
    if name != "int8":
        return choose_precision(name, device, allow_fp16=allow_fp16)
    if device.type != "cpu":
        raise ConfigError("int8 runs on the CPU only. Set the device to cpu, or the precision to auto.")
    return name


def _has_int8_instructions() -> bool:
    from nmt.models.int8.simd import INSTRUCTIONS

    return INSTRUCTIONS != "portable"


@torch.no_grad()
def load_for_inference(
    folder: Path, config: TransformerConfig, precision: InferencePrecision, device: torch.device
) -> Member:
    if precision == "int8":
        from nmt.models.int8.transformer import Int8Transformer

        return Int8Transformer(create_model(config, state_dict=load_weights(folder, config)).requires_grad_(False))
    state_dict = {key: tensor.to(device) for key, tensor in load_weights(folder, config, DTYPES[precision]).items()}
    return optimize_for_inference(config, state_dict)


class FrozenLinear(nn.Module):
    """On a CPU, torch repacks the weight in each matmul, which for a few rows takes longer than the arithmetic.

    oneDNN can keep it packed, and on AMD processors its fp32 matmul is also twice as fast as torch's default.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        is_small = weight.dtype == torch.float32 and weight.numel() <= _SMALL_MATRIX
        self._prepacked = weight.is_cpu and _has_kernels(weight.dtype) and not is_small
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight, 128) if self._prepacked else weight
        self._bias = bias

    def forward(self, x: Tensor) -> Tensor:
        if self._prepacked:
            return torch.ops.mkldnn._linear_pointwise.default(x, self._weight, self._bias, "none", [], "")
        return nn.functional.linear(x, self._weight, self._bias)


def _has_kernels(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


@torch.no_grad()
def optimize_for_inference(config: TransformerConfig, state_dict: StateDict) -> Transformer:
    """A model that can only decode and score. `state_dict` is left as it is."""
    model = create_model(config, state_dict=state_dict).requires_grad_(False).eval()
    for name, module in list(model.named_modules()):
        if isinstance(module, Attention):
            parts = fused_parts(name)
            module.fused[parts] = FrozenLinear(*fused_weights(module.projections(parts)))
            for part in parts:
                delattr(module, f"{part}_proj")
        if isinstance(module, Attention | Layer):
            for child_name, child in list(module.named_children()):
                if isinstance(child, nn.Linear):
                    setattr(module, child_name, FrozenLinear(child.weight.detach(), _detached(child.bias)))
    model.output = FrozenLinear(model.output_matrix.detach(), model.output_bias)
    return model


def _detached(bias: Tensor | None) -> Tensor | None:
    return None if bias is None else bias.detach()
