"""Finds repeated hashes in bounded memory, by sorting them into files that each fit in it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nmt.ragged import Ints
from nmt.runtime.randomness import Keys

BUCKET_LINES = 2**21


class Duplicates:
    def __init__(self, scratch: Path, lines: int) -> None:
        self._buckets = [scratch / f"bucket-{index}" for index in range(lines // BUCKET_LINES + 1)]

    def add(self, hashes: Keys, lines: Ints) -> None:
        """Lines must come in ascending order."""
        buckets = hashes % np.uint64(len(self._buckets))
        order = np.argsort(buckets.astype(np.uint16), kind="stable")
        records = np.stack([hashes, lines.astype(np.uint64)], axis=1)[order]
        ends = np.searchsorted(buckets[order], np.arange(1, len(self._buckets), dtype=np.uint64))
        for path, part in zip(self._buckets, np.split(records, ends), strict=True):
            with path.open("ab") as file:
                file.write(part.tobytes())

    def __iter__(self) -> Iterator[Ints]:
        """The lines whose hash an earlier line has."""
        for path in filter(Path.exists, self._buckets):
            hashes, lines = np.fromfile(path, np.uint64).reshape(-1, 2).T
            yield np.delete(lines, np.unique(hashes, return_index=True)[1]).astype(np.int64)
