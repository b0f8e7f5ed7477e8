"""Checkpoints: model folders that also hold the optimizer and the run's state."""

import logging
import re
import shutil
from collections.abc import Callable, Container
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from nmt.checkpoint.state import State
from nmt.config.loading import load_config, to_record
from nmt.config.schema import Config
from nmt.data.sampler import Cursor
from nmt.errors import ModelError, RunError
from nmt.models.folder import GENERATION
from nmt.models.hub import CONFIG
from nmt.runtime.files import (
    PARTIAL,
    file_hash,
    read_json,
    remove,
    staged,
    write_json,
    write_text,
)
from nmt.runtime.formats import Format

log = logging.getLogger(__name__)

CHECKPOINT_FORMAT = Format()
OPTIMIZER, RECORD = "optimizer.pt", "checkpoint.json"
_IF_UNRECORDED = {"train": {"r_drop": 0}}  # how a run trained whose record lacks the setting


@dataclass(frozen=True)
class Identity:
    """What a run was started on. Files are known by their content, so they may move."""

    weights: str | None  # the hash of model.init's weights
    languages: list[str]  # those that the tokenizer had before the run added any
    train: list[list[str]]  # for each corpus: its two hashes, and its direction
    dev: list[list[str]]


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    config: Config
    identity: Identity
    state: State

    @classmethod
    def read(cls, folder: Path) -> "Checkpoint":
        record = CHECKPOINT_FORMAT.read(folder / RECORD)
        state = State(**record["state"] | {"cursor": Cursor(**record["state"]["cursor"])})
        return cls(folder, load_config(_IF_UNRECORDED, record["config"]), Identity(**record["identity"]), state)


def _hashes(files: list[Path]) -> dict[str, str]:
    with ThreadPoolExecutor() as threads:
        return dict(zip((file.name for file in files), threads.map(file_hash, files), strict=True))


def damage_in(folder: Path, ignored: Container[str] = ()) -> str | None:
    try:
        recorded = {name: h for name, h in read_json(folder / RECORD)["sha256"].items() if name not in ignored}
    except (ModelError, KeyError):
        return RECORD
    found = _hashes([folder / name for name in recorded if (folder / name).is_file()])
    return next((name for name in recorded if found.get(name) != recorded[name]), None)


class Checkpoints:
    """The checkpoints of one run folder."""

    def __init__(self, run: Path) -> None:
        self.folder, self._model = run / "checkpoints", run / "model"
        self._written = self._published = -1  # the last steps for which this process did so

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

    def save(self, config: Config, identity: Identity, state: State, write_tensors: Callable[[Path], None]) -> None:
        """A step that is saved already has the same tensors, so only its record is replaced."""
        folder = self.path(state.step)
        record: dict[str, Any] = {"config": to_record(config), "identity": asdict(identity), "state": asdict(state)}
        try:
            if folder.exists():
                CHECKPOINT_FORMAT.write(folder / RECORD, CHECKPOINT_FORMAT.read(folder / RECORD) | record)
                return
            self.folder.mkdir(exist_ok=True)
            with staged(folder) as aside:
                aside.mkdir()
                write_tensors(aside)
                CHECKPOINT_FORMAT.write(aside / RECORD, record | {"sha256": _hashes(sorted(aside.iterdir()))})
            self._written = state.step
        except (OSError, RuntimeError, SafetensorError) as error:  # torch reports a failed write as a RuntimeError
            raise RunError(
                f"Cannot save {folder}: {error.__context__ or error}. {self.last_good()} "
                "Free some space, and run the same command again."
            ) from None

    def last_good(self) -> str:
        steps = self.steps()
        return f"The last good checkpoint is {self.path(steps[-1])}." if steps else "No checkpoint was saved yet."

    def publish(self, step: int, card: str, generation: dict[str, Any]) -> None:
        """Makes `model/` that of a checkpoint. Each file is replaced whole; the one that marks a model comes last."""
        fresh = step != self._published
        if fresh and step != self._written and damage_in(self.path(step), [OPTIMIZER]):
            return
        self._published = step
        self._model.mkdir(exist_ok=True)
        write_text(self._model / "README.md", card)
        write_json(self._model / GENERATION, generation)  # it may have changed since the checkpoint
        files = [path for path in self.path(step).glob("[!.]*") if path.name not in (OPTIMIZER, RECORD, GENERATION)]
        for path in sorted(files * fresh, key=lambda path: path.name == CONFIG):
            with staged(self._model / path.name) as aside:
                shutil.copyfile(path, aside)

    def prune(self, keep: int, spared: list[int | None]) -> None:
        for step in self.steps()[:-keep]:
            if step not in spared:
                # Renamed first, so that a kill cannot leave half a checkpoint under a whole one's name.
                remove(self.path(step).rename(self.folder / f".{step}{PARTIAL}"))
