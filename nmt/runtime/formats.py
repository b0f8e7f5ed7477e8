"""The JSON records that nmt stores. Each kind has its own version, and what an earlier release wrote is migrated."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nmt.errors import ModelError
from nmt.runtime.files import read_json, write_json

Record = dict[str, Any]


@dataclass(frozen=True)
class Format:
    """`migrations[0]` turns a record of version 1 into one of version 2, and so on. Adding one raises the version."""

    migrations: tuple[Callable[[Record], Record], ...] = ()

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def stamped(self, content: Mapping[str, Any]) -> Record:
        return {"format_version": self.version, **content}

    def migrated(self, stored: Mapping[str, Any], origin: Path) -> Record:
        """The record as the current version has it."""
        record = dict(stored)
        version = record.pop("format_version", None)
        if version not in range(1, self.version + 1):
            raise ModelError(
                f"{origin} has format version {version}, but this nmt reads up to {self.version}. Upgrade nmt."
            )
        for migrate in self.migrations[version - 1 :]:
            record = migrate(record)
        return record

    def write(self, path: Path, content: Mapping[str, Any]) -> None:
        write_json(path, self.stamped(content))

    def read(self, path: Path) -> Record:
        return self.migrated(read_json(path), path)
