"""How the processes share a model: each holds all of it (DDP), or a shard of each tensor (FSDP2).

Either way the gradients end up averaged over the processes.
"""

import inspect
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from nmt.models.attention import Attention
from nmt.models.factory import initialize_as_created, materialize
from nmt.models.shards import assign
from nmt.models.transformer import Transformer
from nmt.runtime.distributed import Cluster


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
        materialize(teacher, self._cluster.device, dtype)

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

    def __init__(self, model: Transformer, cluster: Cluster, dtype: torch.dtype) -> None:
        """Its tensors are mapped from a file or, for fresh weights, on `meta`. Layers are gathered in `dtype`."""
        from torch.distributed.device_mesh import DeviceMesh
        from torch.distributed.fsdp import MixedPrecisionPolicy

        assert torch.distributed.group.WORLD
        self._cluster, self._mesh = cluster, DeviceMesh.from_group(torch.distributed.group.WORLD, cluster.device.type)
        self.module: nn.Module = model
        for block in model.modules():
            if isinstance(block, Attention):
                block.concatenates = False
        # FSDP frees only what it has gathered. A cast or a concatenation of that would stay until the backward pass.
        policy = MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
        with _filled_afterwards(model):
            for layer in model.layers:
                self._shard(layer, torch.float32, mp_policy=policy)
            self._shard(model, torch.float32)

    def place_teacher(self, teacher: Transformer, dtype: torch.dtype) -> None:
        """Its tables stay whole, since the student's loss needs them."""
        with _filled_afterwards(teacher):
            for layer in teacher.layers:
                self._shard(layer, dtype, reshard_after_forward=True)
            materialize(teacher, self._cluster.device, dtype)

    def _shard(self, unit: nn.Module, dtype: torch.dtype, **options: Any) -> None:
        from torch.distributed.fsdp import fully_shard

        materialize(unit, self._cluster.device, dtype)
        fully_shard(unit, mesh=self._mesh, **options)

    def connect(self) -> bool:
        return False

    def passes(self, micro_batches: int) -> int:
        return max(self._cluster.gather(micro_batches))

    def accumulating(self) -> AbstractContextManager[None]:
        return nullcontext()

    def backward_communicates(self) -> bool:
        return True


@contextmanager
def _filled_afterwards(model: Transformer) -> Iterator[None]:
    """The model is sharded without its values, so that a process never has more of them than one tensor."""
    is_fresh, given = model.device.type == "meta", {name: tensor.detach() for name, tensor in _tensors(model)}
    model.to("meta")
    yield
    if is_fresh:
        initialize_as_created(model)
    else:
        for name, tensor in _tensors(model):
            assign(tensor, given[name])


def _tensors(model: Transformer) -> list[tuple[str, Tensor]]:
    return [*model.named_parameters(), *model.named_buffers()]
