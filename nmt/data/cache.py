"""Derived data on disk, built once for all processes and later runs."""

import os
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from nmt.data.sources.text import Shard, Text, shards_of
from nmt.errors import DataError
from nmt.runtime.files import PARTIAL, file_hash, key_of, remove, staged
from nmt.runtime.formats import Format

# The version is part of each key, so an entry of another is built anew and never migrated.
# Version 1 may hold the tokens of archives, markup and quoted TSV that were misread.
CACHE_FORMAT = Format(migrations=(dict,))
_REHASHED_BYTES = 2**24  # smaller files are hashed on every start


class Cache:
    def __init__(self, folder: str | None = None) -> None:
        self.folder = Path(folder or Path(os.getenv("XDG_CACHE_HOME") or "~/.cache", "nmt")).expanduser()
        self._hashes: dict[Path, str] = {}

    def entry(self, kind: str, depends_on: object, build: Callable[[Path], object]) -> Path:
        """The folder that `build` filled for these inputs. It has its final name only once it is whole."""
        entry = self.folder / f"{kind}-{key_of(CACHE_FORMAT.version, depends_on)}"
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

    def text_hash(self, text: Text | tuple[Shard, ...]) -> str:
        """Identifies a text by its content, wherever it lies."""
        return key_of([shard.fingerprint(self._file_hash) for shard in shards_of(text)])

    def _file_hash(self, path: Path) -> str:
        if not path.is_file():
            raise DataError(f"{path} is not a regular file, and training reads it more than once. Save it first.")
        if path not in self._hashes:
            status = path.stat()
            # No edit leaves the change time as it was, so a large file need be hashed only once.
            version = [str(path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
            if status.st_size < _REHASHED_BYTES:
                self._hashes[path] = file_hash(path)
            else:
                entry = self.entry("hash", version, lambda folder: (folder / "sha256").write_text(file_hash(path)))
                self._hashes[path] = (entry / "sha256").read_text()
        return self._hashes[path]
