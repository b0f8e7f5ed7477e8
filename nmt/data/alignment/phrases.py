"""A corpus's phrase pairs: runs of words that translate each other and nothing else (Koehn et al., 2003)."""

from dataclasses import dataclass
from pathlib import Path
from unicodedata import category

import numpy as np
from numpy.typing import NDArray

from nmt.data.alignment.hmm import HmmAligner, padded
from nmt.data.alignment.model1 import MAX_LINE_UNITS, Pairs
from nmt.data.cache import Cache
from nmt.data.checks.subwords import Subwords, subwords_of
from nmt.data.corpus import SOURCE_LENGTH, SOURCE_START, TARGET_LENGTH, TARGET_START, Corpus
from nmt.ragged import Ints, Ragged, positions_of
from nmt.runtime.randomness import fold_in, hashes
from nmt.tokenizer.prefix import prefix_length
from nmt.tokenizer.wrapper import Flags

REPLACEABLE = 4  # a phrase has the columns of a span, counted from its example's start, and then this flag
_SHORT = 3  # words. A replaceable phrase has no more on either side, and does not end in punctuation


class PhraseTable:
    """Made once for a corpus, and cached."""

    def __init__(self, corpus: Corpus, cache: Cache) -> None:
        self.corpus, self.prefix_length = corpus, prefix_length(corpus.spec.prefix, corpus.source.tokenizer)
        folder = cache.entry("phrases", corpus.folder.name, self._write)
        self._phrases, self._firsts, self.dictionary = (
            np.load(folder / f"{name}.npy", "r") for name in ("phrases", "firsts", "dictionary")
        )
        self._starts = np.ascontiguousarray(corpus.spans[:, SOURCE_START])

    def of(self, starts: Ints) -> tuple[Ints, Ints]:
        """The phrases of the examples whose sources start at these places in the store, and how many each has."""
        rows = self._starts.searchsorted(starts)
        counts = self._firsts[rows + 1] - self._firsts[rows]
        return self._phrases[np.repeat(self._firsts[rows], counts) + positions_of(counts)].astype(np.int64), counts

    def texts(self, spans: Ints) -> Pairs:
        return Pairs(
            Ragged.from_spans(self.corpus.source.ids, spans[:, SOURCE_START], spans[:, SOURCE_LENGTH]),
            Ragged.from_spans(self.corpus.target.ids, spans[:, TARGET_START], spans[:, TARGET_LENGTH]),
        )

    def _write(self, folder: Path) -> None:
        corpus, after_prefix = self.corpus, [self.prefix_length, -self.prefix_length, 0, 0]
        spans = corpus.spans + after_prefix
        lengths = spans[:, [SOURCE_LENGTH, TARGET_LENGTH]]
        aligned = np.flatnonzero((lengths.min(1) > 0) & (lengths.max(1) + self.prefix_length <= MAX_LINE_UNITS))
        rows, phrases = _extracted(self.texts(spans[aligned]), subwords_of(corpus.source.tokenizer))
        rows, phrases[:, SOURCE_START] = aligned[rows], phrases[:, SOURCE_START] + self.prefix_length

        is_short = phrases[:, REPLACEABLE] == 1
        short = phrases[is_short, :REPLACEABLE] + corpus.spans[rows[is_short]] * [1, 0, 1, 0]
        texts = self.texts(short)
        distinct = np.unique(fold_in(hashes(texts.source), hashes(texts.target)), return_index=True)[1]
        np.save(folder / "phrases.npy", phrases)
        np.save(folder / "firsts.npy", rows.searchsorted(np.arange(len(corpus) + 1)))
        np.save(folder / "dictionary.npy", short[distinct])  # each replaceable one once, as spans of the stores


