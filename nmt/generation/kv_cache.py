"""The KV cache: one decoder step for all beams, with keys and values that are never reordered.

In each layer an input has one row of slots, which holds the keys of every step of every beam side by side. A beam sees
its own ancestors through a mask, so choosing new beams reorders the mask alone. Here are two beams after three steps,
where x marks what a beam sees:

    slot     0 1 2 3 4 5 6 7
    step     0 0 1 1 2 2 - -
    beam 0   x . . x x . . .     both descend from beam 1 of step 1,
    beam 1   x . . x . x . .     which descends from beam 0 of step 0

When the row is full it is compacted: slots that no beam sees (1 and 2, and in a real search most) are dropped, and
free ones are added for the next few steps. Cross-attention's keys and values are kept once per input, not per beam.
"""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from nmt.models.attention import Attention, attend
from nmt.models.batch import PackedSequence
from nmt.models.config import TransformerConfig
from nmt.models.packing import LENGTH_STEP, rounded
from nmt.models.transformer import Layer, Transformer
from nmt.ragged import Ragged
from nmt.runtime.devices import to_device

_STEPS_BETWEEN_COMPACTIONS = 8  # at least


def bytes_per_input(
    config: TransformerConfig, beams: int, max_length: int, source_length: int, value_bytes: int
) -> int:
    """At worst: the cache, the encoder's activations, and the logits of one step with their copies."""
    cached = 2 * config.decoder_layers * config.attention_dim * (beams * max_length + source_length)
    return value_bytes * (cached + 3 * config.ffn_dim * source_length) + 12 * beams * config.vocab_size


