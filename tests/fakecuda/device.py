"""The device's memory, and the record of what was asked of it."""

import sys
import weakref
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import torch

CUDA, CPU_KEY = torch.device("cuda", 0), torch._C.DispatchKey.CPU


@dataclass
class Gpu:
    name: str = "emulated GPU"
    major: int = 9  # the compute capability; below 8 there is neither bf16 nor FlashAttention
    minor: int = 0
    total_memory: int = 80 * 10**9  # past it, an allocation raises OutOfMemoryError
    computes: bool = True  # if not, floating-point results are only allocated, so that a large model is quick to count
    used: int = 0
    peak: int = 0
    launches: Counter = field(default_factory=Counter)  # by operator
    syncs: Counter = field(default_factory=Counter)  # the host's waits, by cause and source line
    cudnn_plans: set = field(default_factory=set)  # the shapes of attention that cuDNN was allowed to plan for

    def reset_counters(self):
        self.peak = self.used
        for counter in (self.launches, self.syncs, self.cudnn_plans):
            counter.clear()

    def allocate(self, size):
        if size > 0 and self.used + size > self.total_memory:
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size:,} bytes.")
        self.used += size
        self.peak = max(self.peak, self.used)

    def wait(self, cause):
        frame = sys._getframe(1)
        while frame.f_back and {"fakecuda", "torch"}.intersection(frame.f_code.co_filename.split("/")):
            frame = frame.f_back
        self.syncs[f"{cause} at {Path(frame.f_code.co_filename).name}:{frame.f_lineno}"] += 1


gpu = Gpu()


def on_host(x):
    """The same memory as a CPU tensor. What is neither a CUDA tensor nor a device is left as it is."""
    if isinstance(x, torch.device):
        return torch.device("cpu")
    if not (isinstance(x, torch.Tensor) and x.is_cuda):
        return x
    memory = getattr(x.untyped_storage(), "host", None) or torch.UntypedStorage(0)
    return torch.empty(0, dtype=x.dtype).set_(memory, x.storage_offset(), x.shape, x.stride())


def on_device(x, into=None):
    """The same memory as a CUDA tensor, which is `into` if that is given."""
    if not isinstance(x, torch.Tensor):
        return x
    memory = x.untyped_storage()
    gpu.allocate(memory.nbytes())
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), CUDA, memory.nbytes())
    storage.host, storage.held = memory, (held := [memory.nbytes()])
    weakref.finalize(storage, lambda: gpu.allocate(-held[0]))
    into = _empty(x.dtype) if into is None else into
    torch.ops.aten.set_.source_Storage_storage_offset._op_dk(
        CPU_KEY, into, storage, x.storage_offset(), x.shape, x.stride()
    )
    return into


def storage_size(storage):
    return storage.held[0] if hasattr(storage, "held") else storage.nbytes()


def resize_storage(storage, size):
    """FSDP frees a tensor's memory and takes it again. Here it stays, as NaN, but is not counted meanwhile."""
    if not hasattr(storage, "held"):
        return torch._C.StorageBase.resize_(storage, size)
    assert size in (0, storage.host.nbytes())
    gpu.allocate(size - storage.held[0])
    storage.held[0] = size
    if gpu.computes:
        storage.host.fill_(255)
    return storage


class _Seed(torch.Tensor):
    """Only a subclass can be made on a device that torch lacks. A view of it is a plain tensor on that device."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    __torch_dispatch__ = classmethod(lambda *_: NotImplemented)


_seeds = {}


def _empty(dtype):
    key = dtype, torch.is_inference_mode_enabled()
    if key not in _seeds:
        _seeds[key] = _Seed._make_wrapper_subclass(_Seed, (0,), dtype=dtype, device=CUDA)
    return torch.ops.aten.as_strided.default._op_dk(CPU_KEY, _seeds[key], [0], [1])