@dataclass(frozen=True)
class _Words:
    """Of a padded batch of lines. A punctuation mark is a word of its own."""

    of_token: Ints  # [lines, tokens]
    edges: Ints  # [lines, words + 1]: the first token of each
    opens: Flags  # [lines, words]: a phrase may begin with it, since a space comes before
    closes: Flags  # and end with it, since a space or a mark follows
    is_mark: Flags

    @classmethod
    def of(cls, lines: Ragged, is_spaced: Flags, is_mark: Flags) -> "_Words":
        ids, real = padded(lines)
        spaced, mark = is_spaced[ids], is_mark[ids]
        spaced[:, 0] = True
        begins = (spaced | mark | np.roll(mark, 1, axis=1)) & real
        of_token = begins.cumsum(1) - 1
        shape = len(lines), of_token.max() + 2
        edges, (opens, marks) = np.zeros(shape, np.int64) + lines.lengths[:, None], np.zeros((2, *shape), bool)
        line, token = begins.nonzero()
        word = line, of_token[line, token]
        edges[word], opens[word], marks[word] = token, spaced[begins], mark[begins]
        closes = opens | marks | (edges == lines.lengths[:, None])
        return cls(of_token, edges, opens[:, :-1], closes[:, 1:], marks[:, :-1])


def _extracted(pairs: Pairs, subwords: Subwords) -> tuple[Ints, NDArray[np.uint8]]:
    """Each phrase's pair, and the phrases, ordered by pair and then by their place in the source."""
    kinds = subwords.tokenizer.word_starts, np.array([_is_mark(text) for text in subwords.texts])
    all_rows, all_phrases = [np.empty(0, np.int64)], [np.empty((0, REPLACEABLE + 1), np.uint8)]
    for rows, links in HmmAligner(pairs, subwords).links(pairs) if len(pairs) else ():
        batch = pairs.take(rows)
        lines, phrases = _consistent(links, _Words.of(batch.source, *kinds), _Words.of(batch.target, *kinds))
        all_rows.append(rows[lines])
        all_phrases.append(phrases.astype(np.uint8))
    rows = np.concatenate(all_rows)
    order = np.argsort(rows, kind="stable")
    return rows[order], np.concatenate(all_phrases)[order]


def _is_mark(text: str) -> bool:
    return not any(map(str.isalnum, text)) and any(category(character)[0] == "P" for character in text)


def _consistent(token_links: Flags, source: _Words, target: _Words) -> tuple[Ints, Ints]:
    """The runs of source words that have linked words at both ends, and all the links of the target run they span."""
    line, source_token, target_token = token_links.nonzero()
    links = np.zeros((*source.opens.shape, target.opens.shape[1]), bool)
    links[line, source.of_token[line, source_token], target.of_token[line, target_token]] = True

    places, is_linked = np.arange(links.shape[2]), links.any(2)
    is_run = np.triu(np.ones((links.shape[1],) * 2, bool))  # [first word, last word]
    lowest, highest = np.where(links, places, len(places)).min(2), np.where(links, places, 0).max(2)
    runs = ((is_linked & source.opens)[:, :, None] & (is_linked & source.closes)[:, None] & is_run).nonzero()
    low = np.minimum.accumulate(np.where(is_run, lowest[:, None], len(places)), axis=2)[runs]
    high = np.maximum.accumulate(np.where(is_run, highest[:, None], 0), axis=2)[runs]

    line, first, last = runs
    from_source, from_target = (np.pad(links.sum(axis).cumsum(1), ((0, 0), (1, 0))) for axis in (2, 1))
    own_links = from_source[line, last + 1] - from_source[line, first]
    kept = own_links == from_target[line, high + 1] - from_target[line, low]
    kept &= target.opens[line, low] & target.closes[line, high]
    starts = source.edges[line, first], target.edges[line, low]
    lengths = source.edges[line, last + 1] - starts[0], target.edges[line, high + 1] - starts[1]
    replaceable = np.maximum(last - first, high - low) < _SHORT
    replaceable &= ~(source.is_mark[line, last] | target.is_mark[line, high])
    return line[kept], np.stack([starts[0], lengths[0], starts[1], lengths[1], replaceable], axis=1)[kept]
