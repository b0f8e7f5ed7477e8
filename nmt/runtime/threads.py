"""Shares torch's number of threads among Python threads, for work that releases the GIL."""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_THREADS = 1024


def threaded_map(work: Callable[[Item, threading.Event], Result], items: Sequence[Item]) -> list[Result]:
    """A thread for each item. The event asks `work` to give up, after Ctrl-C or another thread's error."""
    threads, stop = torch.get_num_threads(), threading.Event()
    if len(items) == 1:
        return [work(items[0], stop)]

    def with_a_share(item: Item) -> Result:
        torch.get_num_threads()  # a thread's first call would undo the next line
        torch.set_num_threads(max(threads // len(items), 1))
        return work(item, stop)

    try:
        with ThreadPoolExecutor(len(items)) as pool:
            try:
                futures = [pool.submit(with_a_share, item) for item in items]
                for future in as_completed(futures):
                    future.result()
            finally:
                stop.set()
    finally:
        torch.set_num_threads(threads)  # the number is each thread's own, but new threads start from the last one set
    return [future.result() for future in futures]


def parallel_for(work: Callable[[int, int], None], count: int, most_threads: int) -> None:
    """Calls `work(first, last)` on even shares of range(count)."""
    threads = min(torch.get_num_threads(), count, most_threads)
    if threads == 1:
        work(0, count)
        return
    bounds = [count * share // threads for share in range(threads + 1)]
    others = [_pool(os.getpid()).submit(work, bounds[share], bounds[share + 1]) for share in range(1, threads)]
    work(0, bounds[1])
    for future in others:
        future.result()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, as threads do not survive a fork. They start when they are first needed."""
    return ThreadPoolExecutor(_MAX_THREADS, "nmt")
