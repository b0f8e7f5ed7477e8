"""New pairs from the phrases of real ones. A small corpus alone is learnt by heart before it is learnt word by word."""

from collections.abc import Mapping

import numpy as np

from nmt.data.alignment.phrases import REPLACEABLE, PhraseTable
from nmt.data.corpus import SOURCE_LENGTH, SOURCE_START, TARGET_LENGTH, TARGET_START
from nmt.data.transforms.base import CHANGED, Pairs, Rooms
from nmt.data.transforms.spans import Spans, below, draws, owners
from nmt.ragged import Ints, Ragged, starts_of
from nmt.runtime.randomness import fold_in, uniform

CROPPED = 0.7  # the share of examples that are cut down to one of their phrase pairs
SUBSTITUTED = 0.75  # the share that have short phrase pairs replaced by others from the corpus
PER_PHRASE = 0.15  # in those, the chance of each short phrase pair. Several cover each word

_CROP, _WINDOW, _SUBSTITUTE, _PHRASE, _ENTRY = range(10, 15)  # streams of an example's key


class PhraseMixing:
    """Crops a pair, and replaces phrases in it. An example that a transform before has changed is left alone."""

    def __init__(self, tables: Mapping[int, PhraseTable], rooms: Rooms) -> None:
        """`tables` are by the index of their corpus."""
        self._tables, self._rooms = {index: table for index, table in tables.items() if len(table.dictionary)}, rooms

    def __call__(self, pairs: Pairs) -> Pairs:
        for index, table in self._tables.items():
            if len(rows := np.flatnonzero((pairs.corpus == index) & (pairs.origins != CHANGED))):
                pairs = pairs.with_fitting(rows, *_mixed(pairs.take(rows), table), self._rooms)
        return pairs


def _mixed(pairs: Pairs, table: PhraseTable) -> tuple[Ragged, Ragged]:
    (phrases, counts), keys, prefix = table.of(pairs.origins), pairs.keys, table.prefix_length
    windows = np.zeros((len(pairs), 4), np.int64)
    windows[:, SOURCE_START], windows[:, SOURCE_LENGTH] = prefix, pairs.source.lengths - prefix
    windows[:, TARGET_LENGTH] = pairs.target.lengths
    cropped = (uniform(fold_in(keys, _CROP)) < CROPPED) & (counts > 0)
    windows[cropped] = phrases[(starts_of(counts) + below(counts, fold_in(keys, _WINDOW)))[cropped], :REPLACEABLE]

    example, (starts, ends) = owners(counts), _edges(phrases, SOURCE_START)
    window_starts, window_ends = _edges(windows[example], SOURCE_START)
    chance = PER_PHRASE * (uniform(fold_in(keys, _SUBSTITUTE)) < SUBSTITUTED)
    is_chosen = (phrases[:, REPLACEABLE] == 1) & (starts >= window_starts) & (ends <= window_ends)
    chosen = np.flatnonzero(is_chosen & (uniform(draws(keys, _PHRASE, counts)) < chance[example]))
    # Of those that overlap, the first stays. Phrase pairs that are apart in the source are so in the target.
    offsets = starts_of(pairs.source.lengths)[example[chosen]]
    reached = np.maximum.accumulate(np.append(0, offsets + ends[chosen]))[:-1]
    chosen = chosen[offsets + starts[chosen] >= reached]

    new = table.texts(table.dictionary[below(len(table.dictionary), draws(keys, _ENTRY, counts)[chosen])])
    source = _spliced(pairs.source, SOURCE_START, windows, example[chosen], phrases[chosen], new.source)
    target = _spliced(pairs.target, TARGET_START, windows, example[chosen], phrases[chosen], new.target)
    return source.framed(pairs.source.ids[:prefix], source.ids[:0]) if prefix else source, target


def _edges(spans: Ints, side: int) -> tuple[Ints, Ints]:
    return spans[:, side], spans[:, side] + spans[:, side + 1]


def _spliced(text: Ragged, side: int, windows: Ints, example: Ints, phrases: Ints, new: Ragged) -> Ragged:
    """Each example's window, with each of the phrases in it replaced by its new text."""
    starts, ends = (starts_of(text.lengths)[example] + edge for edge in _edges(phrases, side))
    order = np.argsort(starts)
    whole = Spans(example[order], starts[order], ends[order]).replaced(text, new.take(order))
    lengths = windows[:, side + 1] + whole.lengths - text.lengths
    return Ragged.from_spans(whole.ids, starts_of(whole.lengths) + windows[:, side], lengths)
