"""training.json: how the weights beside it were trained, and what they scored. It names no file and quotes no text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nmt.checkpoint.schema import RunRecord, decode_changes, encode_changes
from nmt.checkpoint.state import Change
from nmt.config.loading import flatten
from nmt.models.hub import hub_name
from nmt.runtime.formats import Format, Record

PROVENANCE = "training.json"
PROVENANCE_FORMAT = Format()

_RECIPE = [
    *("train.steps", "train.epochs", "train.minutes", "train.batch_tokens", "train.batch_examples"),
    *("train.optimizer", "train.lr", "train.warmup_steps", "train.schedule", "train.weight_decay"),
    *("train.adam_epsilon", "train.clip_norm", "train.label_smoothing", "train.r_drop", "train.precision"),
    *("model.dropout", "model.attention_dropout", "model.activation_dropout"),
    *(
        "model.lora_rank",
        "model.freeze",
        "model.unfreeze",
        "data.max_length",
        "data.temperature",
        "data.dev_size",
        "data.augment",
        "seed",
    ),
]
_KEYS = "release", "step", "from_scratch", "recipe", "transforms", "data", "scores", "start_scores"


@dataclass(frozen=True, kw_only=True)
class Provenance:
    release: str | None  # of nmt
    step: int
    from_scratch: bool
    recipe: dict[str, Any]  # the settings in force at `step`, by their dotted names
    changes: list[Change]  # how they differed earlier in the run
    transforms: list[str]
    data: list[dict[str, Any]]  # for each corpus: its direction, examples and target_tokens
    scores: dict[str, dict[str, float]]  # on the dev sets, by direction and metric
    start_scores: dict[str, dict[str, float]]  # likewise, of the weights that the run started from

    @classmethod
    def of(
        cls,
        run: RunRecord,
        step: int,
        data: Sequence[dict[str, Any]] = (),
        scores: Mapping[str, dict[str, float]] = {},
        start_scores: Mapping[str, dict[str, float]] = {},
    ) -> "Provenance":
        settings = flatten(run.config)
        noised = any(corpus.noise for corpus in run.config.data.train)
        names = [*_RECIPE, *(name for name in settings if noised and name.startswith("noise."))]
        search = {f"generate.{name}": value for name, value in run.config.generate.items()}
        return cls(
            release=run.release,
            step=step,
            from_scratch=not run.config.model.init,
            recipe={name: settings[name] for name in names if settings[name] not in (None, [])}
            | _teacher(run)
            | search,
            changes=[_public(change) for change in run.changes if change.setting != "data.dev"],
            transforms=_without_arguments(run.transforms),
            data=list(data),
            scores=dict(scores),
            start_scores=dict(start_scores),
        )

    def encode(self) -> Record:
        return {key: getattr(self, key) for key in _KEYS} | {"changes": encode_changes(self.changes)}


def _teacher(run: RunRecord) -> dict[str, Any]:
    """One that is not on the hub is known by the hash of its weights."""
    name, train = run.config.model.teacher, run.config.train
    if not name:
        return {}
    return {
        "model.teacher": hub_name(name) or f"the weights of hash {run.identity.teacher_hash}",
        "train.distillation_weight": train.distillation_weight,
        "train.distillation_temperature": train.distillation_temperature,
    }


def _without_arguments(transforms: list[str]) -> list[str]:
    """Those may hold paths or text."""
    return [name.partition("(")[0] for name in transforms]


def _public(change: Change) -> Change:
    if change.setting != "transforms":
        return change
    return replace(change, before=_without_arguments(change.before), after=_without_arguments(change.after))


def read_provenance(folder: Path) -> tuple[Provenance, dict[str, str]] | None:
    """With the SHA-256 of each file that was written with it."""
    if not (folder / PROVENANCE).is_file():
        return None
    record = PROVENANCE_FORMAT.read(folder / PROVENANCE)
    return Provenance(**{key: record[key] for key in _KEYS}, changes=decode_changes(record["changes"])), record[
        "sha256"
    ]
