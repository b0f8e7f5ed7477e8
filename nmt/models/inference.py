"""The model for decoding: its weights stand still, so they are joined and laid out once for the fastest products."""

import torch
from torch import Tensor, nn

from nmt.models.attention import Attention, joined_weights
from nmt.models.config import TransformerConfig
from nmt.models.factory import create_model
from nmt.models.transformer import Layer, Transformer
from nmt.models.weights import StateDict


class FrozenLinear(nn.Module):
    """On a CPU, torch rearranges the weight in each product, which for a few rows takes longer than the arithmetic.

    oneDNN can keep it arranged, and on AMD processors its fp32 product is also twice as fast as torch's default.
    """

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self._arranged = weight.is_cpu and _has_kernels(weight.dtype)
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight, 128) if self._arranged else weight
        self._bias = bias

    def forward(self, x: Tensor) -> Tensor:
        if self._arranged:
            return torch.ops.mkldnn._linear_pointwise.default(x, self._weight, self._bias, "none", [], "")
        return nn.functional.linear(x, self._weight, self._bias)


def _has_kernels(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


@torch.no_grad()
def optimize_for_inference(shape: TransformerConfig, weights: StateDict) -> Transformer:
    """`weights` are left as they are."""
    model = create_model(shape, weights=weights).requires_grad_(False).eval()
    for name, module in list(model.named_modules()):
        if isinstance(module, Attention):
            parts = "qkv" if name.endswith("self_attn") else "kv"
            module.joined[parts] = FrozenLinear(*joined_weights(module.projections(parts)))
            for part in parts:
                delattr(module, f"{part}_proj")
        if isinstance(module, Attention | Layer):
            for child_name, child in list(module.named_children()):
                if isinstance(child, nn.Linear):
                    setattr(module, child_name, FrozenLinear(child.weight.detach(), child.bias.detach()))
    model.output = FrozenLinear(model.shared.weight.detach(), model.final_logits_bias[0])
    return model
