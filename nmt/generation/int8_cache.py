"""The KV cache of a model in int8. Each row's keys go to the next free slot, and never move.

A row has the list of its ancestors' slots, which attention follows. So dead beams cost nothing, and choosing new beams
reorders those lists alone.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from nmt.generation.choice import Candidates
from nmt.models.int8 import kernels
from nmt.models.int8.kernels import Floats
from nmt.models.int8.layers import Visible
from nmt.models.int8.transformer import CrossAttention, Int8Transformer
from nmt.ragged import Ints, Ragged

_FIRST_STEPS = 16  # for which there is room at first


class Int8Cache:
    """A `Scorer`."""

    def __init__(self, model: Int8Transformer, sources: Ragged, beams: int) -> None:
        self._model, self._cross_attn = model, CrossAttention(model, sources)
        self._inputs = np.arange(len(sources))  # [rows]
        self._slots = np.empty((len(sources), 0), np.int64)  # [rows, steps]
        self._kv = model.empty_kv(len(model.decoder.layers), len(sources) * beams * _FIRST_STEPS)
        self._used_slots = 0

    def step(self, tokens: Ints) -> None:
        (rows, position), used = self._slots.shape, self._used_slots
        if used + rows > self._kv.shape[3]:
            old, self._kv = self._kv, self._model.empty_kv(len(self._kv), 2 * used)
            self._kv[:, :, :, :used] = old[:, :, :, :used]
        lists, positions = np.arange(rows), np.zeros(rows, np.int64) + position
        self._slots = np.concatenate([self._slots, lists[:, None] + used], axis=1)
        self_attn = partial(self._self_attn, Visible(self._slots, lists, positions + 1, positions))
        self._hidden = self._model.decoder(tokens, positions, self_attn, partial(self._cross_attn, self._inputs))
        self._used_slots += rows

    def logits(self) -> Tensor:
        return torch.from_numpy(self._model.logits(self._hidden))

    def reorder(self, parents: Ints) -> None:
        self._inputs, self._slots = self._inputs[parents], self._slots.take(parents, axis=0)

    def log_softmax(self, logits: Tensor) -> Tensor:
        kernels.log_softmax(logits.numpy())
        return logits

    def topk(self, scores: Tensor, count: int) -> Candidates:
        x = scores.numpy()
        values, ids = np.empty((len(x), count), np.float32), np.empty((len(x), count), np.int64)
        kernels.topk(x, values, ids)
        return values, ids

    def _self_attn(self, visible: Visible, layer: int, qkv: Floats) -> Floats:
        return self._model.self_attention(self._model.decoder, qkv, self._kv[layer], self._used_slots, visible)
