"""Writing files so that a crash leaves the old or the new."""

import errno
import hashlib
import json
import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from nmt.errors import ConfigError, ModelError
from nmt.paths import user_path

PARTIAL = ".partial"
_LEFT_ASIDE = f".*[0-9]{PARTIAL}"


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Yields a path at which to write a file or a folder, which is synced and renamed to `destination` on success.

    A file that is replaced keeps its mode and its group.
    """
    with _aside(destination) as aside:
        old = destination.stat() if destination.is_file() else None
        if old:
            aside.touch(0o600)  # no one may read the new content who could not read the old
        yield aside
        _sync_all(aside)
        if old:
            _copy_permissions(old, aside)
        try:
            aside.replace(destination)
        except OSError as error:
            if not old or error.errno != errno.EBUSY:
                raise
            shutil.copyfile(aside, destination)  # a file that is mounted, as into a container, cannot be renamed over
            _sync(destination)
        _sync(destination.parent)


@contextmanager
def _aside(destination: Path) -> Iterator[Path]:
    """A hidden name beside `destination`, at which nothing is left afterwards."""
    aside = destination.with_name(f".{destination.name}.{os.getpid()}{PARTIAL}")
    try:
        remove(aside)
        yield aside
    finally:
        remove(aside)


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    if hasattr(os, "chown"):
        with suppress(OSError):  # only root may give a file away
            os.chown(path, -1, old.st_gid)
            os.chown(path, old.st_uid, -1)
    with suppress(PermissionError):  # some file systems have no modes
        path.chmod(stat.S_IMODE(old.st_mode))


def remove(path: Path) -> None:
    """Of a symbolic link, only the link goes."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_partial(folder: Path) -> None:
    """Removes what `staged` left in a folder when its process was killed. The caller must own the folder."""
    for path in folder.glob(_LEFT_ASIDE):
        remove(path)


def _sync_all(written: Path) -> None:
    for path in [*written.iterdir(), written] if written.is_dir() else [written]:
        _sync(path)


def _sync(path: Path) -> None:
    on_windows = os.name == "nt"  # which opens no folder, and syncs only what is open for writing
    if on_windows and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if on_windows else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    with staged(path) as aside:
        aside.write_text(text, encoding="utf-8", errors="backslashreplace")  # it may quote a name that is not UTF-8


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
    path = user_path(output).resolve()
    _require_vacant(path, output)
    if path.is_dir():
        # It is filled, not replaced: it has its own mode, and may be a mount point or a shell's working directory.
        with _aside(path / "new") as aside:
            aside.mkdir()
            yield aside
            _sync_all(aside)
            _require_vacant(path, output)
            for written in list(aside.iterdir()):
                written.rename(path / written.name)
        _sync(path)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        with staged(path) as aside:
            aside.mkdir()
            yield aside


def _require_vacant(path: Path, name: str | Path) -> None:
    """A fresh disk has a lost+found, and a killed command leaves what it had written aside."""
    if path.is_dir():
        is_taken = any(entry.name != "lost+found" and not entry.match(_LEFT_ASIDE) for entry in path.iterdir())
    else:
        is_taken = path.exists()
    if is_taken:
        raise ConfigError(f"{name} exists, and what is in it would be lost. Choose a new folder, or delete it.")
