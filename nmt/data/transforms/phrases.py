"""New pairs from the phrases of real ones. A small corpus alone is learnt by heart before it is learnt word by word."""

from collections.abc import Mapping

import numpy as np

from nmt.data.alignment.phrases import REPLACEABLE, PhraseTable
from nmt.data.corpus import SOURCE_LENGTH, SOURCE_START, TARGET_LENGTH, TARGET_START
from nmt.data.transforms.base import CHANGED, Pairs
from nmt.data.transforms.spans import draws, owners, totals
from nmt.ragged import Ints, Ragged, positions_of, starts_of
from nmt.runtime.randomness import Keys, fold_in, uniform
from nmt.tokenizer.template import SpecialTokenTemplate

CROPPED = 0.7  # the share of examples that are cut down to one of their phrase pairs
SUBSTITUTED = 0.75  # the share that have short phrase pairs replaced by others from the corpus
PER_PHRASE = 0.15  # in those, the chance of each short phrase pair. Several cover each word
COPIED = 0.1  # the share of replacements that have the same text on both sides, as names do

_CROP, _WINDOW, _SUBSTITUTE, _PHRASE, _ENTRY, _COPY = range(10, 16)  # streams of an example's key


class PhraseMixing:
    """Crops a pair, and replaces phrases in it. An example that a transform before has changed is left alone."""

    def __init__(self, tables: Mapping[int, PhraseTable], template: SpecialTokenTemplate, max_length: int) -> None:
        """`tables` are by the index of their corpus."""
        self._tables = {index: table for index, table in tables.items() if len(table.dictionary)}
        self._rooms = max_length - template.source_specials, max_length - template.target_specials

    def __call__(self, pairs: Pairs) -> Pairs:
        for index, table in self._tables.items():
            if len(rows := np.flatnonzero((pairs.corpus == index) & (pairs.origins != CHANGED))):
                source, target = _mixed(pairs.take(rows), table)
                fit = np.flatnonzero((source.lengths <= self._rooms[0]) & (target.lengths <= self._rooms[1]))
                pairs = pairs.with_sources(rows[fit], source.take(fit)).with_targets(rows[fit], target.take(fit))
        return pairs


def _mixed(pairs: Pairs, table: PhraseTable) -> tuple[Ragged, Ragged]:
    (phrases, counts), keys, prefix = table.of(pairs.origins), pairs.keys, table.prefix_length
    windows = np.zeros((len(pairs), 4), np.int64)
    windows[:, SOURCE_START], windows[:, SOURCE_LENGTH] = prefix, pairs.source.lengths - prefix
    windows[:, TARGET_LENGTH] = pairs.target.lengths
    cropped = (uniform(fold_in(keys, _CROP)) < CROPPED) & (counts > 0)
    windows[cropped] = phrases[(starts_of(counts) + _below(counts, fold_in(keys, _WINDOW)))[cropped], :REPLACEABLE]

    example, (starts, ends) = owners(counts), _edges(phrases, SOURCE_START)
    window_starts, window_ends = _edges(windows[example], SOURCE_START)
    chance = PER_PHRASE * (uniform(fold_in(keys, _SUBSTITUTE)) < SUBSTITUTED)
    is_chosen = (phrases[:, REPLACEABLE] == 1) & (starts >= window_starts) & (ends <= window_ends)
    chosen = np.flatnonzero(is_chosen & (uniform(draws(keys, _PHRASE, counts)) < chance[example]))
    # Of those that overlap, the first stays. Phrase pairs that are apart in the source are so in the target.
    offsets = starts_of(pairs.source.lengths)[example[chosen]]
    reached = np.maximum.accumulate(np.append(0, offsets + ends[chosen]))[:-1]
    chosen = chosen[offsets + starts[chosen] >= reached]

    new = table.texts(table.dictionary[_below(len(table.dictionary), draws(keys, _ENTRY, counts)[chosen])])
    is_copied = uniform(draws(keys, _COPY, counts)[chosen]) < COPIED
    new_targets = Ragged.concatenate([new.target, new.source]).take(np.arange(len(new)) + len(new) * is_copied)
    source = _spliced(pairs.source, SOURCE_START, windows, example[chosen], phrases[chosen], new.source)
    target = _spliced(pairs.target, TARGET_START, windows, example[chosen], phrases[chosen], new_targets)
    return source.framed(pairs.source.ids[:prefix], source.ids[:0]) if prefix else source, target


def _below(limits: Ints | int, bits: Keys) -> Ints:
    return (uniform(bits) * limits).astype(np.int64)


def _edges(spans: Ints, side: int) -> tuple[Ints, Ints]:
    return spans[:, side], spans[:, side] + spans[:, side + 1]


def _spliced(text: Ragged, side: int, windows: Ints, example: Ints, phrases: Ints, new: Ragged) -> Ragged:
    """Each example's window, with each of the phrases in it replaced by its new text."""
    offsets = starts_of(text.lengths)
    stays = np.zeros(len(text.ids), bool)
    for spans, owner, value in ((windows, offsets, True), (phrases, offsets[example], False)):
        stays[np.repeat(owner + spans[:, side], spans[:, side + 1]) + positions_of(spans[:, side + 1])] = value
    places = np.append(np.flatnonzero(stays), np.repeat(offsets[example] + phrases[:, side], new.lengths))
    ids = np.append(text.ids[stays], new.ids)[np.argsort(places, kind="stable")]
    return Ragged(ids, windows[:, side + 1] + totals(example, new.lengths - phrases[:, side + 1], len(text)))
