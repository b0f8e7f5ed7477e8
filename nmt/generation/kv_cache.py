"""One decoder step for all beams, on a cache whose size is fixed for several steps at a time and is never reordered.

Each input has one row of keys per layer, holding every step of every beam side by side. A beam sees its own
ancestors through a mask, so choosing new beams moves the mask alone. When a row is full it is rebuilt without the
keys that no beam descends from, which are most. The source's keys are kept once per input.
"""

import torch
from torch import Tensor
from torch.nn import functional

from nmt.models.attention import Attention, attend
from nmt.models.batch import PackedSequence
from nmt.models.config import TransformerConfig
from nmt.models.packing import LENGTH_STEP, rounded
from nmt.models.transformer import Layer, Transformer
from nmt.ragged import Ragged

_ROOM_STEPS = 8


def bytes_per_input(shape: TransformerConfig, beams: int, max_length: int, source_length: int, value_bytes: int) -> int:
    """At worst: the cache, and the logits of one step with their copies."""
    cached = 2 * shape.decoder_layers * shape.d_model * (beams * max_length + source_length)
    return value_bytes * (cached + 3 * shape.ffn_dim * source_length) + 12 * beams * shape.vocab_size


class KVCache:
    def __init__(self, model: Transformer, sources: Ragged, beams: int) -> None:
        self._model, self._beams, self._steps, self._used = model, beams, 0, 0
        shape, device = model.config, model.device
        memory = model.encode(PackedSequence.build(sources, device))

        lengths = torch.from_numpy(sources.lengths).to(device)[:, None]
        position = torch.arange(rounded(int(sources.lengths.max()), LENGTH_STEP), device=device)
        tokens = lengths.cumsum(0) - lengths + torch.minimum(position, lengths - 1)
        self._source_bias = torch.where(position < lengths, 0.0, -torch.inf).to(memory)[:, None, None]
        self._self_attn_mask = memory.new_empty(len(sources), beams, 0)
        self._newest = torch.eye(beams, device=device).log().to(memory)  # each beam sees itself

        # Both hold [keys or values, inputs, heads, places, head width].
        self._source: dict[Attention, Tensor] = {}
        self._own: dict[Attention, Tensor] = {}
        head = torch.arange(2 * shape.heads, device=device).view(2, 1, -1, 1)
        rows = tokens[:, None] * head.numel() + head
        for layer in model.decoder.layers:
            assert isinstance(layer, Layer)
            projected = layer.encoder_attn.project(memory, "kv")
            self._source[layer.encoder_attn] = functional.embedding(
                rows, projected.view(-1, shape.d_model // shape.heads)
            )
            self._own[layer.self_attn] = self._source[layer.encoder_attn][:, :, :, :0]
        self._rebuild(torch.arange(len(sources), device=device))

    def step(self, tokens: Tensor) -> Tensor:
        """Feeds each beam's last token, [inputs, beams], and returns the decoder's output, a row for each."""
        if self._used + self._beams > self._self_attn_mask.shape[2]:
            self._rebuild(torch.arange(len(tokens), device=tokens.device))
        position = torch.tensor([self._steps], device=tokens.device)
        self._self_attn_mask[:, :, self._used : self._used + self._beams] = self._newest
        self._steps, self._used = self._steps + 1, self._used + self._beams
        return self._model.decode(tokens.flatten(), position, self._to_self, self._to_source)

    def reorder(self, parents: Tensor) -> None:
        """Makes each beam the child of the beam that `parents`, [inputs, beams], names."""
        self._self_attn_mask = self._self_attn_mask.gather(1, parents[..., None].expand_as(self._self_attn_mask))

    def keep(self, inputs: Tensor) -> None:
        """Forgets all inputs but these."""
        self._source = {block: stored.index_select(1, inputs) for block, stored in self._source.items()}
        self._source_bias = self._source_bias[inputs]
        self._rebuild(inputs)

    def _rebuild(self, inputs: Tensor) -> None:
        bias = self._self_attn_mask[inputs]
        alive = (bias == 0).any(1)
        self._used = int(alive.sum(1).max())
        size = rounded(self._used + self._beams * _ROOM_STEPS, LENGTH_STEP)
        places = alive.argsort(dim=1, descending=True, stable=True)[:, : self._used]
        kept = bias.take_along_dim(places[:, None], dim=2)
        self._self_attn_mask = functional.pad(kept, (0, size - self._used), value=-torch.inf)

        # Free places get a copy of the first, as a mask cannot hide the NaN that fresh memory may hold.
        places = functional.pad(places, (0, size - self._used))
        _, old_inputs, heads, old_size, width = next(iter(self._own.values())).shape
        rows = torch.arange(2 * old_inputs * heads, device=inputs.device).view(2, -1, heads, 1)[:, inputs]
        rows = rows * old_size + places[:, None]
        for block, own in self._own.items():
            self._own[block] = (
                functional.embedding(rows, own.view(-1, width)) if old_size else own.new_zeros(*rows.shape, width)
            )

    def _to_self(self, block: Attention, x: Tensor) -> Tensor:
        parts = block.project(x, "qkv").view(-1, self._beams, 3, block.heads, x.shape[1] // block.heads)
        parts, own = parts.permute(2, 0, 3, 1, 4), self._own[block]
        own[:, :, :, self._used - self._beams : self._used] = parts[1:]
        return attend(parts[0], own[0], own[1], self._self_attn_mask[:, None]).transpose(1, 2).reshape(x.shape)

    def _to_source(self, block: Attention, x: Tensor) -> Tensor:
        queries = block.q_proj(x).view(-1, self._beams, block.heads, x.shape[1] // block.heads).transpose(1, 2)
        keys, values = self._source[block]
        return attend(queries, keys, values, self._source_bias).transpose(1, 2).reshape(x.shape)
