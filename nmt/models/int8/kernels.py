"""The compiled loops. Every array is contiguous, and rows of floats are padded with zeros to a multiple of PANEL.

Where a kernel takes `first` and `last`, it does that share of the work, so that threads can divide it.
"""

from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from nmt.models.int8.compiling import FLAG, FLOAT, INT, floats, inlined, ints, kernel
from nmt.models.int8.simd import (
    LANES,
    PANEL,
    all_at_most,
    dot,
    full,
    full_panel,
    get,
    hadamard,
    int_panel,
    largest,
    load,
    load_panel,
    maximum,
    minimum,
    power_of_two,
    store,
    to_floats,
    to_ints,
    total,
    totals,
)
from nmt.ragged import Ints

Floats = NDArray[np.float32]

NO_ACTIVATION, RELU, GELU, SILU = range(4)
ZERO_POINT = 128  # the instructions take inputs without a sign
_ROW_BLOCK = 128  # quantized rows that stay in cache while the weights pass by
_CACHED_KEYS = 2**15  # floats that stay in cache, with as many values, while the queries pass by


@inlined
def _exp(x: Any) -> Any:
    """To six digits, as 2^whole * 2^fraction. It keeps clear of infinity, and of the slow subnormal numbers."""
    exponent = minimum(full(100), maximum(full(-80), x * full(1.44269504)))
    whole = to_ints(exponent)
    fraction, power = exponent - to_floats(whole), full(0.00133336)
    for coefficient in (0.00967132, 0.05550411, 0.24022108, 0.69314718, 1.0):
        power = power * fraction + full(coefficient)
    return power * power_of_two(whole)


@inlined
def _row_maximum(x: Floats, row: int, width: int) -> Any:
    highest = full(-np.inf)
    for column in range(0, width, LANES):
        highest = maximum(highest, load(x, (row, column)))
    return largest(highest)


@inlined
def _quantize(x: Floats, row: int, mixed: Floats, quantized: NDArray[np.uint8], place: int) -> Any:
    """Writes x[row] to quantized[place], around ZERO_POINT, and returns the size of a step. `mixed` is scratch space.

    The Hadamard transform spreads each outlier over its vector, which leaves the other values more levels. The weights
    have been through its inverse.
    """
    highest = zero = full(0)
    for column in range(0, x.shape[1], LANES):
        values = hadamard(load(x, (row, column)))
        store(mixed, (column,), values)
        highest = maximum(highest, maximum(values, zero - values))
    step = largest(highest) / 127 + 1e-30
    inverse = full(1 / step)
    for column in range(0, x.shape[1], LANES):
        store(quantized, (place, column), to_ints(load(mixed, (column,)) * inverse + full(ZERO_POINT)))
    return step


@inlined
def _dequantized(sums: Any, step: float, terms: Floats, column: int) -> Any:
    centred = to_floats(sums) - load_panel(terms, (1, column))
    return centred * full_panel(step) * load_panel(terms, (0, column)) + load_panel(terms, (2, column))


@inlined
def _activate(x: Floats, row: int, start: int, end: int, activation: int) -> None:
    """GELU, in its tanh form, and SiLU are both x * sigmoid(a * x + b * x^3)."""
    a, b = (1.59576912, 0.07135481) if activation == GELU else (1.0, 0.0)
    for column in range(start, end, LANES):
        values = load(x, (row, column))
        if activation == RELU:
            values = maximum(full(0), values)
        else:
            values = values / (full(1) + _exp(values * (full(-a) - full(b) * values * values)))
        store(x, (row, column), values)


