"""Examples as the model takes them: one packed sequence of tokens for each side, with next to no padding."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from nmt.models.attention import AttentionPlan
from nmt.models.kernels import PLAIN_KERNELS, Kernels
from nmt.models.loss import NO_LABEL
from nmt.models.packing import packed_size
from nmt.models.varlen import VarlenPlan
from nmt.ragged import Ints, Ragged, positions_of


def _rows(tokens: int, kernels: Kernels) -> int:
    return tokens if kernels.varlen_attention else packed_size(tokens)


def _with_filler(values: Ints, device: torch.device, kernels: Kernels, filler: int = 0) -> Tensor:
    fillers = np.full(_rows(len(values), kernels) - len(values), filler)
    return kernels.upload(np.append(values, fillers), device)


def _attention_plan(
    queries: Ragged, keys: Ragged, device: torch.device, kernels: Kernels, *, causal: bool = False
) -> AttentionPlan | VarlenPlan:
    build = VarlenPlan.build if kernels.varlen_attention else AttentionPlan.build
    return build(queries.lengths, keys.lengths, device, kernels, causal=causal)


@dataclass(frozen=True)
class PackedSequence:
    """The tokens of several examples, end to end, and then a few filler tokens."""

    ids: Tensor  # [tokens]
    positions: Tensor  # [tokens], from 0 in each example
    self_attn: AttentionPlan | VarlenPlan
    kernels: Kernels  # those that it was built for

    @classmethod
    def build(
        cls, sequences: Ragged, device: torch.device, kernels: Kernels = PLAIN_KERNELS, *, causal: bool = False
    ) -> "PackedSequence":
        return cls(
            _with_filler(sequences.ids, device, kernels),
            _with_filler(positions_of(sequences.lengths), device, kernels),
            _attention_plan(sequences, sequences, device, kernels, causal=causal),
            kernels,
        )


@dataclass(frozen=True)
class Batch:
    source: PackedSequence  # the encoder's input
    target: PackedSequence  # the decoder's input
    cross_attn: AttentionPlan | VarlenPlan
    labels: Tensor  # [target tokens], with NO_LABEL for filler
    r_drop_order: Tensor | None  # [target tokens]: puts each token beside its copy, if the batch was built `twice`
    sides: tuple[Ragged, Ragged, Ragged]  # what it was built from, so that it can be split

    @classmethod
    def build(
        cls,
        source: Ragged,
        target: Ragged,
        labels: Ragged,
        device: torch.device,
        twice: bool = False,
        kernels: Kernels = PLAIN_KERNELS,
    ) -> "Batch":
        """With `twice`, a copy of all the examples follows them, as R-Drop needs."""
        sides, r_drop_order = (source, target, labels), None
        if twice:
            tokens = 2 * len(labels.ids)
            interleaved = np.arange(tokens).reshape(2, -1).T  # for 3 tokens and their copies: 0 3 1 4 2 5
            r_drop_order = kernels.upload(np.append(interleaved, np.arange(tokens, _rows(tokens, kernels))), device)
            source, target, labels = (Ragged.concatenate([side, side]) for side in sides)
        return cls(
            PackedSequence.build(source, device, kernels),
            PackedSequence.build(target, device, kernels, causal=True),
            _attention_plan(target, source, device, kernels),
            _with_filler(labels.ids, device, kernels, NO_LABEL),
            r_drop_order,
            sides,
        )