class KVCache:
    def __init__(self, model: Transformer, sources: Ragged, beams: int) -> None:
        """Runs the encoder on `sources`."""
        self._model, self._beams = model, beams
        self._step = self._used_slots = 0
        device = model.device
        encoder_out = model.encode(PackedSequence.build(sources, device))

        lengths = torch.from_numpy(sources.lengths).to(device)[:, None]
        position = torch.arange(rounded(int(sources.lengths.max()), LENGTH_STEP), device=device)
        # The masks are additive: [inputs, 1, 1, source length] and [inputs, beams, slots].
        self._cross_attn_mask = torch.where(position < lengths, 0.0, -torch.inf).to(encoder_out)[:, None, None]
        self._self_attn_mask = encoder_out.new_empty(len(sources), beams, 0)
        self._new_slots_mask = torch.eye(beams, device=device).log().to(encoder_out)  # each beam sees its own

        self._slot_steps = lengths.new_empty(len(sources), 0)  # [inputs, slots]: when each slot was written
        self._bias_by_distance: Tensor | None = None  # [heads, distances]; longer ones have the bias of the last
        if position_bias := model.decoder.position_bias:
            self._bias_by_distance = position_bias(-torch.arange(position_bias.max_distance + 1, device=device))

        # The packed token at each [input, position]; padding repeats the input's last token.
        tokens = lengths.cumsum(0) - lengths + torch.minimum(position, lengths - 1)
        # A token's projection is a row for each head's key, then one for each head's value.
        row_in_token = torch.arange(2 * model.config.heads, device=device).view(2, 1, -1, 1)
        rows = tokens[:, None] * row_in_token.numel() + row_in_token

        # For each block, [keys or values, inputs, heads, source length or slots, head_dim].
        self._cross_attn_kv: dict[Attention, Tensor] = {}
        self._self_attn_kv: dict[Attention, Tensor] = {}
        for layer in model.decoder.layers:
            assert isinstance(layer, Layer)
            block = layer.encoder_attn
            kv = functional.embedding(rows, block.project(encoder_out, "kv").view(-1, block.head_dim))
            self._cross_attn_kv[block] = kv
            self._self_attn_kv[layer.self_attn] = kv[:, :, :, :0]
        self._compact(torch.arange(len(sources), device=device))

    def step(self, tokens: Tensor) -> Tensor:
        """Feeds each beam's last token, [inputs, beams], and returns the hidden states, [inputs * beams, d_model]."""
        tokens = to_device(tokens.contiguous(), self._model.device)
        if self._used_slots + self._beams > self._self_attn_mask.shape[2]:
            self._compact(torch.arange(len(tokens), device=tokens.device))
        new_slots = slice(self._used_slots, self._used_slots + self._beams)
        self._self_attn_mask[:, :, new_slots] = self._new_slots_mask
        mask = self._self_attn_mask[:, None]
        if self._bias_by_distance is not None:
            self._slot_steps[:, new_slots] = self._step
            distances = (self._step - self._slot_steps).clamp_(max=self._bias_by_distance.shape[1] - 1)
            bias = self._bias_by_distance[:, distances].transpose(0, 1).contiguous()  # [inputs, heads, slots]
            mask = mask + bias[:, :, None]
        self_attn = partial(self._self_attn, new_slots, mask)
        position = torch.full((1,), self._step, device=tokens.device)
        self._step += 1
        self._used_slots += self._beams
        return self._model.decode(tokens.flatten(), position, self_attn, self._cross_attn)

    def reorder(self, parents: Tensor) -> None:
        """Makes each beam the child of the beam that `parents`, [inputs, beams], names."""
        parents = to_device(parents, self._model.device)
        self._self_attn_mask = self._self_attn_mask.gather(1, parents[..., None].expand_as(self._self_attn_mask))

    def keep(self, inputs: Tensor) -> None:
        """Forgets all inputs but those with these indices."""
        inputs = to_device(inputs, self._model.device)
        self._cross_attn_kv = {block: kv.index_select(1, inputs) for block, kv in self._cross_attn_kv.items()}
        self._cross_attn_mask = self._cross_attn_mask[inputs]
        self._compact(inputs)

    def _compact(self, inputs: Tensor) -> None:
        """Keeps these inputs' self-attention keys and values, with the slots that a beam sees moved to the front."""
        mask = self._self_attn_mask[inputs]
        seen = (mask == 0).any(1)
        self._used_slots = int(seen.sum(1).max())
        slots = rounded(self._used_slots + self._beams * _STEPS_BETWEEN_COMPACTIONS, LENGTH_STEP)
        free = (0, slots - self._used_slots)
        # [inputs, used slots]: in the example above, [0, 3, 4, 5]. An input with fewer ends in some that stay masked.
        origins = seen.argsort(dim=1, descending=True, stable=True)[:, : self._used_slots]
        self._self_attn_mask = functional.pad(mask.take_along_dim(origins[:, None], dim=2), free, value=-torch.inf)
        if self._bias_by_distance is not None:
            self._slot_steps = functional.pad(self._slot_steps[inputs].gather(1, origins), free)

        # Free slots get a copy of slot 0, as a mask cannot hide the NaN that fresh memory may hold.
        origins = functional.pad(origins, free)
        _, old_inputs, heads, old_slots, head_dim = next(iter(self._self_attn_kv.values())).shape
        # Seen as rows of head_dim, each (keys or values, input, head) of an old tensor is a run of old_slots rows.
        runs = torch.arange(2 * old_inputs * heads, device=inputs.device).view(2, -1, heads, 1)[:, inputs]
        rows = runs * old_slots + origins[:, None]
        for block, kv in self._self_attn_kv.items():
            if old_slots:
                self._self_attn_kv[block] = functional.embedding(rows, kv.view(-1, head_dim))
            else:
                self._self_attn_kv[block] = kv.new_zeros(*rows.shape, head_dim)

    def _self_attn(self, new_slots: slice, mask: Tensor, block: Attention, x: Tensor) -> Tensor:
        """`mask` is [inputs, 1 or heads, beams, slots]."""
        qkv = block.project(x, "qkv").view(-1, self._beams, 3, block.heads, block.head_dim)
        qkv = qkv.permute(2, 0, 3, 1, 4)  # [3, inputs, heads, beams, head_dim]: an input's beams are its queries
        kv = self._self_attn_kv[block]
        kv[:, :, :, new_slots] = qkv[1:]
        output = attend(qkv[0], kv[0], kv[1], mask, block.scale)
        return output.transpose(1, 2).reshape(len(x), -1)

    def _cross_attn(self, block: Attention, x: Tensor) -> Tensor:
        queries = block.q_proj(x).view(-1, self._beams, block.heads, block.head_dim).transpose(1, 2)
        keys, values = self._cross_attn_kv[block]
        output = attend(queries, keys, values, self._cross_attn_mask, block.scale)
        return output.transpose(1, 2).reshape(len(x), -1)
