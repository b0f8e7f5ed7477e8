"""The KV cache: one decoder step for all beams, with keys and values that are never reordered.

In each layer an input has one line of slots, which holds the keys of every step of every beam side by side. A beam sees
its own ancestors through a mask, so choosing new beams reorders the mask alone. Here are two beams after three steps,
where x marks what a beam sees:

    slot     0 1 2 3 4 5 6 7
    step     0 0 1 1 2 2 - -
    beam 0   x . . x x . . .     both descend from beam 1 of step 1,
    beam 1   x . . x . x . .     which descends from beam 0 of step 0

When the line is full it is compacted: slots that no beam sees (1 and 2, and in a real search most) are dropped, and
free ones are added for the next few steps. Cross-attention's keys and values are kept once per input, not per beam.

The mask is kept on the host, so that nothing here waits for a GPU.
"""

import math
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from nmt.generation.choice import Candidates, best_tokens, on_host
from nmt.models.attention import Attention, attend
from nmt.models.batch import PackedSequence
from nmt.models.config import TransformerConfig
from nmt.models.packing import LENGTH_STEP, packed_size, rounded
from nmt.models.transformer import Layer, Transformer
from nmt.ragged import Ints, Ragged, ranks_in_runs
from nmt.runtime.devices import to_device

_STEPS_BETWEEN_COMPACTIONS = 8  # at least
_SPARSE = 0.93  # with a lower share of live beams, a CPU gains by leaving the dead ones out of the matmuls


def bytes_per_input(
    config: TransformerConfig, beams: int, max_length: int, source_length: int, value_bytes: int
) -> int:
    """At worst: the cache, the encoder's activations, and the logits of one step with their copies."""
    cached = 2 * config.decoder_layers * config.attention_dim * (beams * max_length + source_length)
    return value_bytes * (cached + 3 * config.ffn_dim * source_length) + 12 * beams * config.vocab_size


