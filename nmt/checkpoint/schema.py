"""checkpoint.json. Its keys are spelt out here, so that renaming a field in the code cannot change the format."""

from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from nmt.checkpoint.state import Change, Identity, State
from nmt.config.loading import load_config, to_record
from nmt.config.schema import Config, CorpusConfig
from nmt.config.tasks import TASKS
from nmt.data.sampler import Cursor
from nmt.runtime.formats import Format, Record
from nmt.tokenizer.languages import Direction

# The key in the file, and the attribute.
_IDENTITY = {
    "weights": "init_hash",
    "languages": "languages",
    "train": "train",
    "dev": "dev",
    "teacher": "teacher_hash",
}
_CURSOR = {key: key for key in ("shares", "taken", "origin")}
_CHANGE = {key: key for key in ("step", "setting", "before", "after")}
_STATE = {
    key: key
    for key in (
        *("step", "examples", "tokens", "seconds", "warmup_steps", "plateaus", "loss_scale", "skipped", "stopped"),
        *("validated_step", "validated_progress", "validation_seconds", "next_validation_seconds"),
        *("start_scores", "best_step", "best_scores", "kept", "unlogged_loss", "unlogged_tokens", "metrics_bytes"),
        "calibration",
    )
} | {"best_figure": "best_metric", "stale": "num_bad_validations"}


@dataclass(frozen=True)
class RunRecord:
    """How a checkpoint's weights were trained."""

    config: Config  # with every choice filled in
    identity: Identity
    changes: list[Change] = field(default_factory=list)  # how the settings came to be those of `config`
    transforms: list[str] = field(default_factory=list)  # the names of the user's own
    automatic: list[str] = field(default_factory=list)  # settings that were chosen for the machine, not stated
    release: str | None = field(default_factory=lambda: version("nmt-bart"))  # None: 0.2.0 or earlier

    @property
    def train_directions(self) -> list[Direction]:
        return list(map(_direction, self.config.data.train))

    @property
    def dev_directions(self) -> list[Direction]:
        """A held-out dev set has those of the real training pairs."""
        real = [_direction(corpus) for corpus in self.config.data.train if not corpus.synthetic]
        held_out = [direction for direction in real if not TASKS[direction.task].auxiliary]
        return list(map(_direction, self.config.data.dev)) or held_out


def _direction(corpus: CorpusConfig) -> Direction:
    """Of a corpus as a run records it, with nothing left open."""
    source, target = corpus.source_language or corpus.language, corpus.target_language or corpus.language
    assert source and target and corpus.task
    return Direction(source, target, corpus.task)


def _from_version_1(record: Record) -> Record:
    """Those runs held out no dev set and refused no corpus. Those of 0.1.0 had no R-Drop."""
    config, state = record["config"], record["state"]
    config["data"] |= {"dev_size": 0, "accept": ["blanks", "overlap"]}
    config["noise"]["objective"] = "infilling"
    config["train"].setdefault("r_drop", 0)
    state |= {"validation_seconds": 0.0, "start_scores": {}, "stopped": False}
    if any(corpus["task"] == "paraphrase" for corpus in config["data"]["dev"]):
        state["best_figure"] = []  # it did not penalize copying
    automatic = ["train.precision", "train.micro_batch_tokens"]
    return record | {"changes": [], "transforms": [], "automatic": automatic, "release": None}


def _from_version_2(record: Record) -> Record:
    """Those runs had no augmentation, no calibrated search and no teacher."""
    record["config"]["data"]["augment"], record["state"]["calibration"] = [], {}
    return record | {"identity": record["identity"] | {"teacher": None}}


CHECKPOINT_FORMAT = Format((_from_version_1, _from_version_2))


def encode(run: RunRecord, state: State) -> Record:
    return {
        "release": run.release,
        "config": to_record(run.config),
        "automatic": run.automatic,
        "transforms": run.transforms,
        "changes": encode_changes(run.changes),
        "identity": _entries(run.identity, _IDENTITY),
        "state": _entries(state, _STATE) | {"cursor": _entries(state.cursor, _CURSOR)},
    }


def read(path: Path) -> tuple[RunRecord, State]:
    record = CHECKPOINT_FORMAT.read(path)
    run = RunRecord(
        config=load_config(record["config"]),
        identity=Identity(**_fields(record["identity"], _IDENTITY)),
        changes=decode_changes(record["changes"]),
        transforms=record["transforms"],
        automatic=record["automatic"],
        release=record["release"],
    )
    return run, State(Cursor(**_fields(record["state"]["cursor"], _CURSOR)), **_fields(record["state"], _STATE))


def encode_changes(changes: list[Change]) -> list[Record]:
    return [_entries(change, _CHANGE) for change in changes]


def decode_changes(records: list[Record]) -> list[Change]:
    return [Change(**_fields(record, _CHANGE)) for record in records]


def _entries(value: object, keys: dict[str, str]) -> Record:
    return {key: getattr(value, attribute) for key, attribute in keys.items()}


def _fields(record: Record, keys: dict[str, str]) -> Record:
    return {attribute: record[key] for key, attribute in keys.items()}
