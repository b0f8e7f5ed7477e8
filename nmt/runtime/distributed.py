"""The processes of one command, be they one or hundreds."""

import atexit
import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from nmt.config.schema import Device
from nmt.errors import NmtError, RunError
from nmt.runtime.devices import choose_device

Value = TypeVar("Value")


class Cluster:
    """Gradients travel over NCCL or gloo. Decisions travel over a gloo group of their own, which may wait for as long
    as tokenizing or saving takes, yet fails at once if a process dies."""

    def __init__(self, device: Device, *, join: bool = True) -> None:
        self.device = choose_device(device)
        self.rank, self.size = 0, 1
        self.launched = join and "LOCAL_RANK" in os.environ and "WORLD_SIZE" in os.environ
        if self.launched:
            self._join()
        self.distributed = self.launched and dist.is_initialized()

    def _join(self) -> None:
        from accelerate import PartialState

        wanted, gpus = int(os.getenv("LOCAL_WORLD_SIZE", "1")), torch.cuda.device_count()
        if self.device.type == "cuda" and wanted > gpus:
            raise RunError(f"{wanted} processes were started on a machine with {gpus} GPUs. Start one per GPU.")
        state = PartialState(cpu=self.device.type == "cpu")  # without `cpu`, each process would train alone
        self.device, self.rank, self.size = state.device, state.process_index, state.num_processes
        if self.size != int(os.environ["WORLD_SIZE"]):
            raise RunError(f"Only {self.size} of {os.environ['WORLD_SIZE']} processes joined. Launch with torchrun.")

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def gather(self, value: Value) -> list[Value]:
        """Every process's value, on every process."""
        values = [value] * self.size
        if self.distributed:
            dist.all_gather_object(values, value, group=_control_group())
        return values

    def from_main(self, values: Iterator[Value]) -> Iterator[Value]:
        """The first process's values, on every process. The others never advance their own iterator."""
        while True:
            with self.sync_errors():
                value = next(values, None) if self.is_main else None
            if (shared := self.gather(value)[0]) is None:
                return
            yield shared

    def sum(self, *values: float) -> list[float]:
        sums = torch.tensor(values, dtype=torch.float64)
        if self.distributed:
            dist.all_reduce(sums, group=_control_group())
        return sums.tolist()

    @contextmanager
    def sync_errors(self) -> Iterator[None]:
        """A refusal inside the block, on any process, is raised on all. The block must not communicate."""
        failure = None
        try:
            yield
        except NmtError as error:
            failure = error
        for shared in self.gather(failure):
            if shared:
                raise failure or shared


@functools.cache
def _control_group() -> Any:
    atexit.register(_leave)
    return dist.new_group(backend="gloo", timeout=timedelta(days=2))


def _leave() -> None:
    """A group's threads end only with its last reference, and abort the process if they outlive the interpreter."""
    _control_group.cache_clear()
    if dist.is_initialized():
        dist.destroy_process_group()
