"""A glossary taken from a test set's references, and how much of it some outputs have.

reference_terms.py make SOURCE REFERENCE TRAIN_SOURCE TRAIN_TARGET > terms.tsv
reference_terms.py count SOURCE OUTPUT terms.tsv
"""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator

from nmt.data.sources.text import read_aligned

_MIN_LETTERS, _MIN_DICE = 4, 0.2


def _words(line: str) -> set[str]:
    return set(re.findall(r"\w+", line))


def make(source: str, reference: str, train_source: str, train_target: str) -> Iterator[str]:
    """A source word gets the word that goes with it most often, of those that all its lines' references have."""
    test, train = (
        [(_words(one.lower()), _words(other)) for one, other in zip(*read_aligned(*files), strict=True)]
        for files in ((source, reference), (train_source, train_target))
    )
    choices: dict[str, set[str]] = {}
    for words, targets in test:
        for word in words:
            choices[word] = choices.get(word, targets) & targets
    source_counts, target_counts, together = Counter[str](), Counter[str](), defaultdict[str, Counter[str]](Counter)
    for words, targets in train + test:
        source_counts.update(words)
        target_counts.update(targets)
        for word in words & choices.keys():
            together[word].update(targets & choices[word])
    for word, counts in sorted(together.items()):
        dice = {target: 2 * count / (source_counts[word] + target_counts[target]) for target, count in counts.items()}
        best = max(sorted(dice), key=dice.__getitem__, default="")
        if min(len(word), len(best)) >= _MIN_LETTERS and dice[best] >= _MIN_DICE:
            yield f"{word}\t{best}"


def count(source: str, output: str, terms: str) -> Iterator[str]:
    """A term counts as a whole word, as written or with a capital."""
    glossary = dict(zip(*read_aligned(f"{terms}#1", f"{terms}#2"), strict=True))
    present = [
        bool({term, term[0].upper() + term[1:]} & _words(text))
        for line, text in zip(*read_aligned(source, output), strict=True)
        for term in map(glossary.get, _words(line.lower()))
        if term
    ]
    yield f"{sum(present):,} of {len(present):,} terms appear: {100 * sum(present) / max(len(present), 1):.1f}%"


if __name__ == "__main__":
    for row in (make if sys.argv[1] == "make" else count)(*sys.argv[2:]):
        print(row)
