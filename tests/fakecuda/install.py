"""Gives torch the kernels, and the answers about a GPU, that a CUDA build has."""

import ctypes
import os
import re
import subprocess
import tempfile
import warnings
import zlib
from pathlib import Path

import torch
import torchgen
from filelock import FileLock

from tests.fakecuda import attention
from tests.fakecuda.device import gpu, resize_storage, storage_size
from tests.fakecuda.kernels import collective, cuda_kernel, pin_memory, rms_norm_backward

_CPU_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
_COLLECTIVES = (
    *("allreduce_", "broadcast_", "allgather_"),
    *("_allgather_base_", "_reduce_scatter_base_", "allgather_into_tensor_coalesced_"),
)
_aten, _c10d = torch.library.Library("aten", "IMPL"), torch.library.Library("c10d", "IMPL")


def install():
    _load_shim()
    with warnings.catch_warnings(action="ignore"):  # about replacing kernels
        _register_kernels()
    _answer_for_the_gpu()
    init_process_group = torch.distributed.init_process_group
    torch.distributed.init_process_group = lambda backend=None, **options: init_process_group("gloo", **options)
    torch.distributed.Logger.set_runtime_stats_and_log = lambda _: None  # it needs CUDA events
    torch.Tensor.pin_memory = pin_memory
    torch.UntypedStorage.size, torch.UntypedStorage.resize_ = storage_size, resize_storage
    torch.autograd.set_multithreading_enabled(False)


def _load_shim():
    root, source = Path(torch.__file__).parent, Path(__file__).with_name("shim.cpp")
    name = f"nmt-fakecuda-{os.getuid()}-{torch.__version__}-{zlib.crc32(source.read_bytes())}"
    built = Path(tempfile.gettempdir(), f"{name}.so")
    with FileLock(built.with_suffix(".lock")):
        if not built.exists():
            flags = ["-std=c++20", "-shared", "-fPIC", f"-I{root}/include", f"-L{root}/lib", "-lc10", "-ltorch_cpu"]
            subprocess.run(["g++", source, "-o", built.with_suffix(".partial"), *flags], check=True)
            built.with_suffix(".partial").replace(built)
    ctypes.CDLL(str(built)).pretend()


def _register_kernels():
    for name in [*_operators_with_cuda_kernels(), "copy_", _CPU_ATTENTION, f"{_CPU_ATTENTION}_backward"]:
        base, _, overload = name.partition(".")
        op = getattr(getattr(torch.ops.aten, base), overload or "default")
        _aten.impl(op, cuda_kernel(op), "CUDA")
    for key in ("AutogradCUDA", "CUDA"):
        _aten.impl("scaled_dot_product_attention", attention.sdpa, key)
    _aten.impl("_flash_attention_forward", attention.varlen, "CPU")
    _aten.impl("_flash_attention_backward", attention.varlen_backward, "CPU")
    _aten.impl("_fused_rms_norm_backward", rms_norm_backward, "CPU")
    for name in _COLLECTIVES:
        _c10d.impl(name, collective(getattr(torch.ops.c10d, name).default), "CUDA")


def _operators_with_cuda_kernels():
    table = (Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml").read_text()
    for entry in table.split("\n- func: ")[1:]:
        if re.search(r"^    [\w, ]*\bCUDA\b[\w, ]*:|structured_delegate|ufunc_inner_loop", entry, re.MULTILINE):
            yield entry.partition("(")[0]


def _answer_for_the_gpu():
    constants = {
        **dict.fromkeys(["_lazy_init", "set_device", "synchronize", "empty_cache"]),
        "is_available": True,
        "device_count": int(os.getenv("FAKE_GPUS", "1")),
        "current_device": 0,
        "is_current_stream_capturing": False,
        "get_device_properties": gpu,
    }
    for name, answer in constants.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.cuda.memory_allocated = torch.cuda.memory_reserved = lambda *_: gpu.used
    torch.cuda.max_memory_allocated = lambda *_: gpu.peak
    torch.cuda.mem_get_info = lambda *_: (gpu.total_memory - gpu.used, gpu.total_memory)
    # All work is done at once, so there is nothing for streams and events to order.
    torch.cuda.Stream, torch.cuda.Event = torch.cpu.Stream, torch.cpu.Event
    torch.cuda.stream, torch.cuda.current_stream = torch.cpu.stream, torch.cpu.current_stream
    # Random numbers come from the CPU's generator.
    torch.cuda.get_rng_state = lambda *_: torch.get_rng_state()
    torch.cuda.set_rng_state = lambda state, *_: torch.set_rng_state(state)
