"""LayerNorm, and T5's RMSNorm. Both compute in their input's dtype, also if FSDP gathers their weights in half."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class LayerNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        weight: Tensor = self.weight
        bias: Tensor = self.bias
        if weight.dtype != x.dtype:
            weight, bias = weight.to(x.dtype), bias.to(x.dtype)
        return functional.layer_norm(x, self.normalized_shape, weight, bias, self.eps)


class RMSNorm(nn.Module):
    """torch has a fused kernel for GPUs only. On a CPU its version makes far more passes over memory than this."""

    def __init__(self, width: int, eps: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        """[tokens, width] -> [tokens, width]."""
        weight = self.weight.to(x.dtype)
        if x.is_cpu and x.dtype == torch.float32 and not torch.compiler.is_compiling():
            return _CpuRMSNorm.apply(x, weight, self.eps)
        return functional.rms_norm(x, weight.shape, weight, self.eps)


class _CpuRMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        inverse_rms = torch.linalg.vector_norm(x, dim=1, keepdim=True).square_().div_(len(weight)).add_(eps).rsqrt_()
        ctx.save_for_backward(x, weight, inverse_rms)
        return (x * inverse_rms).mul_(weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        """LayerNorm's fused kernel, told that the mean was 0, is right but for the centring, which is then undone."""
        x, weight, inverse_rms = ctx.saved_tensors
        mean, wanted = torch.zeros_like(inverse_rms), [True, ctx.needs_input_grad[1], False]
        grad_x, grad_weight, _ = torch.ops.aten.native_layer_norm_backward(
            gradient, x, weight.shape, mean, inverse_rms, weight, None, wanted
        )
        with torch.autocast("cpu", enabled=False):
            centring = (gradient @ weight)[:, None] * inverse_rms / len(weight)
        return grad_x.add_(centring), grad_weight, None
