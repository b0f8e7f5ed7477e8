"""Tells a text's language from others by character trigrams, knowing only the text. Lines come as code points."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nmt.data.checks.arrays import Flags, Floats, counts_of, per_line
from nmt.ragged import Ints, Ragged, positions_of, starts_of

OWN, OPPOSITE, FOREIGN = range(3)  # the text's language, that of the other side of its pairs, or a third

# By how many nats another language must be likelier: for a line, and for each trigram, so that a quotation is no fault.
LINE_MARGIN, TRIGRAM_MARGIN = 12.0, 0.4
MAX_FAMILIARITY = 0.35  # above this, a group of lines is another domain of one language; see `_familiarity`
SAME_LANGUAGE_FAMILIARITY = 0.8  # above this, the two sides of the pairs are in one language
MIN_SCRIPT_SHARE = 0.3  # of lines, which must have a script for it to be the language's own
MAX_TRIGRAM_EVIDENCE = 3.0
_SYMBOLS, _LETTERS = 64, 52
_SMOOTHING = 3.0  # a context's counts are mixed with so many from the shorter context, for each symbol seen after it
_MIN_GAIN = (
    0.8  # nats a letter. Trigrams gain little in a script with thousands of letters, so small losses mean nothing
)
_NO_EVIDENCE = np.zeros(_SYMBOLS**3, np.float32)
_ROUNDS, _SEED_SHARES = 5, (0.1, 0.02)


def code_points(lines: Sequence[str]) -> Ragged:
    codes = np.frombuffer("".join(lines).encode("utf-32-le"), np.uint32)
    return Ragged(codes.astype(np.int64), np.array([len(line) for line in lines], np.int64))


class Alphabet:
    """64 symbols: a space for all that is no letter, the commonest letters, their scripts for the rest, and `other`."""

    def __init__(self, samples: Sequence[Ragged], every_character: Ints | Sequence[int] = (0,)) -> None:
        """`every_character` has those that lines may have besides those of the samples."""
        counts = np.bincount(np.concatenate([every_character, *(sample.ids for sample in samples)]))
        characters = list(map(chr, np.flatnonzero(counts)))
        folded: Counter[str] = Counter()
        for character in filter(_is_letter, characters):
            folded[character.lower()[0]] += int(counts[ord(character)])
        letters = [letter for letter, _ in folded.most_common()]
        known = [*letters[:_LETTERS], *dict.fromkeys(map(_script_name, letters))][: _SYMBOLS - 2]
        scripts = [*map(_script_name, letters[:_LETTERS]), *known[len(letters[:_LETTERS]) :]]
        self._scripts = np.array(["", *scripts, *["other"] * (_SYMBOLS - 1 - len(known))])  # of each symbol
        symbols = {name: symbol for symbol, name in enumerate(known, 1)}

        self._symbols, self._cases = np.zeros(len(counts), np.int32), np.zeros(len(counts), np.int8)
        for character in filter(_is_letter, characters):
            symbol = symbols.get(character.lower()[0]) or symbols.get(_script_name(character), _SYMBOLS - 1)
            self._symbols[ord(character)] = symbol
            self._cases[ord(character)] = character.isupper() - character.islower()

    def trigrams(self, lines: Ragged) -> Ragged:
        """Each symbol with the two before it in its word, as one number. Words with a capital are left out, except at
        a line's start, since names belong to no language."""
        symbols, cases = self._symbols[lines.ids], self._cases[lines.ids]
        positions = positions_of(lines.lengths)
        previous = np.roll(symbols, 1) * (positions > 0)
        before_that = np.roll(previous, 1) * (previous > 0)
        # For each character, the last one at or before it that is not in lower case.
        heads = np.maximum.accumulate(np.arange(len(cases)) * ((cases >= 0) | (positions == 0)))
        in_name = ((cases > 0) & (positions > 1))[heads]
        kept = (symbols + previous > 0) & ~in_name & ~(np.roll(in_name, 1) & (symbols == 0))
        trigrams = (before_that * _SYMBOLS + previous) * _SYMBOLS + symbols
        return Ragged(trigrams[kept].astype(np.int64), per_line(kept.astype(np.int64), lines.lengths))

    def foreign_script_odds(self, trigrams: Ragged) -> Floats:
        """[trigrams]: made-up log odds, by which a line wins if it is mostly in scripts that few lines have."""
        odds = np.zeros(_SYMBOLS, np.float32)
        for script in set(self._scripts[1:]):
            in_script = self._scripts == script
            users = per_line(in_script[trigrams.ids % _SYMBOLS], trigrams.lengths, np.logical_or).sum()
            odds[in_script] = -6 if users >= MIN_SCRIPT_SHARE * np.count_nonzero(trigrams.lengths) else 2
        return np.tile(odds, _SYMBOLS**2)


def _is_letter(character: str) -> bool:
    return unicodedata.category(character)[0] in "LM" or character == "\ufffd"


def _script_name(character: str) -> str:
    """As in LATIN, CYRILLIC or CJK, which stands for the scripts of Japanese too."""
    name = unicodedata.name(character, "UNNAMED").split()[0]
    return "CJK" if name.startswith(("HIRAGANA", "KATAKANA", "IDEOGRAPHIC")) else name


