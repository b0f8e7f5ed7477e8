"""Finds the dev lines that training has too, since they flatter every score."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from nmt.data.cache import CACHE_FORMAT, Cache
from nmt.data.corpus import Corpus
from nmt.data.twins import NO_TEXT, line_hashes
from nmt.runtime.randomness import Keys, fold_in


def note_overlap(dev: Corpus, train: Sequence[Corpus], cache: Cache) -> int:
    """Adds the twins of each side to the dev set's report. Returns how many whole examples occur in training."""

    def write(folder: Path) -> None:
        CACHE_FORMAT.write(folder / "lines.json", _lines_in_training(dev, train))

    texts = [[(language, store.folder.name) for language, store in corpus.sides] for corpus in (dev, *train)]
    found = CACHE_FORMAT.read(cache.entry("twins", texts, write) / "lines.json")
    if dev.spec.monolingual:
        dev.report.note("whose text also occurs in training", found["source"])
    else:
        for side in ("source", "target"):
            dev.report.note(f"whose {side} also occurs in training", found[side])
    return len(found["both"])


def _lines_in_training(dev: Corpus, train: Sequence[Corpus]) -> dict[str, list[int]]:
    """Line numbers, from 1. Each side is compared with the training text in its language."""
    ours = [np.concatenate(side) for side in zip(*_hashes(dev), strict=True)]
    our_examples = _example_hashes(*ours)
    seen = {name: np.zeros(dev.source.lines, bool) for name in ("source", "target", "both")}
    for corpus in train:
        for theirs in _hashes(corpus):
            seen["both"] |= np.isin(our_examples, _example_hashes(*theirs))
            for name, (language, _), own in zip(("source", "target"), dev.sides, ours, strict=True):
                for (other_language, _), other in zip(corpus.sides, theirs, strict=True):
                    if language == other_language:
                        seen[name] |= np.isin(own, other)
    with_text = {"source": ours[0] != NO_TEXT, "target": ours[1] != NO_TEXT}
    with_text["both"] = with_text["source"] & with_text["target"]
    return {name: (1 + np.flatnonzero(seen[name] & with_text[name])).tolist() for name in seen}


def _hashes(corpus: Corpus) -> Iterator[tuple[Keys, Keys]]:
    if corpus.spec.monolingual:
        return ((chunk, chunk) for chunk in line_hashes(corpus.source))
    return zip(line_hashes(corpus.source), line_hashes(corpus.target), strict=True)


def _example_hashes(sources: Keys, targets: Keys) -> Keys:
    """The same for a pair and its reverse."""
    return fold_in(sources, 0) + fold_in(targets, 0)
