"""Tensors whose rows FSDP has dealt out among the processes. Each function also takes an ordinary tensor."""

import math
from typing import Any

import torch
from torch import Tensor


def is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "full_tensor")  # importing DTensor would cost every run a second


def whole(tensor: Any) -> Tensor:
    """All processes must ask together."""
    return tensor.full_tensor() if is_sharded(tensor) else tensor


def own_rows(tensor: Any) -> Tensor:
    return tensor.to_local() if is_sharded(tensor) else tensor


@torch.no_grad()
def assign(tensor: Any, *pieces: Tensor) -> Tensor:
    """Copies this process's rows of the concatenated pieces into `tensor`, and reads no others. Returns `tensor`.

    Of 7 rows, 3 processes hold 3, 3 and 1. So from pieces of 4 and 3 rows, the second process takes the last row of
    one and the first two of the other. Rows beyond the pieces stay as they are.
    """
    rows, first = own_rows(tensor), 0  # `first` counts from the start of the piece at hand
    if is_sharded(tensor):
        first = math.ceil(len(tensor) / tensor.device_mesh.size()) * tensor.device_mesh.get_local_rank()
    for piece in pieces:
        overlap = piece[first : first + len(rows)]
        rows[: len(overlap)].copy_(overlap)
        rows, first = rows[len(overlap) :], max(first - len(piece), 0)
    return tensor


def sharded_like(tensor: Tensor, model: Tensor) -> Tensor:
    """This process's share of a whole tensor, if `model` is sharded."""
    return assign(torch.empty_like(model), tensor) if is_sharded(model) else tensor