@kernel(floats(2), ints(3, types.int32), floats(2), INT, FLAG, floats(2), INT, INT)
def linear(
    x: Floats,
    weights: NDArray[np.int32],
    terms: Floats,
    activation: int,
    adds: bool,
    out: Floats,
    first: int,
    last: int,
) -> None:
    """Writes or `adds` to `out`, [rows, outputs], for the panels from `first` to `last`. `x` is [rows, inputs].

    `weights` is [outputs / PANEL, inputs / 4, PANEL], with the bytes for four inputs in each element.
    `terms` is [3, outputs]: each output's scale, what ZERO_POINT adds to its sum, and its bias.
    """
    block = min(len(x), _ROW_BLOCK)
    quantized, steps = np.empty((block, x.shape[1]), np.uint8), np.empty(block, np.float32)
    packed, mixed = quantized.view(np.int32), np.empty(x.shape[1], np.float32)
    for start in range(0, len(x), _ROW_BLOCK):
        rows = min(len(x) - start, _ROW_BLOCK)
        for row in range(rows):
            steps[row] = _quantize(x, start + row, mixed, quantized, row)
        for panel in range(first, last):
            column = panel * PANEL
            for row in range(0, rows, 4):
                a = b = c = d = int_panel(0)
                count = min(rows - row, 4)
                if count > 2:  # four rows share each load of the weights; with three, the last is done twice
                    for group in range(packed.shape[1]):
                        four = load_panel(weights, (panel, group, 0))
                        a, b = dot(a, packed[row, group], four), dot(b, packed[row + 1, group], four)
                        c, d = dot(c, packed[row + 2, group], four), dot(d, packed[row + count - 1, group], four)
                else:
                    for group in range(packed.shape[1]):
                        four = load_panel(weights, (panel, group, 0))
                        a, b = dot(a, packed[row, group], four), dot(b, packed[row + count - 1, group], four)
                for place in range(row, row + count):
                    result = _dequantized(a, steps[place], terms, column)
                    if adds:
                        result = result + load_panel(out, (start + place, column))
                    store(out, (start + place, column), result)
                    a, b, c = b, c, d
        if activation != NO_ACTIVATION:
            for row in range(start, start + rows):
                _activate(out, row, first * PANEL, last * PANEL, activation)


@kernel(floats(2), ints(1), FLOAT, floats(2), ints(1), floats(2))
def embed(table: Floats, ids: Ints, scale: float, position_table: Floats, positions: Ints, out: Floats) -> None:
    for row in range(len(ids)):
        if not 0 <= ids[row] < len(table) or 0 < len(position_table) <= positions[row]:
            raise IndexError("A token or a position has no embedding.")
        for column in range(0, out.shape[1], LANES):
            values = load(table, (ids[row], column)) * full(scale)
            if len(position_table):
                values = values + load(position_table, (positions[row], column))
            store(out, (row, column), values)


@kernel(floats(2), floats(2))
def multiply(x: Floats, factors: Floats) -> None:
    """In place."""
    for row in range(len(x)):
        for column in range(0, x.shape[1], LANES):
            store(x, (row, column), load(x, (row, column)) * load(factors, (row, column)))


@kernel(floats(2), floats(2), INT, FLOAT, FLAG, floats(2))
def norm(x: Floats, terms: Floats, width: int, eps: float, centres: bool, out: Floats) -> None:
    """LayerNorm if it `centres`, or else RMSNorm, over `width` columns. `terms` is [2, columns]: weight and bias."""
    for row in range(len(x)):
        sums = squares = full(0)
        for column in range(0, x.shape[1], LANES):
            values = load(x, (row, column))
            sums, squares = sums + values, squares + values * values
        mean = total(sums) / width if centres else 0.0
        scale = full(1 / np.sqrt(max(total(squares) / width - mean * mean, 0.0) + eps))
        for column in range(0, x.shape[1], LANES):
            normal = (load(x, (row, column)) - full(mean)) * scale
            store(out, (row, column), normal * load(terms, (0, column)) + load(terms, (1, column)))


@kernel(floats(2), INT, floats(4), INT)
def write_kv(projected: Floats, start: int, kv: Floats, first_slot: int) -> None:
    """Copies each row's keys and values, from column `start` on, to a slot of `kv`: [2, heads, slots, head_dim]."""
    parts, heads, _, head_dim = kv.shape
    for row in range(len(projected)):
        for part in range(parts):
            for head in range(heads):
                for i in range(0, head_dim, LANES):
                    column = start + (part * heads + head) * head_dim + i
                    store(kv, (part, head, first_slot + row, i), load(projected, (row, column)))


@inlined
def _dot_keys(queries: Floats, row: int, kv: Floats, head: int, seen: Ints, count: int, scores: Floats) -> None:
    head_dim = kv.shape[3]
    for j in range(0, count, 4):
        a = b = c = d = full(0)
        s, t, u, v = get(seen, (j,)), get(seen, (j + 1,)), get(seen, (j + 2,)), get(seen, (j + 3,))
        for i in range(0, head_dim, LANES):
            query = load(queries, (row, head * head_dim + i))
            a, b = a + query * load(kv, (0, head, s, i)), b + query * load(kv, (0, head, t, i))
            c, d = c + query * load(kv, (0, head, u, i)), d + query * load(kv, (0, head, v, i))
        store(scores, (head, j), totals(a, b, c, d))


