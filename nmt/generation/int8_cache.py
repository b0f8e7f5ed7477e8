"""The KV cache of a model in int8. Each row's keys go to the next free slot, and never move.

A row has the list of its ancestors' slots, which attention follows. So dead beams cost nothing, and choosing new beams
reorders those lists alone.
"""

import math

import numpy as np
import torch
from torch import Tensor

from nmt.generation.choice import Candidates
from nmt.models.int8 import kernels
from nmt.models.int8.forward import Keys
from nmt.models.int8.transformer import Int8Transformer, rows_of
from nmt.ragged import Ints, Ragged

_FIRST_STEPS = 16  # for which there is room at first


class Int8Cache:
    """A `Scorer`."""

    def __init__(self, model: Int8Transformer, sources: Ragged, beams: int) -> None:
        self._model, self._cross = model, model.cross_keys(sources)
        self._slots = np.empty((len(sources), 0), np.int64)  # [rows, steps]
        # With an odd number of slots, the heads do not all fall into the same sets of the CPU's cache.
        self._kv = model.empty_kv(model.config.decoder_layers, len(sources) * beams * _FIRST_STEPS + 1)
        self._used_slots = 0

    def step(self, tokens: Ints) -> None:
        (rows, position), used = self._slots.shape, self._used_slots
        if used + rows > self._kv.shape[3]:
            old, self._kv = self._kv, self._model.empty_kv(len(self._kv), 2 * used + 1)
            self._kv[:, :, :, :used] = old[:, :, :, :used]
        self._slots = np.concatenate([self._slots, np.arange(used, used + rows)[:, None]], axis=1)
        positions = np.array([position] * rows)
        own = Keys(self._kv, self._slots, np.arange(rows), positions + 1)
        self._hidden = self._model.decode(np.ascontiguousarray(tokens), positions, own, used, self._cross)
        self._used_slots += rows

    def logits(self) -> Tensor:
        return torch.from_numpy(self._model.logits(self._hidden))

    def reorder(self, parents: Ints) -> None:
        self._cross, self._slots = rows_of(self._cross, parents), self._slots.take(parents, axis=0)

    def log_softmax(self, logits: Tensor) -> Tensor:
        kernels.log_softmax(logits.numpy())
        return logits

    def topk(self, scores: Tensor, count: int, floor: float = -math.inf) -> Candidates:
        x = scores.numpy()
        values, ids = np.empty((len(x), count), np.float32), np.empty((len(x), count), np.int64)
        kernels.topk(x, floor, values, ids)
        return values, ids
