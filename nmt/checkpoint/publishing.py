"""A run's `model/`: the weights of one checkpoint, with records that are true of them."""

import itertools
import logging
import shutil
from collections.abc import Callable
from pathlib import Path

from nmt.checkpoint.checkpoints import Checkpoint, hashes_of, recorded_hashes
from nmt.checkpoint.provenance import PROVENANCE, PROVENANCE_FORMAT, Provenance, read_provenance
from nmt.errors import ModelError
from nmt.models.folder import save_info
from nmt.models.hub import CONFIG
from nmt.models.info import ModelInfo
from nmt.models.weights import WEIGHTS
from nmt.runtime.files import PARTIAL, file_hash, remove, staged

log = logging.getLogger(__name__)

CARD = "README.md"


class Publisher:
    def __init__(self, run: Path) -> None:
        self.folder, self._edited = run / "model", run / "edited"

    def holds(self, provenance: Provenance) -> bool:
        published = self._published()
        return bool(published and published[0] == provenance and (self.folder / WEIGHTS).exists())

    def holds_step(self, step: int, newest: Checkpoint) -> bool:
        """Whether the run got as far as publishing that step."""
        if published := self._published():
            return published[0].step == step and (self.folder / WEIGHTS).exists()
        return newest.run.release is None and (self.folder / CONFIG).exists()  # those releases wrote no training.json

    def publish(
        self, checkpoint: Path, info: ModelInfo, provenance: Provenance, annotate: Callable[[Path], None]
    ) -> None:
        """`annotate` adds files, such as the card, to a folder.

        The old records go first and the new ones come last, so that a kill leaves none beside other weights.
        """
        self.folder.mkdir(exist_ok=True)
        written = published[1] if (published := self._published()) else {}
        scratch = self.folder / f".0{PARTIAL}"
        try:
            scratch.mkdir()
            save_info(scratch, info)
            annotate(scratch)
            hashes = hashes_of(sorted(filter(Path.is_file, scratch.iterdir())))
            self._keep_edits(written, hashes)
            for name in (PROVENANCE, CARD):
                remove(self.folder / name)
            hashes[WEIGHTS] = recorded_hashes(checkpoint)[WEIGHTS]
            if written.get(WEIGHTS) != hashes[WEIGHTS] or not (self.folder / WEIGHTS).exists():
                self._copy(checkpoint / WEIGHTS)
            for path in sorted(scratch.iterdir(), key=lambda path: path.name == CONFIG):  # it marks a model as whole
                self._copy(path)
        finally:
            remove(scratch)
        PROVENANCE_FORMAT.write(self.folder / PROVENANCE, provenance.encode() | {"sha256": hashes})

    def _published(self) -> tuple[Provenance, dict[str, str]] | None:
        try:
            return read_provenance(self.folder)
        except (ModelError, KeyError):
            return None

    def _copy(self, path: Path) -> None:
        if path.is_dir():  # a callback's
            shutil.copytree(path, self.folder / path.name, dirs_exist_ok=True)
            return
        with staged(self.folder / path.name) as aside:
            shutil.copyfile(path, aside)

    def _keep_edits(self, written: dict[str, str], coming: dict[str, str]) -> None:
        """Copies aside each file that is about to be replaced and is not as the run wrote it.

        Without a record of what was written, that can be told of none, so only the card is kept.
        """
        for name in coming if written else [CARD]:
            path = self.folder / name
            if path.is_file() and file_hash(path) not in (written.get(name), coming.get(name)):
                copies = (self._edited / f"{path.stem}.{number}{path.suffix}" for number in itertools.count(1))
                copy = next(copy for copy in copies if not copy.exists())
                self._edited.mkdir(exist_ok=True)
                shutil.copyfile(path, copy)
                log.warning(
                    f"{path} is replaced, as the model has changed. In case you edited it, it is kept as {copy}."
                )
