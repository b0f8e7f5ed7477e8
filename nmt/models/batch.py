"""Examples as the model takes them: one packed sequence of tokens for each side, with next to no padding."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from nmt.models.attention import AttentionPlan
from nmt.models.loss import NO_LABEL
from nmt.models.packing import packed_size
from nmt.ragged import Ints, Ragged, positions_of


def _with_filler(values: Ints, device: torch.device, filler: int = 0) -> Tensor:
    fillers = np.full(packed_size(len(values)) - len(values), filler)
    return torch.from_numpy(np.append(values, fillers)).to(device)


@dataclass(frozen=True)
class PackedSequence:
    """The tokens of several examples, end to end, and then a few filler tokens."""

    ids: Tensor  # [tokens]
    positions: Tensor  # [tokens], from 0 in each example
    self_attn: AttentionPlan

    @classmethod
    def build(cls, sequences: Ragged, device: torch.device, *, causal: bool = False) -> "PackedSequence":
        return cls(
            _with_filler(sequences.ids, device),
            _with_filler(positions_of(sequences.lengths), device),
            AttentionPlan.build(sequences.lengths, sequences.lengths, device, causal=causal),
        )


@dataclass(frozen=True)
class Batch:
    source: PackedSequence  # the encoder's input
    target: PackedSequence  # the decoder's input
    cross_attn: AttentionPlan
    labels: Tensor  # [target tokens], with NO_LABEL for filler
    r_drop_order: Tensor | None  # [target tokens]: puts each token beside its copy, if the batch was built `twice`

    @classmethod
    def build(
        cls, source: Ragged, target: Ragged, labels: Ragged, device: torch.device, twice: bool = False
    ) -> "Batch":
        """With `twice`, a copy of all the examples follows them, as R-Drop needs."""
        r_drop_order = None
        if twice:
            tokens = 2 * len(labels.ids)
            interleaved = np.arange(tokens).reshape(2, -1).T  # for 3 tokens and their copies: 0 3 1 4 2 5
            r_drop_order = torch.from_numpy(np.append(interleaved, np.arange(tokens, packed_size(tokens)))).to(device)
            source, target, labels = (Ragged.concatenate([side, side]) for side in (source, target, labels))
        return cls(
            PackedSequence.build(source, device),
            PackedSequence.build(target, device, causal=True),
            AttentionPlan.build(target.lengths, source.lengths, device),
            _with_filler(labels.ids, device, NO_LABEL),
            r_drop_order,
        )
