"""How Numba compiles this package: at import, for the CPU at hand, and only once, as the result is kept on disk."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba import types
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba's cache would notice a change only in a kernel's own file, so this goes into each kernel's name.
_VERSION = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))

INT, FLOAT, FLAG = types.int64, types.float64, types.boolean


def floats(dimensions: int) -> Any:
    return types.Array(types.float32, dimensions, "C")


def ints(dimensions: int, dtype: Any = INT) -> Any:
    return types.Array(dtype, dimensions, "C")


def kernel(*argument_types: Any) -> Callable[[Function], Function]:
    """For a function that Python calls. It releases the GIL."""

    def compiled(function: Function) -> Any:
        function.__qualname__ += f"_{_VERSION:x}"
        try:
            return numba.njit([argument_types], nogil=True, error_model="numpy", cache=True)(function)
        except RuntimeError:  # no folder can be written to
            return numba.njit([argument_types], nogil=True, error_model="numpy")(function)

    return compiled


def inlined(function: Function) -> Function:
    """For a function that kernels call."""
    return register_jitable(error_model="numpy", forceinline=True, no_cfunc_wrapper=True)(function)
