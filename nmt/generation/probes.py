"""What a model makes of given text, without generating: probabilities, sentence vectors and cross-attention."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nmt.models.attention import Attention, attention_weights
from nmt.models.batch import Batch, PackedSequence
from nmt.models.ensemble import Member, Network, mean_probability, members_of
from nmt.models.transformer import Transformer
from nmt.ragged import Ints, Ragged, batches_by_tokens, starts_of
from nmt.tokenizer.template import Layout

_BATCH_TOKENS = {"cpu": 4096, "cuda": 32768}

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

    @property
    def alignment_layer(self) -> int:
        """The last but one, which tends to follow word alignment best."""
        return max(len(self.weights) - 2, 0)


def _batch_indices(lengths: Ints, device: torch.device) -> Iterator[Ints]:
    for batch in batches_by_tokens(lengths, _BATCH_TOKENS[device.type]):
        yield np.arange(batch.start, batch.stop)


def _batch(sources: Ragged, targets: Ragged, layout: Layout, device: torch.device) -> Batch:
    return Batch.build(layout.encoder_input(sources), layout.decoder_input(targets), layout.labels(targets), device)


def _log_probabilities(model: Member, sources: Ragged, targets: Ragged, layout: Layout) -> Tensor:
    if isinstance(model, Transformer):
        return model.log_probabilities(_batch(sources, targets, layout, model.device))
    sides = layout.encoder_input(sources), layout.decoder_input(targets), layout.labels(targets).ids
    return torch.from_numpy(model.log_probabilities(*sides))


@torch.inference_mode()
def pair_scores(network: Network, sources: Ragged, targets: Ragged, layout: Layout) -> list[PairScore]:
    lengths, sums = layout.labels(targets).lengths, []
    for rows in _batch_indices(np.maximum(sources.lengths, lengths), network.device):
        pairs = sources.take(rows), targets.take(rows)
        each = mean_probability(_log_probabilities(model, *pairs, layout) for model in members_of(network))
        sums += np.add.reduceat(each.cpu().double().numpy(), starts_of(lengths[rows])).tolist()
    return [PairScore(*score) for score in zip(sums, lengths.tolist(), strict=True)]


@torch.inference_mode()
def sentence_vectors(network: Network, inputs: Ragged) -> Floats:
    """[inputs, d_model]: the mean of each input's encoder states, in an ensemble's first model."""
    model, means = members_of(network)[0], []
    for part in map(inputs.take, _batch_indices(inputs.lengths, model.device)):
        if isinstance(model, Transformer):
            states = model.encode(PackedSequence.build(part, model.device))[: len(part.ids)].float().cpu().numpy()
        else:
            states = model.encode(part)[:, : model.config.d_model]
        means.append(np.add.reduceat(states, starts_of(part.lengths)) / part.lengths[:, None].astype(np.float32))
    return np.concatenate(means)


@torch.inference_mode()
def cross_attention(network: Network, source: Ragged, target: Ragged, layout: Layout) -> Floats:
    """The weights for one pair, in an ensemble's first model: [layers, heads, target tokens, source tokens]."""
    model = members_of(network)[0]
    if not isinstance(model, Transformer):
        scores = model.cross_attention_scores(layout.encoder_input(source), layout.decoder_input(target))
        return torch.from_numpy(scores).softmax(-1).numpy()
    batch = _batch(source, target, layout, model.device)
    encoder_out = model.encode(batch.source)
    source_tokens, target_tokens = len(layout.encoder_input(source).ids), len(layout.labels(target).ids)  # no filler
    layers = []

    def recording_cross_attn(block: Attention, x: Tensor) -> Tensor:
        queries = block.q_proj(x[:target_tokens])
        keys, _ = block.project(encoder_out[:source_tokens], "kv").chunk(2, dim=1)
        queries, keys = (part.float().unflatten(1, (block.heads, -1)).transpose(0, 1) for part in (queries, keys))
        layers.append(attention_weights(queries, keys, x.new_zeros(()), block.scale))
        return batch.cross_attn.attend(block, x, encoder_out)

    self_attn = model.decoder.self_attention(batch.target)
    model.decode(batch.target.ids, batch.target.positions, self_attn, recording_cross_attn)
    return torch.stack(layers).cpu().numpy()
