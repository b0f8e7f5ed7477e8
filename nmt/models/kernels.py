"""The faster ways to train on a GPU. Each has a plain twin, against which a run checks it before using it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Kernels:
    pinned_batches: bool = False  # batches are copied from pinned memory, and the host does not wait
    varlen_attention: bool = False  # FlashAttention on the packed tokens, with no length buckets
    layer_casts: bool = False  # a layer's weights go to half precision in one launch, and their gradients come back so
    aligned_loss: bool = False  # the vocabulary is padded to suit tensor cores, and logits take fewer passes in fp32

    def upload(self, array: np.ndarray, device: torch.device) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor.pin_memory().to(device, non_blocking=True) if self.pinned_batches else tensor.to(device)


PLAIN_KERNELS = Kernels()
