"""The parts of a model in int8, each made from torch's weights. Rows of floats are padded as the kernels need."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nmt.models.config import TransformerConfig
from nmt.models.int8 import kernels
from nmt.models.int8.kernels import Floats
from nmt.models.int8.simd import MAX_WEIGHT, PANEL
from nmt.models.packing import rounded
from nmt.ragged import Ints
from nmt.runtime.threads import parallel_for

# Work that repays waking a thread, a fifth of a millisecond or so: in multiplications of bytes, and of floats.
_THREAD_WORK, _THREAD_ATTENTION = 2**26, 2**21
_ROWS_PER_LOAD = 8  # fetching the weights from memory takes as long as multiplying so many rows
_QUANTIZED_AT_ONCE = 1024  # rows of a weight matrix, which then stay in cache


def padded(x: Tensor, value: float = 0.0) -> Tensor:
    """With the last dimension a multiple of PANEL."""
    missing = -x.shape[-1] % PANEL
    return functional.pad(x, (0, missing), value=value) if missing else x.contiguous()


class Linear:
    """Weights have a scale for each output. Each row of the input gets its own scale and zero point, as it comes."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, activation: int = kernels.NO_ACTIVATION, padding: float = 0.0
    ) -> None:
        """`weight` is [outputs, inputs]. `padding` is the value of the outputs that fill up the last panel."""
        outputs, inputs = weight.shape
        self.width, self._activation = rounded(outputs, PANEL), activation
        quantized = torch.zeros(self.width, rounded(inputs, PANEL), dtype=torch.int8)
        terms = torch.zeros(3, self.width)
        terms[2] = padded(torch.zeros(outputs) if bias is None else bias, padding)
        for start in range(0, outputs, _QUANTIZED_AT_ONCE):
            rows = slice(start, min(start + _QUANTIZED_AT_ONCE, outputs))
            scales = (weight[rows].abs().amax(1) / MAX_WEIGHT).clamp_(min=1e-20)
            levels = (weight[rows] / scales[:, None]).round_()
            quantized[rows, :inputs], terms[0, rows], terms[1, rows] = levels, scales, levels.sum(1)
        self._weights = quantized.view(torch.int32).unflatten(0, (-1, PANEL)).mT.contiguous().numpy()
        self._terms, self._size = terms.numpy(), quantized.numel()

    def __call__(self, x: Floats, residual: Floats | None = None) -> Floats:
        """[rows, inputs] -> [rows, outputs]. Given a `residual`, the result is added to that, in place."""
        adds, panels = residual is not None, self.width // PANEL
        out = np.empty((len(x), self.width), np.float32) if residual is None else residual
        threads = (len(x) + _ROWS_PER_LOAD) * self._size // _THREAD_WORK
        if threads > 1:
            work = partial(kernels.linear, x, self._weights, self._terms, self._activation, adds, out)
            parallel_for(work, panels, threads)
        else:
            kernels.linear(x, self._weights, self._terms, self._activation, adds, out, 0, panels)
        return out


class Norm:
    def __init__(self, module: nn.Module, config: TransformerConfig) -> None:
        parameters = dict(module.named_parameters())
        weight = parameters["weight"]
        self._terms = padded(torch.stack([weight, parameters.get("bias", torch.zeros_like(weight))])).numpy()
        self._width, self._eps, self._centres = config.d_model, config.norm_eps, not config.family.rms_norm

    def __call__(self, x: Floats) -> Floats:
        out = np.empty(x.shape, np.float32)
        kernels.norm(x, self._terms, self._width, self._eps, self._centres, out)
        return out


class Visible(NamedTuple):
    """Which keys each row attends to: row r sees `slots[lists[r], :counts[r]]`, in the order of their positions."""

    slots: Ints  # [lists, most keys]
    lists: Ints  # [rows], as are the next two
    counts: Ints
    positions: Ints  # each row's own, for a position bias


def attend(queries: Floats, kv: Floats, visible: Visible, bias: Floats) -> Floats:
    """[rows, heads * head_dim]. `kv` is [2, heads, slots, head_dim]."""
    _, heads, _, head_dim = kv.shape
    out = np.zeros((len(queries), rounded(heads * head_dim, PANEL)), np.float32)
    threads = out.size * visible.slots.shape[1] // _THREAD_ATTENTION
    if threads > 1:
        parallel_for(partial(kernels.attend, queries, kv, *visible, bias, out), heads, threads)
    else:
        kernels.attend(queries, kv, *visible, bias, out, 0, heads)
    return out
