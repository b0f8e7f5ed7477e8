"""An emulated CUDA device, on which a CPU build of torch takes its CUDA branch with real numbers.

Its tensors are plain torch.Tensors on cuda:0, backed by host memory, and each operator's CUDA kernel runs the CPU's. So
autocast, autograd, GradScaler, the optimizers and DDP (with gloo for NCCL) all run. It raises on mixed devices, CPU
generators and CPU-only operators, counts launches and syncs, and can cap memory: see `tests.fakecuda.device.gpu`.

It knows nothing of real kernels' numerics or speed, of streams, Triton, NCCL, device indices or fragmentation. It needs
g++ once and uses torch's private APIs. Installing it cannot be undone, so it is given processes of its own:

    PYTHONPATH=tests/fakecuda/site:. FAKE_GPUS=2 pytest -m gpu
"""

import os
import sys
from pathlib import Path

_FOLDER = Path(__file__).parent


def emulated_environment(gpus=1):
    """In it, every Python process has the device, torchrun's workers included."""
    paths = [str(_FOLDER / "site"), str(_FOLDER.parent.parent), *filter(None, [os.getenv("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths), "FAKE_GPUS": str(gpus)}


def gpu_test_command():
    """For any GPU. It names the files that have GPU tests, since to import all the others would take seconds."""
    files = [path for path in sorted(_FOLDER.parent.rglob("test_*.py")) if b"mark.gpu" in path.read_bytes()]
    return [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "--tb=short", "-p", "no:cacheprovider", *files]
