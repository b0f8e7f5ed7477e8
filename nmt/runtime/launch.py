"""What a launcher such as torchrun tells a process about its place. Reading it needs no torch."""

import os


def is_launched() -> bool:
    return "LOCAL_RANK" in os.environ and "WORLD_SIZE" in os.environ


def is_first_process() -> bool:
    return not is_launched() or os.getenv("RANK", "0") == "0"


def local_rank() -> int:
    return int(os.getenv("LOCAL_RANK", "0"))


def local_world_size() -> int:
    return int(os.getenv("LOCAL_WORLD_SIZE", "1"))
