"""torch's global generators, which first weights and dropout draw from."""

from contextlib import AbstractContextManager

import torch


def seed_torch(seed: int, device: torch.device) -> None:
    """Unlike torch.manual_seed, it leaves other GPUs alone."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def restoring_torch_rng(device: torch.device) -> AbstractContextManager[None]:
    return torch.random.fork_rng(devices=[device] if device.type == "cuda" else [])
