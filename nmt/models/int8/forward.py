"""The forward pass of `nmt.models.transformer`'s encoder or decoder, for every family, on the kernels.

It is written once and runs in two ways. Compiled, a whole pass is one call. Interpreted, it costs a small model twice
the time, but each large operation is divided among threads.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload
from numpy.typing import NDArray

from nmt.models.int8 import kernels
from nmt.models.int8.compiling import FLAG, FLOAT, INT, floats, inlined, ints, kernel
from nmt.models.int8.kernels import NO_ACTIVATION, Floats
from nmt.models.int8.simd import PANEL
from nmt.ragged import Ints
from nmt.runtime.threads import parallel_for

# Work that repays waking a thread, a fifth of a millisecond or so: in multiplications of bytes, and of floats.
_THREAD_WORK, _THREAD_ATTENTION = 2**26, 2**21
_ROWS_PER_LOAD = 8  # fetching the weights from memory takes as long as multiplying so many rows


class Linears(NamedTuple):
    """One projection of each layer, as `kernels.linear` takes it. One that a model lacks has no layers."""

    weights: NDArray[np.int32]  # [layers, outputs / PANEL, inputs / 4, PANEL]
    terms: Floats  # [layers, 3, outputs]


class Stack(NamedTuple):
    qkv: Linears
    self_out: Linears
    q: Linears
    cross_out: Linears
    fc1: Linears  # or the gate
    fc_up: Linears
    fc2: Linears
    norms: Floats  # [3 * layers + 2, 2, width]: each layer's three, then the embeddings' and the final one
    table: Floats  # [vocabulary, width]
    positions: Floats  # [positions, width], or empty
    position_bias: Floats  # as `kernels.attend` takes it
    d_model: int
    activation: int
    embed_scale: float
    norm_eps: float
    rms_norm: bool
    pre_norm: bool
    embedding_norm: bool


class Keys(NamedTuple):
    """What each row attends to: row r sees `slots[lists[r], :counts[r]]`, in the order of their positions."""

    kv: Floats  # [layers, 2, heads, slots, head_dim]; where nothing is kept for later, the layers share one
    slots: Ints  # [lists, most keys]
    lists: Ints  # [rows]
    counts: Ints  # [rows]


def _threads_for(weights: NDArray[np.int32], rows: int) -> int:
    return (rows + _ROWS_PER_LOAD) * (weights.nbytes // len(weights)) // _THREAD_WORK


def _run_linear(linears: Linears, layer: int, x: Floats, activation: int, adds: bool, out: Floats) -> None:
    arguments = x, linears.weights[layer], linears.terms[layer], activation, adds, out
    panels = out.shape[1] // PANEL
    if (threads := _threads_for(linears.weights, len(x))) > 1:
        parallel_for(partial(kernels.linear, *arguments), panels, threads)
    else:
        kernels.linear(*arguments, 0, panels)


def _run_attend(queries: Floats, kv: Floats, keys: Keys, positions: Ints, bias: Floats, out: Floats) -> None:
    work = partial(kernels.attend, queries, kv, keys.slots, keys.lists, keys.counts, positions, bias, out)
    parallel_for(work, kv.shape[1], max(out.size * keys.slots.shape[1] // _THREAD_ATTENTION, 1))


@overload(_run_linear)
def _compiled_linear(linears: Any, layer: Any, x: Any, activation: Any, adds: Any, out: Any) -> Any:
    def on_this_thread(linears: Any, layer: Any, x: Any, activation: Any, adds: Any, out: Any) -> None:
        kernels.linear(x, linears.weights[layer], linears.terms[layer], activation, adds, out, 0, out.shape[1] // PANEL)

    return on_this_thread


@overload(_run_attend)
def _compiled_attend(queries: Any, kv: Any, keys: Any, positions: Any, bias: Any, out: Any) -> Any:
    def on_this_thread(queries: Any, kv: Any, keys: Any, positions: Any, bias: Any, out: Any) -> None:
        kernels.attend(queries, kv, keys.slots, keys.lists, keys.counts, positions, bias, out, 0, kv.shape[1])

    return on_this_thread


@inlined
def project(linears: Linears, layer: int, x: Floats, activation: int = NO_ACTIVATION) -> Floats:
    out = np.empty((len(x), linears.terms.shape[2]), np.float32)
    _run_linear(linears, layer, x, activation, False, out)
    return out


def _forward(
    stack: Stack, ids: Ints, positions: Ints, own: Keys, first_slot: int, cross: Keys, queries: Floats
) -> Floats:
    rows, layers, heads, head_dim = len(ids), len(stack.qkv.weights), own.kv.shape[2], own.kv.shape[4]
    x = np.empty((rows, stack.table.shape[1]), np.float32)
    kernels.embed(stack.table, ids, stack.embed_scale, stack.positions, positions, x)
    attended = np.zeros((rows, 4 * stack.self_out.weights.shape[2]), np.float32)
    no_bias = np.empty((0, 0), np.float32)
    # Each block reads `normal` and adds to `x`. Without pre-norm, the two are one.
    normal = np.empty(x.shape, np.float32) if stack.pre_norm else x
    norm = stack.d_model, stack.norm_eps, not stack.rms_norm
    if stack.embedding_norm:
        kernels.norm(x, stack.norms[-2], *norm, x)

    for block in range(3 * layers):
        layer, kind = divmod(block, 3)
        if kind == 1 and not len(stack.q.weights):
            continue
        if stack.pre_norm:
            kernels.norm(x, stack.norms[block], *norm, normal)
        if kind == 0:  # self-attention
            projected, kv = project(stack.qkv, layer, normal), own.kv[layer % len(own.kv)]
            kernels.write_kv(projected, heads * head_dim, kv, first_slot)
            _run_attend(projected, kv, own, positions, stack.position_bias, attended)
            inner, out_proj = attended, stack.self_out
        elif kind == 1:  # cross-attention
            projected = project(stack.q, layer, normal)
            if len(queries):
                kernels.write_kv(projected, 0, queries[layer], 0)
            _run_attend(projected, cross.kv[layer], cross, positions, no_bias, attended)
            inner, out_proj = attended, stack.cross_out
        else:
            inner, out_proj = project(stack.fc1, layer, normal, stack.activation), stack.fc2
            if len(stack.fc_up.weights):
                kernels.multiply(inner, project(stack.fc_up, layer, normal))
        _run_linear(out_proj, layer, inner, NO_ACTIVATION, True, x)
        if not stack.pre_norm:
            kernels.norm(x, stack.norms[block], *norm, x)

    if stack.pre_norm:
        kernels.norm(x, stack.norms[-1], *norm, x)
    return x


_LINEARS = types.NamedTuple([ints(4, types.int32), floats(3)], Linears)
_SETTINGS = INT, INT, FLOAT, FLOAT, FLAG, FLAG, FLAG
_STACK = types.NamedTuple([*[_LINEARS] * 7, floats(3), floats(2), floats(2), floats(2), *_SETTINGS], Stack)
_KEYS = types.NamedTuple([floats(5), ints(2), ints(1), ints(1)], Keys)
_compiled_forward = kernel(_STACK, ints(1), ints(1), _KEYS, INT, _KEYS, floats(5))(_forward)
_NOT_WANTED = np.empty((0, 0, 0, 0, 0), np.float32)


def forward(
    stack: Stack, ids: Ints, positions: Ints, own: Keys, first_slot: int, cross: Keys, queries: Floats = _NOT_WANTED
) -> Floats:
    """[rows] -> hidden states, [rows, width]. The rows' keys and values go into `own.kv`, from `first_slot` on.

    An encoder ignores `cross`. `queries`, [layers, 1, heads, rows, head_dim], receives those of cross-attention.
    """
    way = _forward if _threads_for(stack.fc1.weights, len(ids)) > 1 else _compiled_forward
    return way(stack, ids, positions, own, first_slot, cross, queries)
