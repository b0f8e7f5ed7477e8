"""Dropout that is quick on a CPU too, where torch draws a number for each element, slowly."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def random_bits(x: Tensor, dropout_p: float, width: int | None = None) -> Tensor | None:
    """On a CPU, an int16 for each element of `x`, or of as many rows of another `width`: a 64-bit draw serves four.

    It is apart from `dropout` so that compiled code can take the bits as an argument.
    """
    if not (dropout_p and x.is_cpu):
        return None
    shape = torch.Size([*x.shape[:-1], width or x.shape[-1]])
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw((shape.numel() + 3) // 4)
    return torch.from_numpy(bits.view(np.int16)[: shape.numel()].reshape(shape))


def dropout(x: Tensor, dropout_p: float, bits: Tensor | None) -> Tensor:
    """Overwrites `bits`, which come from `random_bits`."""
    if bits is None:
        return functional.dropout(x, dropout_p) if dropout_p else x
    threshold = min(round(dropout_p * 2**16), 2**16 - 1) - 2**15
    keep = bits.ge(threshold) if torch.compiler.is_compiling() else bits.ge_(threshold)  # each the faster there
    return x * keep.to(x.dtype) * (1 / (1 - dropout_p))
