"""Choosing the device and the precision. What was asked for is used or refused, never replaced."""

import os
import timeit
from pathlib import Path
from typing import get_args

import psutil
import torch

from nmt.config.schema import Device, Precision
from nmt.errors import ConfigError, require_choice
from nmt.runtime.launch import local_world_size

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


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


def choose_precision(name: Precision, device: torch.device, *, allow_fp16: bool = True) -> Precision:
    """`allow_fp16` is about `auto` alone."""
    require_choice("precision", name, get_args(Precision))
    if device.type == "cpu":
        features = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        return name if name != "auto" else "bf16" if features else "fp32"  # emulated bf16 is ten times slower
    if torch.cuda.is_bf16_supported(including_emulation=False):
        return name if name != "auto" else "bf16"
    if name == "bf16":
        raise ConfigError(f"The {torch.cuda.get_device_name(device)} has no bf16. Set the precision to fp16 or fp32.")
    return name if name != "auto" else "fp16" if allow_fp16 else "fp32"


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Sends a small tensor from the host, without waiting for the work that the device has queued."""
    return tensor.to(device, non_blocking=True)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return f"cpu ({torch.get_num_threads()} thread{'s' * (torch.get_num_threads() > 1)})"


def matmul_flops(device: torch.device, dtype: torch.dtype, size: int) -> float:
    """FLOP/s in the fastest of several products of square matrices."""
    matrix = torch.randn(size, size, generator=torch.Generator().manual_seed(0)).to(device, dtype)
    return float(2 * size**3 / min(timeit.repeat(lambda: (matrix @ matrix.T)[0, 0].item(), number=1, repeat=20)))


def free_memory(device: torch.device) -> int:
    """Bytes that this process may still take. Processes on one machine share its RAM."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return int(min([psutil.virtual_memory().available, *_cgroup_limits()])) // local_world_size()


def _cgroup_limits() -> list[int]:
    """Slurm and containers grant less memory than the machine shows."""
    try:
        group = Path(Path("/proc/self/cgroup").read_text().rpartition("::")[2].strip().lstrip("/"))
        files = [Path("/sys/fs/cgroup", folder, "memory.max") for folder in (group, *group.parents)]
        return [int(limit) for file in files if file.exists() and (limit := file.read_text().strip()).isdigit()]
    except OSError:
        return []
