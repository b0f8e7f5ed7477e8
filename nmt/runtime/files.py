"""Writing files so that a crash leaves the old or the new."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nmt.errors import ConfigError, ModelError

PARTIAL = ".partial"


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Yields a path at which to write a file or a folder, which is synced and renamed to `destination` on success."""
    aside = destination.with_name(f".{destination.name}.{os.getpid()}{PARTIAL}")
    try:
        remove(aside)
        yield aside
        for path in [*aside.iterdir(), aside] if aside.is_dir() else [aside]:
            _sync(path)
        aside.replace(destination)
        _sync(destination.parent)
    finally:
        remove(aside)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_partial(folder: Path) -> None:
    """Removes what `staged` left in a folder when its process was killed. The caller must own the folder."""
    for path in folder.glob(f".*[0-9]{PARTIAL}"):
        remove(path)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    with staged(path) as aside:
        aside.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ModelError(f"{path} is missing or damaged ({error}). Restore it from a copy.") from None


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def key_of(*parts: object) -> str:
    """A short hash of plain values. Checkpoints know their corpora by it, so it must never change."""
    return text_hash(json.dumps([1, *parts]))[:32]


@contextmanager
def new_folder(output: str | Path) -> Iterator[Path]:
    """Like `staged`, for a folder that a user named. One that holds anything is refused."""
    path = Path(output).expanduser().resolve()
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise ConfigError(f"{output} exists, and what is in it would be lost. Choose a new folder, or delete it.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with staged(path) as aside:
        aside.mkdir()
        yield aside
