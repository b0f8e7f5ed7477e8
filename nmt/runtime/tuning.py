"""Settings of the whole process that make it faster. The command line turns them on; a Python host must ask."""

import ctypes
import gc
import mmap
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4  # from glibc's malloc.h
_KEPT_BYTES, _NO_LIMIT = 2**31 - 1, -1
_OPEN_FILES = 10_240

_glibc: ctypes.CDLL | None = None  # once the process is tuned


def tune_process() -> None:
    """Makes glibc keep up to 2 GB of freed memory for reuse, for the rest of the process. It cannot be undone.

    Left alone, glibc hands each large tensor's pages back to the kernel, and faulting them in again is slow.
    """
    global _glibc
    if platform.libc_ver()[0] == "glibc":
        _glibc = ctypes.CDLL(None)
        _glibc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        _glibc.mallopt(_M_MMAP_MAX, 0)


@contextmanager
def reserved_heap(expected_bytes: int) -> Iterator[None]:
    """In a tuned process, keeps any amount of freed memory, and gives the heap huge pages to grow into."""
    if not (_glibc and expected_bytes):
        yield
        return
    _glibc.mallopt(_M_TRIM_THRESHOLD, _NO_LIMIT)
    _glibc.malloc.restype = ctypes.c_void_p
    size = ctypes.c_size_t(expected_bytes)
    if start := _glibc.malloc(size):  # addresses take no memory until they are used
        _glibc.madvise(ctypes.c_void_p(start - start % mmap.PAGESIZE), size, mmap.MADV_HUGEPAGE)
        _glibc.free(ctypes.c_void_p(start))
    try:
        yield
    finally:
        _glibc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)


@contextmanager
def returning_freed_memory() -> Iterator[None]:
    """In a tuned process, large blocks go back to the system as they are freed: slower, but nothing fragments."""
    if not _glibc:
        yield
        return
    _glibc.malloc_trim(0)
    _glibc.mallopt(_M_MMAP_THRESHOLD, 2**18)
    _glibc.mallopt(_M_MMAP_MAX, 2**16)
    try:
        yield
    finally:
        _glibc.mallopt(_M_MMAP_MAX, 0)


def memory_in_use() -> int:
    return psutil.Process().memory_info().rss


def release_freed_memory(above: float) -> None:
    """Kept memory fragments and can double a process, which must never be what exhausts the machine."""
    if _glibc and memory_in_use() > above:
        _glibc.malloc_trim(0)


@contextmanager
def many_open_files() -> Iterator[None]:
    """Each memory map holds a file open, and hundreds of corpora would pass the usual limit of 1,024."""
    if sys.platform == "win32":
        yield
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < _OPEN_FILES:
        resource.setrlimit(resource.RLIMIT_NOFILE, (_OPEN_FILES if hard < 0 else min(hard, _OPEN_FILES), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@contextmanager
def loading_for_good() -> Iterator[None]:
    """For imports and a model that stay until the process ends: the garbage collector need never go through them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
