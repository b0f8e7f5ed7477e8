"""Tensors whose rows FSDP has dealt out among the processes. Each function leaves an ordinary tensor as it is."""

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
def sharded_like(tensor: Tensor, model: Any) -> Tensor:
    """This process's share of a whole tensor, if `model` is sharded. Of 7 rows, 3 processes get 3, 3 and 1."""
    if not is_sharded(model):
        return tensor
    share, mesh = torch.empty_like(model), model.device_mesh
    each = math.ceil(len(tensor) / mesh.size())
    own_rows(share).copy_(tensor[mesh.get_local_rank() * each :][:each])
    return share
