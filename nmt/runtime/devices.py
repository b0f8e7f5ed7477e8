"""Choosing the device and the precision. What was asked for is used or refused, never replaced."""

import ctypes
import mmap
import os
import platform
import timeit
from pathlib import Path
from typing import get_args

import psutil
import torch

from nmt.config.schema import Device, Precision
from nmt.errors import ConfigError, require_choice

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def choose_device(name: Device) -> torch.device:
    require_choice("device", name, get_args(Device))
    if name == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        return torch.device("cuda")
    gpu_present = any(Path("/dev").glob("nvidia[0-9]*")) and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")
    if name == "cuda" or gpu_present:
        cause = "it finds no usable GPU; check the driver and CUDA_VISIBLE_DEVICES"
        raise ConfigError(
            f"{'The device is cuda' if name == 'cuda' else 'This machine has a GPU'}, but torch {torch.__version__} "
            f"cannot use CUDA: {cause if torch.version.cuda else 'it was built without it; install a CUDA build'}. "
            "To run on the CPU, set the device to cpu."
        )
    return torch.device("cpu")


def choose_precision(name: Precision, device: torch.device) -> Precision:
    require_choice("precision", name, get_args(Precision))
    if device.type == "cpu":
        features = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        return name if name != "auto" else "bf16" if features else "fp32"  # emulated bf16 is ten times slower
    if torch.cuda.is_bf16_supported(including_emulation=False):
        return name if name != "auto" else "bf16"
    if name == "bf16":
        raise ConfigError(f"The {torch.cuda.get_device_name(device)} has no bf16. Set the precision to fp16 or fp32.")
    return name if name != "auto" else "fp16"


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return f"cpu ({torch.get_num_threads()} thread{'s' * (torch.get_num_threads() > 1)})"


def matmul_flops(device: torch.device, dtype: torch.dtype, size: int) -> float:
    """FLOP/s in the fastest of several products of square matrices."""
    matrix = torch.randn(size, size, generator=torch.Generator().manual_seed(0)).to(device, dtype)
    return float(2 * size**3 / min(timeit.repeat(lambda: (matrix @ matrix.T)[0, 0].item(), number=1, repeat=20)))


def keep_freed_memory(expected_bytes: int = 0) -> None:
    """By default glibc hands each large tensor's pages back to the kernel, and faulting them in again is slow.

    A caller that gives `expected_bytes` keeps any amount, and must call `release_freed_memory`. Others keep 2 GB.
    """
    if not _GLIBC:
        return
    trim_threshold, mmap_max, never = -1, -4, -1
    _GLIBC.mallopt(trim_threshold, never if expected_bytes else 2**31 - 1)
    _GLIBC.mallopt(mmap_max, 0)
    # The heap gets room to grow into, in huge pages. Addresses take no memory until they are used.
    size, _GLIBC.malloc.restype = ctypes.c_size_t(expected_bytes), ctypes.c_void_p
    if expected_bytes and (start := _GLIBC.malloc(size)):
        _GLIBC.madvise(ctypes.c_void_p(start - start % mmap.PAGESIZE), size, mmap.MADV_HUGEPAGE)
        _GLIBC.free(ctypes.c_void_p(start))


def memory_in_use() -> int:
    return psutil.Process().memory_info().rss


def release_freed_memory(above: float) -> None:
    """Kept memory fragments and can double a process, which must never be what exhausts the machine."""
    if _GLIBC and memory_in_use() > above:
        _GLIBC.malloc_trim(0)


def free_memory(device: torch.device) -> int:
    """Bytes that this process may still take. Processes on one machine share its RAM."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return int(min([psutil.virtual_memory().available, *_cgroup_limits()])) // int(os.getenv("LOCAL_WORLD_SIZE", "1"))


def _cgroup_limits() -> list[int]:
    """Slurm and containers grant less memory than the machine shows."""
    try:
        group = Path(Path("/proc/self/cgroup").read_text().rpartition("::")[2].strip().lstrip("/"))
        files = [Path("/sys/fs/cgroup", folder, "memory.max") for folder in (group, *group.parents)]
        return [int(limit) for file in files if file.exists() and (limit := file.read_text().strip()).isdigit()]
    except OSError:
        return []
