"""How the processes share a model: each holds all of it (DDP), or a shard of each tensor (FSDP2).

Either way the gradients end up averaged over the processes.
"""

import inspect
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from nmt.models.shards import is_sharded
from nmt.models.transformer import Transformer
from nmt.runtime.distributed import Cluster
from nmt.runtime.tuning import release_freed_memory


class Parallel(Protocol):
    module: nn.Module  # what a forward pass calls
    is_sharded: bool  # if so, every pass communicates, and no process can make one alone

    def place_teacher(self, teacher: Transformer, dtype: torch.dtype) -> None:
        """Puts it on the device. Its tensors may be mapped from a file."""

    def connect(self) -> bool:
        """Ends the time in which passes are only trials. Returns whether gradients are now exchanged in a new way."""

    def passes(self, micro_batches: int) -> int:
        """How many this process must make in an update. Those beyond its own micro-batches add zeros."""

    def accumulating(self) -> AbstractContextManager[None]:
        """For each pass of an update but the last."""

    def backward_communicates(self) -> bool:
        """Of the pass that is being made."""


class Replicated:
    """DistributedDataParallel, which exchanges gradients once per update. One process needs no wrapper."""

    is_sharded = False

    def __init__(self, model: Transformer, cluster: Cluster) -> None:
        self.module: nn.Module = model.to(cluster.device)
        self._cluster = cluster

    def place_teacher(self, teacher: Transformer, dtype: torch.dtype) -> None:
        _placed(teacher, self._cluster.device, dtype)

    def connect(self) -> bool:
        if self._cluster.distributed:
            # Buffers never change, and a forward pass that communicated could not be repeated by one process alone.
            renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
            options: dict[str, Any] = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
            self.module = DistributedDataParallel(self.module, gradient_as_bucket_view=True, **options)
        return self._cluster.distributed

    def passes(self, micro_batches: int) -> int:
        return max(micro_batches, 1)

    def accumulating(self) -> AbstractContextManager[None]:
        return self.module.no_sync() if isinstance(self.module, DistributedDataParallel) else nullcontext()

    def backward_communicates(self) -> bool:
        return isinstance(self.module, DistributedDataParallel) and self.module.require_backward_grad_sync


class Sharded:
    """FSDP2. A layer is gathered only while it computes; the token tables, for the whole pass.

    Each pass scatters its gradients at once, since to accumulate them first would take the memory of the whole model.
    """

    is_sharded = True

    def __init__(self, model: Transformer, cluster: Cluster) -> None:
        from torch.distributed.device_mesh import init_device_mesh

        self._cluster, self._mesh = cluster, init_device_mesh(cluster.device.type, (cluster.size,))
        for unit in (*model.layers, model):
            self._shard(unit, torch.float32)
        for layer in model.layers if cluster.device.type == "cpu" else ():
            layer.register_forward_hook(_release_memory_in_both_passes)
        self.module: nn.Module = model

    def place_teacher(self, teacher: Transformer, dtype: torch.dtype) -> None:
        """Its tables stay whole, since the student's loss needs them."""
        for layer in teacher.layers:
            self._shard(layer, dtype, reshard_after_forward=True)
        _placed(teacher, self._cluster.device, dtype)

    def _shard(self, unit: nn.Module, dtype: torch.dtype, **options: Any) -> None:
        from torch.distributed.fsdp import fully_shard

        fully_shard(_placed(unit, self._cluster.device, dtype), mesh=self._mesh, **options)
        if self._cluster.device.type == "cpu":
            _release_memory()

    def connect(self) -> bool:
        return False

    def passes(self, micro_batches: int) -> int:
        return max(self._cluster.gather(micro_batches))

    def accumulating(self) -> AbstractContextManager[None]:
        return nullcontext()

    def backward_communicates(self) -> bool:
        return True


def _placed(module: nn.Module, device: torch.device, dtype: torch.dtype | None = None) -> nn.Module:
    """With copies of its tensors on the device, so that none depends on a file. Sharded ones are left as they are."""
    for part in module.modules():
        for tensors in (part._parameters, part._buffers):
            for name, tensor in tensors.items():
                if tensor is not None and not is_sharded(tensor):
                    copy = tensor.detach().to(device, dtype if tensor.is_floating_point() else None, copy=True)
                    is_parameter = isinstance(tensor, nn.Parameter)
                    tensors[name] = nn.Parameter(copy, tensor.requires_grad) if is_parameter else copy
    return module


def _release_memory(*_: object) -> None:
    """The C library would keep the memory of each gathered layer, in pieces that the next cannot use."""
    release_freed_memory(above=0)


def _release_memory_in_both_passes(layer: nn.Module, inputs: object, output: Tensor) -> None:
    _release_memory()
    if output.requires_grad:
        output.register_hook(_release_memory)