class KVCache:
    """A `Scorer`. Attention works on a grid of [inputs, beams] cells, of which each row has one."""

    def __init__(self, model: Transformer, sources: Ragged, beams: int) -> None:
        self._model, self._beams = model, beams
        self._step = self._used_slots = 0
        device = model.device
        encoder_out = model.encode(PackedSequence.build(sources, device))

        lengths = self._on_device(sources.lengths)[:, None]
        position = torch.arange(rounded(int(sources.lengths.max()), LENGTH_STEP), device=device)
        self._shown, self._hidden_key = encoder_out.new_zeros(()), encoder_out.new_full((), -torch.inf)
        self._cross_attn_mask = self._additive(position < lengths)[:, None, None]  # [inputs, 1, 1, source length]

        self._inputs = np.arange(len(sources))  # [rows]
        self._seen = np.zeros((len(sources), 0), bool)  # [rows, slots]
        self._slot_steps = np.zeros((len(sources), 0), np.int64)  # [inputs, slots]: when each slot was written
        self._bias_by_distance: Tensor | None = None  # [heads, distances]; longer ones have the bias of the last
        if position_bias := model.decoder.position_bias:
            self._bias_by_distance = position_bias(-torch.arange(position_bias.max_distance + 1, device=device))

        # The packed token at each [input, position]; padding repeats the input's last token.
        tokens = lengths.cumsum(0) - lengths + torch.minimum(position, lengths - 1)
        # A token's projection is a vector for each head's key, then one for each head's value.
        vector_in_token = torch.arange(2 * model.config.heads, device=device).view(2, 1, -1, 1)
        vectors = tokens[:, None] * vector_in_token.numel() + vector_in_token

        # For each block, [keys or values, inputs, heads, source length or slots, head_dim].
        self._cross_attn_kv: dict[Attention, Tensor] = {}
        self._self_attn_kv: dict[Attention, Tensor] = {}
        for layer in model.decoder.layers:
            assert isinstance(layer, Layer)
            block = layer.encoder_attn
            kv = functional.embedding(vectors, block.project(encoder_out, "kv").view(-1, block.head_dim))
            self._cross_attn_kv[block] = kv
            self._self_attn_kv[layer.self_attn] = kv[:, :, :, :0]

    def step(self, tokens: Ints) -> None:
        self._make_room()
        beams, rows = self._beams, len(tokens)
        cells, cell_count = self._inputs * beams + ranks_in_runs(self._inputs), len(self._slot_steps) * beams
        new_slots = slice(self._used_slots, self._used_slots + beams)
        self_attn = partial(self._self_attn, new_slots, self._self_attn_mask(cells, new_slots))
        position = torch.full((1,), self._step, device=self._model.device)
        self._step += 1
        self._used_slots += beams

        # An empty cell copies row 0. Rows are repeated up to a round number, as each new one costs a CPU new kernels.
        row_of_cell, padded_rows = np.zeros(cell_count, np.int64), np.arange(min(packed_size(rows), cell_count)) % rows
        row_of_cell[cells] = np.arange(rows)
        is_sparse = self._model.device.type == "cpu" and len(padded_rows) < _SPARSE * cell_count
        self._gathers = (self._on_device(row_of_cell), self._on_device(cells[padded_rows])) if is_sparse else None
        ids = self._on_device(tokens[padded_rows if is_sparse else row_of_cell])
        self._hidden = self._model.decode(ids, position, self_attn, self._cross_attn)
        if rows < cell_count and not is_sparse:
            self._hidden = self._hidden.index_select(0, self._on_device(cells[padded_rows]))

    def logits(self) -> Tensor:
        return self._model.logits(self._hidden)[: len(self._inputs)].float()

    def reorder(self, parents: Ints) -> None:
        self._inputs, self._seen = self._inputs[parents], self._seen[parents]

    def log_softmax(self, logits: Tensor) -> Tensor:
        return torch.log_softmax(logits, -1, out=logits)

    def topk(self, scores: Tensor, count: int, floor: float = -math.inf) -> Candidates:
        return on_host(*best_tokens(scores, count))

    def _on_device(self, array: NDArray[np.generic]) -> Tensor:
        return to_device(torch.from_numpy(array), self._model.device)

    def _additive(self, visible: Tensor) -> Tensor:
        return torch.where(visible, self._shown, self._hidden_key)

    def _self_attn_mask(self, cells: Ints, new_slots: slice) -> Tensor:
        """[inputs, 1 or heads, beams, slots in use]. Each cell, even an empty one, sees its own new slot."""
        inputs, slots = self._slot_steps.shape
        visible = np.zeros((inputs, self._beams, slots), bool)
        by_cell = visible.reshape(-1, slots)
        by_cell[cells] = self._seen
        visible[:, :, new_slots] = np.eye(self._beams, dtype=bool)
        self._seen, self._slot_steps[:, new_slots] = by_cell[cells], self._step
        in_use = rounded(new_slots.stop, LENGTH_STEP)
        mask = self._additive(self._on_device(visible[:, None, :, :in_use].copy()))
        if self._bias_by_distance is None:
            return mask
        distances = np.minimum(self._step - self._slot_steps[:, :in_use], self._bias_by_distance.shape[1] - 1)
        bias = self._bias_by_distance[:, self._on_device(distances)].transpose(0, 1).contiguous()
        return mask + bias[:, :, None]

    def _make_room(self) -> None:
        """Finished inputs leave in steps of about an eighth: leaving costs a copy, and a new size new kernels."""
        inputs, slots = self._slot_steps.shape
        is_done = np.bincount(self._inputs, minlength=inputs) == 0
        live = inputs - int(np.count_nonzero(is_done))
        if (size := rounded(live, 1 << max(live.bit_length() - 3, 0))) < inputs:
            kept = np.sort(is_done.argsort(kind="stable")[:size])
            on_device = self._on_device(kept)
            rows = self._on_device(np.stack([kept, inputs + kept]))
            for block, kv in self._cross_attn_kv.items():  # on a CPU, far quicker than to select along dimension 1
                self._cross_attn_kv[block] = functional.embedding(rows, kv.view(2 * inputs, -1)).unflatten(
                    2, kv.shape[2:]
                )
            self._cross_attn_mask = self._cross_attn_mask[on_device]
            self._inputs = np.searchsorted(kept, self._inputs)
            self._compact(kept)
        elif self._used_slots + self._beams > slots:
            self._compact(np.arange(inputs))

    def _compact(self, kept: Ints) -> None:
        """Keeps these inputs' self-attention keys and values, with the slots that a beam sees moved to the front."""
        old_inputs, old_slots = self._slot_steps.shape
        visible = np.zeros((len(kept), self._beams, old_slots), bool)
        visible[self._inputs, ranks_in_runs(self._inputs)] = self._seen
        seen = visible.any(1)
        self._used_slots = used = int(seen.sum(1).max())
        slots = rounded(used + self._beams * _STEPS_BETWEEN_COMPACTIONS, LENGTH_STEP)
        # [inputs, slots]: in the example above, [0, 3, 4, 5]. An input with fewer ends in some that stay masked.
        # Free slots get a copy of slot 0, as a mask cannot hide the NaN that fresh memory may hold.
        origins, steps = np.zeros((2, len(kept), slots), np.int64)
        origins[:, :used] = (~seen).argsort(axis=1, kind="stable")[:, :used]
        steps[:, :used] = self._slot_steps[kept[:, None], origins[:, :used]]
        moved = np.zeros((len(self._inputs), slots), bool)
        moved[:, :used] = np.take_along_axis(self._seen, origins[self._inputs, :used], axis=1)
        self._seen, self._slot_steps = moved, steps

        # Seen as vectors of head_dim, each (keys or values, input, head) of an old tensor is a run of old_slots.
        heads, head_dim = self._model.config.heads, self._model.config.head_dim
        runs = np.arange(2 * old_inputs * heads).reshape(2, -1, heads, 1)[:, kept]
        vectors = self._on_device(runs * old_slots) + self._on_device(origins)[:, None]
        for block, kv in self._self_attn_kv.items():
            if old_slots:
                self._self_attn_kv[block] = functional.embedding(vectors, kv.view(-1, head_dim))
            else:
                self._self_attn_kv[block] = kv.new_zeros(*vectors.shape, head_dim)

    def _self_attn(self, new_slots: slice, mask: Tensor, block: Attention, x: Tensor) -> Tensor:
        qkv = self._to_cells(block.project(x, "qkv")).view(-1, self._beams, 3, block.heads, block.head_dim)
        qkv = qkv.permute(2, 0, 3, 1, 4)  # [3, inputs, heads, beams, head_dim]: an input's beams are its queries
        kv = self._self_attn_kv[block]
        kv[:, :, :, new_slots] = qkv[1:]
        keys, values = kv[:, :, :, : mask.shape[3]]
        return self._to_rows(attend(qkv[0], keys, values, mask, block.scale))

    def _cross_attn(self, block: Attention, x: Tensor) -> Tensor:
        queries = self._to_cells(block.q_proj(x)).view(-1, self._beams, block.heads, block.head_dim).transpose(1, 2)
        keys, values = self._cross_attn_kv[block]
        return self._to_rows(attend(queries, keys, values, self._cross_attn_mask, block.scale))

    def _to_cells(self, x: Tensor) -> Tensor:
        return x.index_select(0, self._gathers[0]) if self._gathers else x

    def _to_rows(self, attended: Tensor) -> Tensor:
        """From [inputs, heads, beams, head_dim]."""
        by_cell = attended.transpose(1, 2).reshape(len(attended) * self._beams, -1)
        return by_cell.index_select(0, self._gathers[1]) if self._gathers else by_cell
