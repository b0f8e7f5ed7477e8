"""Dropout that is quick on a CPU too, where torch draws a number for each element, slowly."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def draw(x: Tensor, rate: float, width: int | None = None) -> Tensor | None:
    """On a CPU, 16 random bits for each element of `x`, or of rows of another width: one 64-bit draw serves four."""
    if not (rate and x.is_cpu):
        return None
    shape = torch.Size([*x.shape[:-1], width or x.shape[-1]])
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw((shape.numel() + 3) // 4)
    return torch.from_numpy(bits.view(np.int16)[: shape.numel()].reshape(shape))


def dropout(x: Tensor, rate: float, draws: Tensor | None) -> Tensor:
    """Uses up `draws`."""
    if draws is None:
        return functional.dropout(x, rate) if rate else x
    threshold = min(round(rate * 2**16), 2**16 - 1) - 2**15
    keep = draws.ge(threshold) if torch.compiler.is_compiling() else draws.ge_(threshold)  # each the faster there
    return x * keep.to(x.dtype) * (1 / (1 - rate))
