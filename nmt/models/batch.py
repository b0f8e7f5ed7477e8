"""Examples as the model takes them: one stream of tokens per side, with next to no padding."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from nmt.models.attention import AttentionPlan
from nmt.models.loss import NO_LABEL
from nmt.models.packing import stream_size
from nmt.ragged import Ints, Ragged, positions_of


def _with_filler(values: Ints, device: torch.device, filler: int = 0) -> Tensor:
    return torch.from_numpy(np.append(values, np.full(stream_size(len(values)) - len(values), filler))).to(device)


@dataclass(frozen=True)
class PackedSequence:
    ids: Tensor
    positions: Tensor  # restart in each example
    plan: AttentionPlan

    @classmethod
    def build(cls, sequences: Ragged, device: torch.device, *, causal: bool = False) -> "PackedSequence":
        return cls(
            _with_filler(sequences.ids, device),
            _with_filler(positions_of(sequences.lengths), device),
            AttentionPlan.build(sequences.lengths, sequences.lengths, device, causal=causal),
        )


@dataclass(frozen=True)
class Batch:
    source: PackedSequence
    target: PackedSequence
    cross: AttentionPlan
    labels: Tensor
    paired: Tensor | None  # if the examples are there twice, the target's tokens with each beside its twin

    @classmethod
    def build(
        cls, source: Ragged, target: Ragged, labels: Ragged, device: torch.device, twice: bool = False
    ) -> "Batch":
        paired = None
        if twice:
            real = 2 * len(labels.ids)
            order = np.append(np.arange(real).reshape(2, -1).T, np.arange(real, stream_size(real)))
            paired = torch.from_numpy(order).to(device)
            source, target, labels = (Ragged.concatenate([side, side]) for side in (source, target, labels))
        return cls(
            PackedSequence.build(source, device),
            PackedSequence.build(target, device, causal=True),
            AttentionPlan.build(target.lengths, source.lengths, device),
            _with_filler(labels.ids, device, NO_LABEL),
            paired,
        )
