"""Checkpoints: model folders that also hold the optimizer and the run's state."""

import logging
import re
from collections.abc import Callable, Container, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError

from nmt.checkpoint import schema
from nmt.checkpoint.schema import CHECKPOINT_FORMAT, RunRecord
from nmt.checkpoint.state import State
from nmt.config.schema import Config
from nmt.errors import ModelError, RunError
from nmt.runtime.files import PARTIAL, file_hash, read_json, remove, staged

log = logging.getLogger(__name__)

OPTIMIZER, RECORD = "optimizer.pt", "checkpoint.json"


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    run: RunRecord
    state: State

    @classmethod
    def read(cls, folder: Path) -> "Checkpoint":
        return cls(folder, *schema.read(folder / RECORD))

    @property
    def config(self) -> Config:
        return self.run.config


def optimizer_shard(rank: int, processes: int) -> str:
    """The name of what one process of a sharded run saves in place of OPTIMIZER."""
    return f"optimizer-{rank}-of-{processes}.pt"


def optimizer_files(folder: Path) -> list[Path]:
    processes = sum(name.startswith("optimizer-") for name in recorded_hashes(folder))
    return [folder / optimizer_shard(rank, processes) for rank in range(processes)] or [folder / OPTIMIZER]


def hashes_of(files: list[Path]) -> dict[str, str]:
    with ThreadPoolExecutor() as threads:
        return dict(zip((file.name for file in files), threads.map(file_hash, files), strict=True))


def recorded_hashes(folder: Path) -> dict[str, str]:
    return read_json(folder / RECORD)["sha256"]


def damage_in(folder: Path, ignored: Container[str] = ()) -> str | None:
    """The name of a file that is missing or altered, if there is one."""
    try:
        recorded = {name: digest for name, digest in recorded_hashes(folder).items() if name not in ignored}
    except (ModelError, KeyError):
        return RECORD
    found = hashes_of([folder / name for name in recorded if (folder / name).is_file()])
    return next((name for name in recorded if found.get(name) != recorded[name]), None)


class Checkpoints:
    """The checkpoints of one run folder."""

    def __init__(self, run: Path) -> None:
        self.folder = run / "checkpoints"

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step:08}"

    def steps(self) -> list[int]:
        names = (re.fullmatch(r"step-(\d{8,})", path.name) for path in self.folder.glob("step-*"))
        return sorted(int(name[1]) for name in names if name)

    def newest_intact(self) -> Checkpoint | None:
        steps = self.steps()
        for step in reversed(steps):
            if not (damaged := damage_in(self.path(step))):
                return Checkpoint.read(self.path(step))
            log.warning(f"Passing over {self.path(step)}: its {damaged} is damaged.")
        if steps:
            raise RunError(
                f"Every checkpoint in {self.folder} is damaged. Restore one, or choose another output folder."
            )
        return None

    def set_aside_after(self, step: int) -> None:
        """Renames the damaged checkpoints that a resumed run is about to write anew."""
        for later in (self.path(later) for later in self.steps() if later > step):
            remove(later.with_suffix(".damaged"))
            later.rename(later.with_suffix(".damaged"))

    def save(self, run: RunRecord, state: State, write_tensors: Callable[[Path], None]) -> None:
        """A step that is saved already has the same tensors, so only its record is replaced."""
        folder, record = self.path(state.step), schema.encode(run, state)
        try:
            if folder.exists():
                CHECKPOINT_FORMAT.write(folder / RECORD, record | {"sha256": recorded_hashes(folder)})
                return
            self.folder.mkdir(exist_ok=True)
            with staged(folder) as aside:
                aside.mkdir()
                write_tensors(aside)
                CHECKPOINT_FORMAT.write(aside / RECORD, record | {"sha256": hashes_of(sorted(aside.iterdir()))})
        except (OSError, RuntimeError, SafetensorError) as error:  # torch reports a failed write as a RuntimeError
            raise self.write_failure(state.step, error) from None

    def write_failure(self, step: int, error: Exception) -> RunError:
        return RunError(
            f"Cannot save {self.path(step)}: {error.__context__ or error}. {self.last_good()} "
            "Free some space, and run the same command again."
        )

    def last_good(self) -> str:
        steps = self.steps()
        return f"The last good checkpoint is {self.path(steps[-1])}." if steps else "No checkpoint was saved yet."

    def prune(self, keep: int, spared: Iterable[int | None]) -> None:
        for step in set(self.steps()[:-keep]).difference(spared):
            if _is_only_ours(self.path(step)):
                # Renamed first, so that a kill cannot leave half a checkpoint under a whole one's name.
                remove(self.path(step).rename(self.folder / f".{step}{PARTIAL}"))


def _is_only_ours(folder: Path) -> bool:
    """A checkpoint that the user has moved and linked back, or put files in, is the user's to delete."""
    if folder.is_symlink():
        return False
    try:
        ours = {RECORD, *recorded_hashes(folder)}
    except (ModelError, KeyError):
        return False
    return all(path.name in ours or path.name.endswith(PARTIAL) for path in folder.iterdir())
