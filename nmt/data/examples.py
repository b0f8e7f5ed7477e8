"""Turns drawn examples into what the model reads: shared among processes, noised, framed and cut into passes."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nmt.config.schema import NoiseConfig
from nmt.data.corpus import SOURCE_LENGTH, SOURCE_START, TARGET_LENGTH, TARGET_START, Corpus
from nmt.data.sampler import Draw
from nmt.data.transforms.noise import Noise
from nmt.ragged import Ints, Ragged
from nmt.runtime.randomness import fold_in
from nmt.tokenizer.template import Layout
from nmt.tokenizer.wrapper import Tokenizer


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
        self._noised = np.array([bool(corpus.spec.noise) for corpus in corpora])
        self._noise = Noise(noise, tokenizer, max_length - tokenizer.template.source_specials)
        self._layouts = Layout.stack([corpus.layout for corpus in corpora])

    def __call__(self, draw: Draw) -> Examples:
        """The examples come out by corpus, those with noise first."""
        draw = draw[np.lexsort([draw.corpus, ~self._noised[draw.corpus]])]
        noised = int(self._noised[draw.corpus].sum())
        sources = [self._with_noise(draw[:noised])] if noised else []
        for corpus, spans in self._by_corpus(draw[noised:]):
            sources.append(Ragged.from_spans(corpus.source.ids, spans[:, SOURCE_START], spans[:, SOURCE_LENGTH]))
        targets = [
            Ragged.from_spans(corpus.target.ids, spans[:, TARGET_START], spans[:, TARGET_LENGTH])
            for corpus, spans in self._by_corpus(draw)
        ]
        return Examples.framed(Ragged.concatenate(sources), Ragged.concatenate(targets), self._layouts[draw.corpus])

    def micro_batches(self, draw: Draw, tokens: int) -> list[Examples]:
        return list(self(draw).micro_batches(tokens)) if len(draw) else []

    def _by_corpus(self, draw: Draw) -> Iterator[tuple[Corpus, Ints]]:
        edges = np.flatnonzero(np.diff(draw.corpus, prepend=-1, append=-1))
        for start, end in itertools.pairwise(edges):
            yield self._corpora[draw.corpus[start]], draw.spans[start:end]

    def _with_noise(self, draw: Draw) -> Ragged:
        texts, line_starts, tokens = [], [np.empty(0, np.int64)], 0
        for corpus, spans in self._by_corpus(draw):
            starts, lengths = spans[:, SOURCE_START], spans[:, SOURCE_LENGTH]
            texts.append(Ragged.from_spans(corpus.source.ids, starts, lengths))
            if corpus.spec.documents:
                line_starts.append(tokens + corpus.source.line_starts(starts, lengths))
            tokens += lengths.sum()
        keys = fold_in(fold_in(self._seed, 2 * draw.corpus + 2), draw.visit)
        return self._noise(Ragged.concatenate(texts), keys, np.concatenate(line_starts))