@inlined
def _exponentiate(scores: Floats, head: int, count: int) -> Any:
    """Returns the sum, by which a softmax would go on to divide."""
    highest, sums = full(_row_maximum(scores, head, count)), full(0)
    for j in range(0, count, LANES):
        weights = _exp(load(scores, (head, j)) - highest)
        store(scores, (head, j), weights)
        sums = sums + weights
    return total(sums)


@inlined
def _weighted_values(weights: Floats, kv: Floats, head: int, seen: Ints, count: int, i: int) -> Any:
    a = b = c = d = full(0)
    for j in range(0, count, 4):
        a = a + full(get(weights, (head, j))) * load(kv, (1, head, get(seen, (j,)), i))
        b = b + full(get(weights, (head, j + 1))) * load(kv, (1, head, get(seen, (j + 1,)), i))
        c = c + full(get(weights, (head, j + 2))) * load(kv, (1, head, get(seen, (j + 2,)), i))
        d = d + full(get(weights, (head, j + 3))) * load(kv, (1, head, get(seen, (j + 3,)), i))
    return a + b + (c + d)


@kernel(floats(2), floats(4), ints(2), ints(1), ints(1), ints(1), floats(2), floats(2), INT, INT)
def attend(
    queries: Floats,
    kv: Floats,
    slots: Ints,
    lists: Ints,
    counts: Ints,
    positions: Ints,
    bias: Floats,
    out: Floats,
    first: int,
    last: int,
) -> None:
    """For the heads from `first` to `last`. Row r attends to the keys in `slots[lists[r], :counts[r]]`.

    Each row of `queries` begins with its scaled queries. `bias` is T5's: [heads, offsets from -n to n - 1], or empty.
    Keys are taken four at a time. Past the end the last one is repeated, with a weight of nothing.
    """
    head_dim, longest, reach = kv.shape[3], slots.shape[1], bias.shape[1] // 2
    scores, sums = np.zeros((last, longest + LANES), np.float32), np.empty(last, np.float32)
    if 0 < reach < longest + LANES:
        raise IndexError("A sequence is longer than the position bias reaches.")
    seen = np.empty(longest + 4, np.int64)
    # Heads go through each stage together, so that one's waits overlap another's work.
    together = max(_CACHED_KEYS // (longest * head_dim), 1)
    for start in range(first, last, together):
        heads = range(start, min(start + together, last))
        for row in range(len(queries)):
            count = counts[row]
            for j in range(count + 3):
                seen[j] = get(slots, (lists[row], min(j, count - 1)))
            for head in heads:
                _dot_keys(queries, row, kv, head, seen, count, scores)
                for j in range(0, count if reach else 0, LANES):
                    biased = load(scores, (head, j)) + load(bias, (head, reach + j - positions[row]))
                    store(scores, (head, j), biased)
                store(scores, (head, count), full(-np.inf))
            for head in heads:
                sums[head] = _exponentiate(scores, head, count)
            for head in heads:
                scale = full(1 / sums[head])
                for i in range(0, head_dim, LANES):
                    store(out, (row, head * head_dim + i), _weighted_values(scores, kv, head, seen, count, i) * scale)


@kernel(floats(2))
def log_softmax(x: Floats) -> None:
    """In place."""
    for row in range(len(x)):
        highest, sums = full(_row_maximum(x, row, x.shape[1])), full(0)
        for column in range(0, x.shape[1], LANES):
            sums = sums + _exp(load(x, (row, column)) - highest)
        normalizer = highest + full(np.log(total(sums)))
        for column in range(0, x.shape[1], LANES):
            store(x, (row, column), load(x, (row, column)) - normalizer)


@kernel(floats(2), FLOAT, floats(2), ints(2))
def topk(x: Floats, floor: float, values: Floats, ids: Ints) -> None:
    """Writes each row's largest values, in falling order, and their columns. A NaN counts as the largest.

    Values below `floor` may be left out, but for the very largest.
    """
    last = values.shape[1] - 1
    for row in range(len(x)):
        for rank in range(last + 1):
            values[row, rank], ids[row, rank] = -np.inf, 0
        for start in range(0, x.shape[1], LANES):
            if all_at_most(load(x, (row, start)), max(values[row, last], min(floor, values[row, 0]))):
                continue
            for column in range(start, start + LANES):
                value, rank = x[row, column], last
                if value <= max(values[row, last], min(floor, values[row, 0])):
                    continue
                while rank and not value <= values[row, rank - 1]:
                    values[row, rank], ids[row, rank] = values[row, rank - 1], ids[row, rank - 1]
                    rank -= 1
                values[row, rank], ids[row, rank] = value, column
