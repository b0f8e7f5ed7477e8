"""Derived data on disk, built once for all processes and later runs."""

import os
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from nmt.errors import DataError
from nmt.files import PARTIAL, key_of, remove, staged


class Cache:
    def __init__(self, folder: str | None = None) -> None:
        self.folder = Path(folder or Path(os.getenv("XDG_CACHE_HOME") or "~/.cache", "nmt")).expanduser()

    def entry(self, kind: str, depends_on: object, build: Callable[[Path], None]) -> Path:
        """The folder that `build` filled for these inputs. It has its final name only once it is whole."""
        entry = self.folder / f"{kind}-{key_of(depends_on)}"
        if entry.is_dir():
            return entry
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # token ids are as private as the text
            with FileLock(entry.with_suffix(".lock")):
                if not entry.is_dir():
                    for abandoned in self.folder.glob(f".{entry.name}.*{PARTIAL}"):
                        remove(abandoned)
                    with staged(entry) as aside:
                        aside.mkdir()
                        build(aside)
        except OSError as error:
            raise DataError(f"Cannot write to {self.folder}: {error}. Free some space, or set data.cache.") from None
        return entry
