"""What a model makes of given text, without generating: probabilities, sentence vectors and cross-attention."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nmt.models.attention import Attention, attention_weights
from nmt.models.batch import Batch, PackedSequence
from nmt.models.transformer import Transformer
from nmt.ragged import Ints, Ragged, starts_of
from nmt.tokenizer.template import Layout

_PASS_TOKENS = {"cpu": 4096, "cuda": 32768}

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class PairScore:
    log_probability: float  # natural, summed over the target's tokens
    tokens: int  # `</s>` included


@dataclass(frozen=True)
class CrossAttention:
    weights: Floats  # [layers, heads, target tokens, source tokens]; each row sums to 1
    source: list[str]
    target: list[str]  # the token being predicted in each row


def _passes(lengths: Ints, device: torch.device) -> Iterator[Ints]:
    yield from np.split(
        np.arange(len(lengths)), np.flatnonzero(np.diff(starts_of(lengths) // _PASS_TOKENS[device.type])) + 1
    )


def _batch(sources: Ragged, targets: Ragged, layout: Layout, device: torch.device) -> Batch:
    return Batch.build(layout.encoder_input(sources), layout.decoder_input(targets), layout.labels(targets), device)


@torch.inference_mode()
def pair_scores(model: Transformer, sources: Ragged, targets: Ragged, layout: Layout) -> list[PairScore]:
    lengths, sums = layout.labels(targets).lengths, []
    for rows in _passes(np.maximum(sources.lengths, lengths), model.device):
        each = model.log_probabilities(_batch(sources.take(rows), targets.take(rows), layout, model.device))
        sums += np.add.reduceat(each.cpu().double().numpy(), starts_of(lengths[rows])).tolist()
    return [PairScore(*score) for score in zip(sums, lengths.tolist(), strict=True)]


@torch.inference_mode()
def sentence_vectors(model: Transformer, inputs: Ragged) -> Floats:
    means = []
    for part in map(inputs.take, _passes(inputs.lengths, model.device)):
        states = model.encode(PackedSequence.build(part, model.device))[: len(part.ids)].float().cpu().numpy()
        means.append(np.add.reduceat(states, starts_of(part.lengths)) / part.lengths[:, None].astype(np.float32))
    return np.concatenate(means)


@torch.inference_mode()
def cross_attention(model: Transformer, source: Ragged, target: Ragged, layout: Layout) -> Floats:
    """Of one pair."""
    batch, layers = _batch(source, target, layout, model.device), []
    memory = model.encode(batch.source)
    sources, targets = len(layout.encoder_input(source).ids), len(layout.labels(target).ids)  # filler aside

    def recording(block: Attention, x: Tensor) -> Tensor:
        keys = block.project(memory[:sources], "kv").chunk(2, dim=1)[0]
        queries = block.q_proj(x[:targets])
        by_head = (part.float().unflatten(1, (block.heads, -1)).transpose(0, 1) for part in (queries, keys))
        layers.append(attention_weights(next(by_head), next(by_head), x.new_zeros(())))
        return batch.cross.attend(memory, block, x)

    model.decode(batch.target.ids, batch.target.positions, partial(batch.target.plan.attend, None), recording)
    return torch.stack(layers).cpu().numpy()
