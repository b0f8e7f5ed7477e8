"""The processes of one command, be they one or hundreds."""

import functools
import itertools
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar

import psutil
import torch
import torch.distributed as dist
from torch.distributed.distributed_c10d import PrefixStore, Store
from torch.distributed.rendezvous import rendezvous

from nmt.config.schema import Device
from nmt.errors import Interrupted, NmtError, RunError
from nmt.runtime.devices import choose_device
from nmt.runtime.launch import is_launched, local_rank, local_world_size

Value = TypeVar("Value")

_GLOO_INTERFACE = "GLOO_SOCKET_IFNAME"
_group_numbers = itertools.count()


class Cluster:
    """Gradients travel over NCCL or gloo. Decisions travel over a gloo group of their own, which may wait for as long
    as tokenizing or saving takes, yet fails at once if a process dies.

    A default process group that the host has made is used and left alone. One made here ends with `close`.
    """

    def __init__(self, device: Device, *, join: bool = True) -> None:
        self.device = choose_device(device)
        self.rank, self.size = 0, 1
        self.distributed = join and is_launched()
        self._control_group: Any = None
        self._owns_default_group = False
        self._shared_failure: NmtError | None = None  # the last that all processes raised together
        if self.distributed:
            with _gloo_between_nodes():
                self._join()

    def _join(self) -> None:
        if self.device.type == "cuda":
            if local_world_size() > (gpus := torch.cuda.device_count()):
                raise RunError(
                    f"{local_world_size()} processes were started on a machine with {gpus} GPUs. Start one per GPU."
                )
            self.device = torch.device("cuda", local_rank())
            torch.cuda.set_device(self.device)
        if not dist.is_initialized():
            store, rank, size = _rendezvous()
            # The store outlives a group, and a later one must not read the addresses that an earlier one left.
            prefix = f"nmt/{os.getenv('TORCHELASTIC_RESTART_COUNT', '0')}/{next(_group_numbers)}"
            backend = "nccl" if self.device.type == "cuda" else "gloo"
            dist.init_process_group(backend, store=PrefixStore(prefix, store), rank=rank, world_size=size)
            self._owns_default_group = True
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self._control_group = dist.new_group(backend="gloo", timeout=timedelta(days=2))

    def close(self) -> None:
        """A group's threads end only with its last reference, and abort the process if they outlive the interpreter."""
        group, self._control_group = self._control_group, None
        error = sys.exception()
        in_lockstep = error is None or error is self._shared_failure or isinstance(error, Interrupted)
        # NCCL would wait for processes that are stuck in a collective, and this one would never report its error.
        ends_default_group = self._owns_default_group and (in_lockstep or self.device.type == "cpu")
        if group is not None and dist.is_initialized():
            dist.destroy_process_group(None if ends_default_group else group)

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def gather(self, value: Value) -> list[Value]:
        """Every process's value, on every process."""
        values = [value] * self.size
        if self.distributed:
            dist.all_gather_object(values, value, group=self._control_group)
        return values

    def broadcast(self, value: Value) -> Value:
        """The first process's value, on every process."""
        values = [value]
        if self.distributed:
            dist.broadcast_object_list(values, 0, group=self._control_group)
        return values[0]

    def from_main(self, values: Iterator[Value]) -> Iterator[Value]:
        """The first process's values, on every process. The others never advance their own iterator."""
        while True:
            with self.sync_errors():
                value = next(values, None) if self.is_main else None
            if (shared := self.broadcast(value)) is None:
                return
            yield shared

    def sum(self, *values: float) -> list[float]:
        if not self.distributed:
            return list(values)
        sums = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(sums, group=self._control_group)
        return sums.tolist()

    @contextmanager
    def sync_errors(self) -> Iterator[None]:
        """An NmtError inside the block, on any process, is raised on all. The block must not communicate."""
        failure = None
        try:
            yield
        except NmtError as error:
            failure = error
        if self.sum(failure is not None)[0]:
            first = next(filter(None, self.gather(failure)))
            self._shared_failure = failure or first
            raise self._shared_failure


@contextmanager
def _gloo_between_nodes() -> Iterator[None]:
    """gloo listens at the host name's address, which Debian and Ubuntu make a loopback one that no other node reaches.

    There it is given the interface that NCCL would take.
    """
    on_one_machine = os.getenv("MASTER_ADDR") in ("localhost", "127.0.0.1") or (
        int(os.environ["WORLD_SIZE"]) == local_world_size()
    )
    interface = None if on_one_machine or _GLOO_INTERFACE in os.environ else _interface_in_place_of_loopback()
    if interface:
        os.environ[_GLOO_INTERFACE] = interface
    try:
        yield
    finally:
        if interface:
            del os.environ[_GLOO_INTERFACE]


def _interface_in_place_of_loopback() -> str | None:
    with suppress(OSError):  # with a name that does not resolve, gloo takes loopback too
        if not socket.gethostbyname(socket.gethostname()).startswith("127."):
            return None
    states = psutil.net_if_stats()
    usable = [
        name
        for name, addresses in psutil.net_if_addrs().items()
        if name in states and states[name].isup and not name.startswith(("lo", "docker", "virbr"))
        if any(address.family == socket.AF_INET for address in addresses)
    ]
    preferred = tuple((os.getenv("NCCL_SOCKET_IFNAME") or "ib").lstrip("=").split(","))
    return min(usable, key=lambda name: not name.startswith(preferred), default=None)


@functools.cache
def _rendezvous() -> tuple[Store, int, int]:
    """The launcher's store, this process's rank and the number of processes."""
    return next(rendezvous("env://"))
