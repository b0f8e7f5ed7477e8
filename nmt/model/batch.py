"""Examples as the model takes them: one stream of tokens per side, without padding."""

from dataclasses import dataclass

import torch
from torch import Tensor

from nmt.model.attention import AttentionPlan
from nmt.ragged import Ragged, positions_of


@dataclass(frozen=True)
class Stream:
    ids: Tensor
    positions: Tensor  # restart in each example
    plan: AttentionPlan

    @classmethod
    def build(cls, sequences: Ragged, heads: int, device: torch.device, *, causal: bool = False) -> "Stream":
        return cls(
            torch.from_numpy(sequences.ids).to(device),
            torch.from_numpy(positions_of(sequences.lengths)).to(device),
            AttentionPlan.build(sequences.lengths, sequences.lengths, heads, device, causal=causal),
        )


@dataclass(frozen=True)
class Batch:
    source: Stream
    target: Stream
    cross: AttentionPlan
    labels: Tensor

    @classmethod
    def build(cls, source: Ragged, target: Ragged, labels: Ragged, heads: int, device: torch.device) -> "Batch":
        return cls(
            Stream.build(source, heads, device),
            Stream.build(target, heads, device, causal=True),
            AttentionPlan.build(target.lengths, source.lengths, heads, device),
            torch.from_numpy(labels.ids).to(device),
        )