@dataclass(frozen=True)
class LanguageModel:
    alphabet: Alphabet
    # Each is [trigrams]: the log odds of another language against the text's own.
    opposite: Floats
    foreign: list[Floats]

    @classmethod
    def fit(
        cls, alphabet: Alphabet, lines: Ragged, opposite: Ragged | None = None, trusted: int = 0
    ) -> "LanguageModel":
        """Most of `lines` must be in one language, or else the first `trusted` of them are.

        `opposite` is text in the other language of a translation.
        """
        trigrams = _capped(alphabet.trigrams(lines))
        against = _opposite_odds(trigrams, _capped(alphabet.trigrams(opposite))) if opposite else _NO_EVIDENCE
        by_script = alphabet.foreign_script_odds(trigrams.take(np.arange(trusted)) if trusted else trigrams)
        own, groups = ~_wins(against, trigrams) & ~_wins(by_script, trigrams), []
        for share in _SEED_SHARES:
            if (group := _foreign_group(trigrams, own, share, trusted)).any():
                groups.append(_log_probabilities(_counts(trigrams, group)))
                own &= ~group
        counts = _counts(trigrams, own)
        ours = _log_probabilities(counts)
        by_language = [_log_odds(other, ours) for other in (*groups, _any_language(counts))]
        return cls(alphabet, against, [by_script, *by_language])

    def __call__(self, lines: Ragged) -> Ints:
        """OWN, OPPOSITE or FOREIGN for each line. One that is too short to tell is OWN."""
        trigrams = self.alphabet.trigrams(lines)
        is_opposite, *is_foreign = (_wins(table, trigrams) for table in (self.opposite, *self.foreign))
        return np.select([is_opposite, np.any(is_foreign, axis=0)], [OPPOSITE, FOREIGN], OWN)


def _capped(lines: Ragged) -> Ragged:
    """The main language is that of most lines, however long the others are."""
    limit = int(2 * np.median(lines.lengths)) + 1
    return Ragged.from_spans(lines.ids, starts_of(lines.lengths), np.minimum(lines.lengths, limit))


def _opposite_odds(lines: Ragged, opposite: Ragged) -> Floats:
    """Each side may hold lines of the other, so they are sorted by the model and counted again."""
    ours, theirs = _counts(lines), _counts(opposite)
    if min(_familiarity(theirs, ours), _familiarity(ours, theirs)) > SAME_LANGUAGE_FAMILIARITY:
        return _NO_EVIDENCE
    for _ in range(_ROUNDS):
        table = _log_odds(_log_probabilities(theirs), _log_probabilities(ours))
        before = ours.sum(), theirs.sum()
        ours, theirs = _counts(lines, _odds(table, lines) <= 0), _counts(opposite, _odds(table, opposite) >= 0)
        if (ours.sum(), theirs.sum()) == before:
            break
    return table


def _foreign_group(lines: Ragged, own: Flags, share: float, trusted: int) -> Flags:
    """Grows a group from the least likely lines by hard EM. It is empty unless those are in another language."""
    is_trusted = np.arange(len(lines)) < trusted
    total, candidates = _counts(lines, is_trusted if trusted else own), own & ~is_trusted
    surprises = -_log_probabilities(total)
    usual = (surprises * total).sum() / max(total.sum(), 1)
    oddness = np.where(candidates, _odds(surprises - usual, lines) / (lines.lengths + 20), -np.inf)
    group = candidates & (oddness > np.quantile(oddness, 1 - share, method="lower"))

    def split(group: Flags) -> tuple[Ints, Ints]:
        counts = _counts(lines, group)
        return counts, total if trusted else total - counts

    for _ in range(_ROUNDS):
        before, group = group, candidates & _wins(_log_odds(*map(_log_probabilities, split(group))), lines)
        if not group.any() or np.array_equal(group, before):
            break
    theirs, ours = split(group)
    return group & ((trusted > 0 or theirs.sum() < ours.sum()) and _familiarity(theirs, ours) < MAX_FAMILIARITY)


def _familiarity(other: Ints, own: Ints) -> float:
    """How much a language's trigrams help to predict other text: 1 is as much as its own, 0 or less not at all."""
    gains = _log_odds(_log_probabilities(own), _any_language(own))
    on_other, on_own = (float((gains * counts).sum()) / max(counts.sum(), 1) for counts in (other, own))
    return 1 - (on_own - on_other) / max(on_own, _MIN_GAIN)


def _counts(trigrams: Ragged, chosen: Flags | None = None) -> Ints:
    return counts_of(trigrams, _SYMBOLS**3, chosen)


def _odds(table: Floats, trigrams: Ragged) -> Floats:
    return per_line(table[trigrams.ids], trigrams.lengths)


def _wins(table: Floats, trigrams: Ragged) -> Flags:
    return _odds(table, trigrams) >= np.maximum(LINE_MARGIN, TRIGRAM_MARGIN * trigrams.lengths)


def _log_odds(other: Floats, own: Floats) -> Floats:
    return np.clip(other - own, -MAX_TRIGRAM_EVIDENCE, MAX_TRIGRAM_EVIDENCE)


def _log_probabilities(counts: Ints) -> Floats:
    """[trigrams]: of the last symbol given the two before, interpolated with bigrams and unigrams as by Witten-Bell."""
    trigrams = counts.reshape((_SYMBOLS,) * 3).astype(np.float32)
    probabilities = np.float32(1 / _SYMBOLS)
    for table in (trigrams.sum((0, 1)), trigrams.sum(0), trigrams):
        weights = _SMOOTHING * (np.count_nonzero(table, axis=-1, keepdims=True) + 1).astype(np.float32)
        probabilities = (table + weights * probabilities) / (table.sum(-1, keepdims=True) + weights)
    return np.log(probabilities).ravel()


def _any_language(counts: Ints) -> Floats:
    """[trigrams]: a model that knows roughly how common this language's letters are, and nothing of their order."""
    letters = counts.reshape(-1, _SYMBOLS).sum(0)
    return np.tile(np.log(0.8 * letters / max(letters.sum(), 1) + 0.2 / _SYMBOLS, dtype=np.float32), _SYMBOLS**2)
