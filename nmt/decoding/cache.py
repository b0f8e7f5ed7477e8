"""One decoder step for all beams, on keys and values that are allocated once and never reordered.

Each input has one row of keys per layer, holding every step of every beam side by side. A beam sees its own
ancestors through a mask, so choosing new beams moves the mask alone. The source's keys are kept once per input.
"""

import torch
from torch import Tensor

from nmt.model.attention import attend
from nmt.model.batch import Stream
from nmt.model.shape import Shape
from nmt.model.transformer import Attention, Layer, Transformer
from nmt.ragged import Ragged


def bytes_per_input(shape: Shape, beams: int, max_length: int, source_length: int) -> int:
    """In fp32: the cache, and the logits of one step with their copies."""
    return 4 * (
        2 * shape.decoder_layers * shape.d_model * (beams * max_length + source_length) + 3 * beams * shape.vocab_size
    )


class DecoderCache:
    def __init__(self, model: Transformer, sources: Ragged, beams: int, max_length: int) -> None:
        self._model, self._beams, self._steps = model, beams, 0
        shape, device = model.shape, model.device
        memory = model.encode(Stream.build(sources, shape.heads, device))

        lengths = torch.from_numpy(sources.lengths).to(device)[:, None]
        position = torch.arange(int(sources.lengths.max()), device=device)
        tokens = lengths.cumsum(0) - lengths + torch.minimum(position, lengths - 1)
        self._source_bias = torch.where(position < lengths, 0.0, -torch.inf).to(memory)[:, None, None]
        self._own_bias = memory.new_empty(len(sources), beams, 0)
        self._newest = torch.eye(beams, device=device).log().to(memory)  # each beam sees itself

        self._layers = [layer for layer in model.decoder.layers if isinstance(layer, Layer)]
        self._stored: dict[Attention, Tensor] = {}  # [keys or values, inputs, heads, places, head width]
        for layer in self._layers:
            cross = torch.stack([layer.encoder_attn.k_proj(memory), layer.encoder_attn.v_proj(memory)])
            self._stored[layer.encoder_attn] = self._by_head(cross[:, tokens]).contiguous()
            size = (2, len(sources), shape.heads, beams * max_length, shape.d_model // shape.heads)
            self._stored[layer.self_attn] = memory.new_empty(size)

    def step(self, tokens: Tensor) -> Tensor:
        """Feeds each beam's last token, [inputs, beams], and returns the logits of its next one."""
        self._own_bias = torch.cat([self._own_bias, self._newest.expand(len(tokens), -1, -1)], dim=2)
        position = torch.tensor([self._steps], device=tokens.device)
        self._steps += 1
        hidden = self._model.decode(tokens.flatten(), position, self._to_self, self._to_source)
        return self._model.logits(hidden).view(*tokens.shape, -1)

    def branch(self, parents: Tensor) -> None:
        """Makes each beam the child of the beam that `parents`, [inputs, beams], names."""
        self._own_bias = self._own_bias.take_along_dim(parents[..., None], dim=1)

    def keep(self, inputs: Tensor) -> None:
        """Forgets all inputs but these."""
        used = self._steps * self._beams
        for layer in self._layers:
            own = self._stored[layer.self_attn]
            own[:, : len(inputs), :, :used] = own[:, inputs, :, :used]
            self._stored[layer.self_attn] = own[:, : len(inputs)]
            self._stored[layer.encoder_attn] = self._stored[layer.encoder_attn][:, inputs]
        self._source_bias, self._own_bias = self._source_bias[inputs], self._own_bias[inputs]

    def _to_self(self, block: Attention, x: Tensor) -> Tensor:
        stored = self._stored[block][:, :, :, : self._steps * self._beams]
        for part, projection in zip(stored, (block.k_proj, block.v_proj), strict=True):
            part[:, :, -self._beams :] = self._by_head(projection(x).unflatten(0, (-1, self._beams)))
        return self._attend(block, x, stored, self._own_bias[:, None])

    def _to_source(self, block: Attention, x: Tensor) -> Tensor:
        return self._attend(block, x, self._stored[block], self._source_bias)

    def _attend(self, block: Attention, x: Tensor, stored: Tensor, bias: Tensor) -> Tensor:
        queries = self._by_head(block.q_proj(x).unflatten(0, (-1, self._beams)))
        return attend(queries, stored[0], stored[1], bias).transpose(1, 2).reshape(x.shape)

    def _by_head(self, x: Tensor) -> Tensor:
        """[..., places, width] -> [..., heads, places, head width]."""
        return x.unflatten(-1, (self._model.shape.heads, -1)).transpose(-3, -2)
