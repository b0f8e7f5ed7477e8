"""What the checks need to know of each line of one side, in a scratch file, so that memory stays bounded."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nmt.data.checks.arrays import Floats, counts_of, per_line
from nmt.data.checks.languages import OWN, Alphabet, LanguageModel
from nmt.data.checks.subwords import SHORT_LINE, Side, Subwords
from nmt.ragged import Ints, Ragged
from nmt.runtime.randomness import Keys

SAMPLE_TOKENS = 200_000
EXAMINED_SHARE = 0.05
MAX_ANCHOR_SHARE = 0.1  # of lines
_SIGNATURE_SUBWORDS = 300

Rows = NDArray[Any]
ROW = np.dtype(
    [
        ("hash", np.uint64),
        ("anchors", np.uint64),  # a bit for each subword that translation leaves as it is: numbers, names, marks
        ("log_length", np.float32),
        ("language", np.uint8),
        ("has_text", np.bool_),
    ]
)


class Profile:
    """`signature` has the commonest subwords of the side's main language, in lower case, with their shares."""

    def __init__(self, side: Side, opposite: Side, two_languages: bool, path: Path, advance: Callable[[int], object]):
        self.lines, self._path, subwords = side.lines, path, side.subwords
        sample, other = side.sample(SAMPLE_TOKENS), opposite.sample(SAMPLE_TOKENS)
        language = _LanguageCheck(subwords, sample, opposite.subwords.spelled(other) if two_languages else None)
        anchors = _anchor_bits(subwords, sample, opposite.subwords, other)
        with path.open("wb") as file:
            for lines in side.chunks():
                rows, lengths = np.empty(len(lines), ROW), subwords.lengths(lines)
                rows["hash"] = subwords.hasher.hashes(lines)
                rows["anchors"] = per_line(anchors[lines.ids], lines.lengths, np.bitwise_or)
                rows["log_length"] = np.log(lengths)
                rows["language"] = language(lines, lengths)
                rows["has_text"] = lines.lengths > 0
                file.write(rows.tobytes())
                advance(len(lines))
        log_lengths = np.log(subwords.lengths(sample))
        self.mean_length, self.length_spread = float(log_lengths.mean()), max(float(log_lengths.std()), 0.05)
        self.signature = _signature(subwords, language.own_counts)

    def rows(self, first: int, count: int) -> Rows:
        """Lines before the text's start or past its end are blank."""
        rows = np.zeros(count, ROW)
        start, end = max(first, 0), min(first + count, self.lines)
        if start < end:
            rows[start - first : end - first] = np.fromfile(self._path, ROW, end - start, offset=start * ROW.itemsize)
        return rows


class _LanguageCheck:
    """Spelling lines out is slow, so only those with unlikely subwords go to the language model: as unlikely as in the
    oddest twentieth of the lines that are in the text's own language."""

    def __init__(self, subwords: Subwords, sample: Ragged, opposite: Ragged | None) -> None:
        self._subwords, spelled = subwords, subwords.spelled(sample)
        alphabet = Alphabet([spelled, opposite] if opposite else [spelled], subwords.spellings.ids)
        self._model = LanguageModel.fit(alphabet, spelled, opposite)
        is_own = self._model(spelled) == OWN
        self.own_counts = counts_of(sample, len(subwords), is_own)
        self._surprises = -np.log((self.own_counts + 0.1) / (self.own_counts.sum() + 1), dtype=np.float32)
        usual = self._surprise(sample, subwords.lengths(sample))[:, is_own]
        self._thresholds = np.quantile(usual, 1 - EXAMINED_SHARE, axis=1, keepdims=True) if is_own.any() else 0

    def __call__(self, lines: Ragged, lengths: Ints) -> Ints:
        examined = np.flatnonzero((self._surprise(lines, lengths) > self._thresholds).any(0))
        languages = np.full(len(lines), OWN)
        languages[examined] = self._model(self._subwords.spelled(lines.take(examined)))
        return languages

    def _surprise(self, lines: Ragged, lengths: Ints) -> Floats:
        """[2, lines]: for each letter, and for each subword, since a foreign script may have longer ones."""
        return per_line(self._surprises[lines.ids], lines.lengths) / [lengths - SHORT_LINE / 2, lines.lengths + 1]


def _anchor_bits(subwords: Subwords, lines: Ragged, other_subwords: Subwords, other_lines: Ragged) -> Keys:
    """[vocabulary]: one of 64 bits for each subword that is about as frequent on both sides, and not in most lines."""
    ours, theirs = (
        np.searchsorted(keys, subwords.keys, "right") - np.searchsorted(keys, subwords.keys)
        for keys in (np.sort(subwords.keys[lines.ids]), np.sort(other_subwords.keys[other_lines.ids]))
    )
    low, high = np.sort([(ours + 1) / len(lines), (theirs + 1) / len(other_lines)], axis=0)
    is_anchor = (high < 2.5 * low) & (high < MAX_ANCHOR_SHARE)
    return is_anchor.astype(np.uint64) << (subwords.keys % 64).astype(np.uint64)


def _signature(subwords: Subwords, counts: Ints) -> dict[str, float]:
    words: Counter[str] = Counter()
    for index in np.flatnonzero(counts).tolist():
        if any(map(str.isalpha, subwords.texts[index])):
            words[subwords.texts[index].lower()] += int(counts[index])
    total = words.total()
    return {text: count / total for text, count in words.most_common(_SIGNATURE_SUBWORDS)}
