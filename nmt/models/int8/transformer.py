"""A whole model in int8. Only matmuls are: embeddings, norms, attention and softmax stay in fp32."""

import numpy as np
import torch

from nmt.models.int8 import kernels
from nmt.models.int8.forward import Keys, forward, project
from nmt.models.int8.kernels import Floats
from nmt.models.int8.quantization import layers_of, padded, projection, quantized, quantized_stack, smooth
from nmt.models.int8.simd import LANES
from nmt.models.packing import rounded
from nmt.models.transformer import Transformer
from nmt.ragged import Ints, Ragged, batches_by_tokens, starts_of

_TOKENS_AT_ONCE = 512  # so that the encoder's activations stay in cache
_LOGITS_AT_ONCE = 2**23


class Int8Transformer:
    device = torch.device("cpu")

    def __init__(self, model: Transformer) -> None:
        """It changes `model`."""
        self.config = config = model.config
        output_matrix = smooth(model)
        table, source_table = padded(model.shared.weight), model.encoder.embed_tokens
        self._encoder = quantized_stack(model.encoder, padded(source_table.weight) if source_table else table, config)
        self._decoder = quantized_stack(model.decoder, table, config)
        self._cross_kv = quantized(projection(layer.encoder_attn, "kv") for layer in layers_of(model.decoder))
        self._output = quantized([(output_matrix, model.output_bias)], padding=-torch.inf)
        self._output.terms[0, 0] *= model.decoder.output_scale
        self._head_dim = rounded(config.head_dim, LANES)

    def empty_kv(self, layers: int, slots: int) -> Floats:
        """[layers, 2, heads, slots, head_dim]. torch aligns it to cache lines, which NumPy would not."""
        return torch.empty(layers, 2, self.config.heads, slots, self._head_dim, dtype=torch.float32).numpy()

    def encode(self, sources: Ragged) -> Floats:
        """[source tokens, width]."""
        positions, own = self._whole_sequences(sources, causal=False)
        return forward(self._encoder, sources.ids, positions, own, 0, own)

    def cross_keys(self, sources: Ragged) -> Keys:
        """Runs the encoder. The result has a row for each source."""
        kv, parts, first_slot = self.empty_kv(self.config.decoder_layers, len(sources.ids)), [sources], 0
        if len(sources.ids) > _TOKENS_AT_ONCE:
            batches = batches_by_tokens(sources.lengths, _TOKENS_AT_ONCE)
            parts = [sources.take(np.arange(batch.start, batch.stop)) for batch in batches]
        for encoder_out in map(self.encode, parts):
            for layer in range(len(kv)):
                kernels.write_kv(project(self._cross_kv, layer, encoder_out), 0, kv[layer], first_slot)
            first_slot += len(encoder_out)
        return Keys(kv, _runs(sources.lengths), np.arange(len(sources)), sources.lengths)

    def decode(self, ids: Ints, positions: Ints, own: Keys, first_slot: int, cross: Keys) -> Floats:
        return forward(self._decoder, ids, positions, own, first_slot, cross)

    def logits(self, hidden: Floats) -> Floats:
        """[rows, vocabulary and then padding, which is -inf]."""
        return project(self._output, 0, hidden)

    def log_probabilities(self, sources: Ragged, targets: Ragged, labels: Ints) -> Floats:
        """[target tokens]: that of each label."""
        positions, own = self._whole_sequences(targets, causal=True)
        cross = rows_of(self.cross_keys(sources), own.lists)
        hidden = self.decode(targets.ids, positions, own, 0, cross)
        found, size = np.empty(len(labels), np.float32), max(_LOGITS_AT_ONCE // self.config.vocab_size, 1)
        for start in range(0, len(labels), size):
            rows = slice(start, start + size)
            kernels.log_softmax(logits := self.logits(hidden[rows]))
            found[rows] = logits[np.arange(len(logits)), labels[rows]]
        return found

    def cross_attention_scores(self, source: Ragged, target: Ragged) -> Floats:
        """For one pair, before the softmax: [layers, heads, target tokens, source tokens]."""
        positions, own = self._whole_sequences(target, causal=True)
        cross = rows_of(self.cross_keys(source), own.lists)
        queries = self.empty_kv(self.config.decoder_layers, len(positions))[:, :1].copy()
        forward(self._decoder, target.ids, positions, own, 0, cross, queries)
        return queries[:, 0] @ cross.kv[:, 0].mT

    def _whole_sequences(self, sequences: Ragged, *, causal: bool) -> tuple[Ints, Keys]:
        """Each token's position, and what it sees in self-attention."""
        lengths, slots = sequences.lengths, _runs(sequences.lengths)
        lists, positions = np.array((np.arange(slots.shape[1]) < lengths[:, None]).nonzero())
        return positions, Keys(self.empty_kv(1, len(lists)), slots, lists, positions + 1 if causal else lengths[lists])


def rows_of(keys: Keys, rows: Ints) -> Keys:
    return Keys(keys.kv, keys.slots, keys.lists[rows], keys.counts[rows])


def _runs(lengths: Ints) -> Ints:
    """[sequences, longest]: the slots of sequences that lie end to end. Lengths [2, 3] give [0, 1, 2] and [2, 3, 4]."""
    return starts_of(lengths)[:, None] + np.arange(lengths.max())
