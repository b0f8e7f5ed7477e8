"""From drawn examples to what the model reads: ids are fetched, transformed and given their special tokens."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nmt.data.corpus import SOURCE_LENGTH, SOURCE_START, TARGET_LENGTH, TARGET_START, Corpus
from nmt.data.sampler import Draw
from nmt.data.transforms.base import Pairs, Transform
from nmt.ragged import Ints, Ragged, batches_by_tokens
from nmt.runtime.randomness import fold_in
from nmt.tokenizer.template import Layout


@dataclass(frozen=True)
class Examples:
    source: Ragged  # the encoder's input
    target: Ragged  # the decoder's input
    labels: Ragged

    @classmethod
    def framed(cls, source: Ragged, target: Ragged, layout: Layout) -> "Examples":
        return cls(layout.encoder_input(source), layout.decoder_input(target), layout.labels(target))

    def take(self, indices: Ints) -> "Examples":
        return Examples(self.source.take(indices), self.target.take(indices), self.labels.take(indices))

    def micro_batches(self, tokens: int) -> Iterator["Examples"]:
        """Parts of about equal size, with at most `tokens` on either side. Each holds similar lengths."""
        sides = np.stack([self.source.lengths, self.target.lengths])
        total = sides.sum(axis=1).max()
        if total <= tokens:
            yield self
            return
        order = np.argsort(sides.max(axis=0), kind="stable")
        # The fewest parts that can hold it all, each with room for one more example, so that none is left a remnant.
        size = min(tokens, total // math.ceil(total / tokens) + sides.max())
        for part in batches_by_tokens(sides[:, order], size):
            yield self.take(order[part])


class ExampleBuilder:
    def __init__(self, corpora: Sequence[Corpus], transforms: Sequence[Transform], seed: int) -> None:
        self._corpora, self.transforms, self._seed = corpora, transforms, seed
        self._noised = np.array([corpus.spec.noise for corpus in corpora])
        self._layouts = Layout.stack([corpus.layout for corpus in corpora])

    def __call__(self, draw: Draw) -> Examples:
        """The examples come out by corpus, those with noise first."""
        pairs = self._fetch(draw[np.lexsort([draw.corpus, ~self._noised[draw.corpus]])])
        for transform in self.transforms:
            pairs = transform(pairs)
        return Examples.framed(pairs.source, pairs.target, self._layouts[pairs.corpus])

    def micro_batches(self, draw: Draw, tokens: int) -> list[Examples]:
        return list(self(draw).micro_batches(tokens)) if len(draw) else []

    def _fetch(self, draw: Draw) -> Pairs:
        sources, targets, line_starts = [], [], []
        edges = np.flatnonzero(np.diff(draw.corpus, prepend=-1, append=-1))  # between runs of one corpus
        for first, end in itertools.pairwise(edges):
            corpus, spans = self._corpora[draw.corpus[first]], draw.spans[first:end]
            starts, lengths = spans[:, SOURCE_START], spans[:, SOURCE_LENGTH]
            sources.append(Ragged.from_spans(corpus.source.ids, starts, lengths))
            if corpus.splits_lines:  # monolingual text is its own target
                targets.append(sources[-1])
            else:
                targets.append(Ragged.from_spans(corpus.target.ids, spans[:, TARGET_START], spans[:, TARGET_LENGTH]))
            no_lines = Ragged(np.empty(0, np.int64), np.zeros(len(spans), np.int64))
            line_starts.append(corpus.source.line_starts(starts, lengths) if corpus.spec.documents else no_lines)
        # The sampler's shuffles use the odd streams of the seed.
        keys = fold_in(fold_in(self._seed, 2 * draw.corpus + 2), draw.visit)
        source, target, lines = map(Ragged.concatenate, (sources, targets, line_starts))
        return Pairs(source, target, draw.corpus, keys, lines, draw.spans[:, SOURCE_START])
