"""Tells an output that goes round in circles from one that merely repeats a name or a number."""

import itertools
from collections.abc import Hashable, Sequence

from nmt.generation.repeats import count_repeats
from nmt.generation.requests import Hypothesis
from nmt.tokenizer.wrapper import Tokenizer

_MIN_REPEATS, _MIN_SHARE = 3, 0.15  # of an output's trigrams
_LONGEST_NAME = 8


def is_loop(hypothesis: Hypothesis, tokenizer: Tokenizer) -> bool:
    """By its words or, if it never came to an end, by its subwords too."""
    ids = [token for token in hypothesis.ids if token < len(tokenizer)]
    starts = [place for place, token in enumerate(ids) if not place or tokenizer.word_starts[token]]
    spans = itertools.pairwise([*starts, len(ids)])
    words = tokenizer.decode(ids[start:end] for start, end in spans)
    return _repeats(_names_joined(words)) or (hypothesis.cut and _repeats(ids))


def _names_joined(words: Sequence[str]) -> list[str]:
    """A run of up to `_LONGEST_NAME` capitalized words or numbers counts as one word."""
    joined = []
    for is_name, group in itertools.groupby(
        map(str.strip, words), lambda word: word[:1].isupper() or word[:1].isdigit()
    ):
        run = list(group)
        joined += [" ".join(run)] if is_name and len(run) <= _LONGEST_NAME else run
    return joined


def _repeats(units: Sequence[Hashable]) -> bool:
    repeated, total = count_repeats(units)
    return repeated >= max(_MIN_REPEATS, _MIN_SHARE * total)
