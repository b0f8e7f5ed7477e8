"""Turns drawn examples into what the model reads: shared among processes, noised, framed and cut into passes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nmt.config import NoiseConfig
from nmt.data.corpus import SOURCE_LENGTH, SOURCE_START, TARGET_LENGTH, TARGET_START, Corpus
from nmt.data.noise import Noise
from nmt.data.randomness import derive
from nmt.data.sampling import Draw
from nmt.ragged import Ints, Ragged
from nmt.tokenizer.wrapper import SOURCE_SPECIALS, Layout, Tokenizer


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

    def passes(self, tokens: int) -> Iterator["Examples"]:
        """Parts of about equal size, with at most `tokens` on either side. Each holds similar lengths."""
        sides = np.stack([self.source.lengths, self.target.lengths])
        total = sides.sum(axis=1).max()
        if total <= tokens:
            yield self
            return
        order = np.argsort(sides.max(axis=0), kind="stable")
        size = min(tokens, total // -(-total // tokens) + sides.max())
        while len(order):
            count = max(int((np.cumsum(sides[:, order], axis=1).max(axis=0) <= size).sum()), 1)
            yield self.take(order[:count])
            order = order[count:]


def share_of(draw: Draw, rank: int, processes: int) -> Draw:
    """Examples are dealt out by length, so that all processes get about the same work."""
    lengths = draw.spans[:, SOURCE_LENGTH] + draw.spans[:, TARGET_LENGTH]
    return draw[np.argsort(lengths, kind="stable")[rank::processes]] if processes > 1 else draw


class ExampleMaker:
    def __init__(
        self, corpora: Sequence[Corpus], tokenizer: Tokenizer, noise: NoiseConfig, max_length: int, seed: int
    ) -> None:
        self._corpora, self._seed = corpora, seed
        self._noise = Noise(noise, tokenizer, max_length - SOURCE_SPECIALS)

    def __call__(self, draw: Draw) -> Examples:
        parts = [self._make(index, draw[np.flatnonzero(draw.corpus == index)]) for index in np.unique(draw.corpus)]
        sides = ([part.source for part in parts], [part.target for part in parts], [part.labels for part in parts])
        return Examples(*map(Ragged.concatenate, sides))

    def passes(self, draw: Draw, tokens: int) -> list[Examples]:
        return list(self(draw).passes(tokens)) if len(draw) else []

    def _make(self, index: int, draw: Draw) -> Examples:
        corpus, spans = self._corpora[index], draw.spans
        source = Ragged.from_spans(corpus.source.ids, spans[:, SOURCE_START], spans[:, SOURCE_LENGTH])
        target = Ragged.from_spans(corpus.target.ids, spans[:, TARGET_START], spans[:, TARGET_LENGTH])
        if corpus.config.noise:
            source = self._noise(source, derive(derive(self._seed, 2 * index + 2), draw.visit))
        return Examples.framed(source, target, corpus.layout)
