"""The ways to tell a model the order of its tokens."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from nmt.models.config import POSITION_OFFSET, TransformerConfig
from nmt.models.shards import assign


class LearnedPositions(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(config.positions + POSITION_OFFSET, config.d_model))

    def forward(self, positions: Tensor) -> Tensor:
        """[tokens] -> [tokens, d_model]."""
        return functional.embedding(positions + POSITION_OFFSET, self.weight)

    @torch.no_grad()
    def initialize(self, row_norm: float) -> None:
        """Starting as sinusoids saves a short run from having to learn order."""
        rows, width = self.weight.shape
        column = torch.arange(width)
        angles = torch.arange(rows)[:, None] * 10_000 ** (-(column // 2) * 2 / width) + column % 2 * torch.pi / 2
        assign(self.weight, row_norm * (2 / width) ** 0.5 * angles.sin())


class SinusoidalPositions(nn.Module):
    """The table is a buffer, in the state_dict: where a checkpoint has its own, transformers uses that, as we do."""

    weight: Tensor

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.register_buffer("weight", torch.empty(config.positions, config.d_model))

    def forward(self, positions: Tensor) -> Tensor:
        """[tokens] -> [tokens, d_model]."""
        return functional.embedding(positions, self.weight)


class RelativePositionBias(nn.Module):
    """T5's: a learned addition to self-attention's scores, by head and by how far the key is from the query.

    Distances share buckets. Half of those are for one short distance each, and the rest widen logarithmically up to
    `max_distance`. An encoder has one set for each direction. With 32 buckets to a distance of 128:

        key - query     -200  -20   -8   -1    0    1    8   20  200
        in an encoder     15   10    8    1    0   17   24   26   31
        in a decoder      31   17    8    1    0    (masked)
    """

    def __init__(self, config: TransformerConfig, *, bidirectional: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(config.relative_buckets, config.heads))
        self.max_distance, self.bidirectional = config.relative_max_distance, bidirectional

    def forward(self, offsets: Tensor) -> Tensor:
        """Keys' positions less their queries', [offsets] -> [heads, offsets]."""
        return functional.embedding(self._buckets(offsets), self.weight).T

    def matrix(self, length: int) -> Tensor:
        """[heads, queries, keys]. Each row is a window on the 2 * length - 1 offsets, which are looked up just once."""
        by_offset = self(torch.arange(1 - length, length, device=self.weight.device)).contiguous()
        return by_offset.unfold(1, length, 1).flip(1).contiguous()

    def _buckets(self, offsets: Tensor) -> Tensor:
        if self.bidirectional:
            count = len(self.weight) // 2
            first, distances = (offsets > 0) * count, offsets.abs()
        else:
            count = len(self.weight)
            first, distances = torch.zeros_like(offsets), offsets.neg().clamp(min=0)
        exact = count // 2
        share = torch.log(distances.clamp(min=exact) / exact) / math.log(self.max_distance / exact)
        wide = (exact + (share * (count - exact)).long()).clamp(max=count - 1)
        return first + torch.where(distances < exact, distances, wide)
