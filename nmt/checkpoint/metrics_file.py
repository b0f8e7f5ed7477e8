"""metrics.jsonl, which has each step once however often the run was resumed."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

METRICS_FILE = "metrics.jsonl"


class MetricsFile:
    def __init__(self, run: Path, size: int) -> None:
        """Rows past `size`, the file's length at the checkpoint, are dropped, as their steps will be made again."""
        self._file = (run / METRICS_FILE).open("ab", buffering=0)
        self._file.truncate(min(size, self._file.tell()))

    def write(self, row: Mapping[str, float]) -> None:
        self._file.write(json.dumps(row).encode() + b"\n")

    def sync(self) -> int:
        """Puts the rows on the disk, and returns their size."""
        os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        self._file.close()
