"""Dropout that is quick on a CPU too."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def dropout(x: Tensor, rate: float) -> Tensor:
    if not rate:
        return x
    return x * _keep(x, rate).mul_(1 / (1 - rate)) if x.is_cpu else functional.dropout(x, rate)


def add_dropout(residual: Tensor, x: Tensor, rate: float) -> Tensor:
    if not (rate and x.is_cpu):
        return residual + dropout(x, rate)
    return torch.add(residual, x * _keep(x, rate), alpha=1 / (1 - rate))


def _keep(x: Tensor, rate: float) -> Tensor:
    """Ones and zeros. torch draws a number for each element, slowly; here one 64-bit draw serves four."""
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw((x.numel() + 3) // 4)
    draws = torch.from_numpy(bits.view(np.int16))[: x.numel()].view(x.shape)
    return draws.ge_(min(round(rate * 2**16), 2**16 - 1) - 2**15).to(x.dtype)
