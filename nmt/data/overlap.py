"""Finds the dev lines that training has too, since they flatter every score."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nmt.data.cache import CACHE_FORMAT, Cache
from nmt.data.corpus import Corpus
from nmt.data.store import TokenStore
from nmt.ragged import Ints
from nmt.runtime.randomness import Keys, fold_in

_SCAN_LINES = 2**15


def note_overlap(dev: Corpus, train: Sequence[Corpus], cache: Cache) -> None:
    """Adds to the dev set's report. Each side is compared with the training text in its language."""
    roles = ["whose text"] if dev.source.folder == dev.target.folder else ["whose source", "whose target"]
    for role, (language, store) in zip(roles, dev.sides, strict=False):
        others = {other.folder.name: other for corpus in train for code, other in corpus.sides if code == language}

        def write(folder: Path, store: TokenStore = store, others: dict[str, TokenStore] = others) -> None:
            CACHE_FORMAT.write(folder / "lines.json", {"lines": _shared_lines(store, list(others.values()))})

        found = CACHE_FORMAT.read(cache.entry("overlap", [store.folder.name, sorted(others)], write) / "lines.json")
        dev.report.note(f"{role} also occurs in training", found["lines"])


def _shared_lines(dev: TokenStore, train: Sequence[TokenStore]) -> list[int]:
    chunks = list(_scan(dev))
    prints = np.concatenate([chunk[-1] for chunk in chunks])
    unseen: dict[bytes, list[int]] = {}
    for numbers, ids, starts, ends, _ in chunks:
        for number, start, end in zip(numbers.tolist(), starts, ends, strict=True):
            unseen.setdefault(ids[start:end].astype(np.uint32).tobytes(), []).append(number)
    shared = []
    for _, ids, starts, ends, theirs in (chunk for store in train for chunk in _scan(store)):
        for line in np.flatnonzero(np.isin(theirs, prints)):
            shared += unseen.pop(ids[starts[line] : ends[line]].astype(np.uint32).tobytes(), [])
    return sorted(shared)


def _scan(store: TokenStore) -> Iterator[tuple[Ints, NDArray[Any], Ints, Ints, Keys]]:
    """Chunks of non-blank lines: numbers, ids, bounds, and a fingerprint from the length and a few tokens."""
    for first in range(0, store.lines, _SCAN_LINES):
        starts, lengths = store.spans(first, _SCAN_LINES)
        ids, lines = store.read(starts[0], lengths.sum()), np.flatnonzero(lengths)
        starts, lengths = starts[lines] - starts[0], lengths[lines]
        prints = fold_in(0, lengths)
        for fifth in range(1, 5):
            prints = fold_in(prints, ids[starts + lengths * fifth // 5])
        yield first + 1 + lines, ids, starts, starts + lengths, prints
