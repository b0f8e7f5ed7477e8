"""T5's objective: each hidden span becomes a numbered sentinel, and the target lists the spans behind theirs."""

from collections.abc import Sequence

import numpy as np

from nmt.config.schema import NoiseConfig
from nmt.data.spec import CorpusSpec
from nmt.data.transforms.base import Pairs
from nmt.data.transforms.spans import SpanSampler, running, totals
from nmt.ragged import Ragged, positions_of, starts_of
from nmt.tokenizer.wrapper import Tokenizer


class SpanCorruption:
    """With the sentinels <0>, <1>..., "The cook sees a big dog" may become "The <0> a big <1>", and its target
    "<0> cook sees <1> dog <2>". A pair with `noise: true` has its source corrupted, and keeps its own target.
    """

    def __init__(
        self, config: NoiseConfig, tokenizer: Tokenizer, corpora: Sequence[CorpusSpec], max_length: int
    ) -> None:
        self._tokenizer, self._sentinels = tokenizer, np.array(tokenizer.sentinels)
        self._sampler = SpanSampler(
            config.mask_ratio, config.mean_span_words, least_words=1 if config.mask_ratio else 0
        )
        self._noised = np.array([corpus.noise for corpus in corpora])
        self._monolingual = np.array([corpus.monolingual for corpus in corpora])
        self._target_room = max_length - tokenizer.template.target_specials

    def __call__(self, pairs: Pairs) -> Pairs:
        rows = np.flatnonzero(self._noised[pairs.corpus])
        if not len(rows):
            return pairs
        text = pairs.source.take(rows)
        spans = self._sampler(text, self._tokenizer.begins_word(text), pairs.keys[rows])
        spans = spans[spans.lengths > 0]
        # The last spans stay visible where sentinels run out, or the target would outgrow the limit.
        fits = running(spans.example, spans.lengths + 1) < self._target_room
        spans = spans[fits & (running(spans.example, spans.lengths > 0) < len(self._sentinels))]

        counts = np.bincount(spans.example, minlength=len(text))
        sentinels = self._sentinels[positions_of(counts)]
        hidden = Ragged.from_spans(text.ids, spans.start, spans.lengths)
        listed = np.insert(hidden.ids, starts_of(hidden.lengths), sentinels)
        targets = Ragged(listed, totals(spans.example, spans.lengths + 1, len(text)))
        targets = targets.framed(np.empty(0, np.int64), self._sentinels[counts][:, None])

        own = np.flatnonzero(self._monolingual[pairs.corpus[rows]])
        return pairs.with_sources(rows, spans.replaced(text, sentinels)).with_targets(rows[own], targets.take(own))
