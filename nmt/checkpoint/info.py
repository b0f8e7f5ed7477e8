"""What a model folder, a checkpoint or a run folder says of its weights."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nmt.checkpoint.checkpoints import RECORD, Checkpoint, Checkpoints, recorded_hashes
from nmt.checkpoint.provenance import Provenance, read_provenance
from nmt.checkpoint.scores import by_direction, format_scores
from nmt.errors import ModelError
from nmt.models.folder import read_info
from nmt.models.hub import find_model, hub_name
from nmt.models.weights import WEIGHTS
from nmt.runtime.files import file_hash
from nmt.tokenizer.prefix import quoted


@dataclass(frozen=True, kw_only=True)
class Info:
    """Print it. What is not on record for these very weights is empty."""

    architecture: str
    sizes: dict[str, int]
    languages: list[str]
    directions: list[str]
    prefixes: dict[str, list[str]]  # by direction
    base_model: str | None
    step: int | None = None
    recipe: dict[str, Any] = field(default_factory=dict)
    changes: list[str] = field(default_factory=list)
    transforms: list[str] = field(default_factory=list)
    data: list[dict[str, Any]] = field(default_factory=list)
    scores: dict[str, dict[str, float]] = field(default_factory=dict)  # on the dev sets, by direction and metric
    start_scores: dict[str, dict[str, float]] = field(default_factory=dict)
    checkpoints: list[int] = field(default_factory=list)  # the steps that the run folder has kept

    def __str__(self) -> str:
        sections = ((heading, lines) for heading, lines in self._sections() if lines)
        return "\n".join(
            f"{'' if n else heading:12}{line}" for heading, lines in sections for n, line in enumerate(lines)
        )

    def _sections(self) -> Iterator[tuple[str, list[str]]]:
        sizes = (
            "{encoder_layers}+{decoder_layers} layers of width {d_model}, {vocab_size:,} ids, {parameters:,} parameters"
        )
        yield "Model", [f"{self.architecture}, {sizes.format(**self.sizes)}"]
        yield "Base model", [self.base_model] if self.base_model else []
        yield "Languages", [", ".join(self.languages)] if self.languages else []
        yield "Directions", self.directions
        yield "Prefixes", [f"{direction}: {quoted(prefixes)}" for direction, prefixes in self.prefixes.items()]
        yield "Training", ["not on record for these weights" if self.step is None else f"{self.step:,} updates"]
        yield (
            "Data",
            ["{direction}: {examples:,} examples, {target_tokens:,} target tokens".format(**row) for row in self.data],
        )
        yield "Recipe", [f"{name}={value}" for name, value in self.recipe.items()]
        yield "Transforms", self.transforms
        yield "Changes", self.changes
        for heading, table in (("Dev scores", self.scores), ("At the start", self.start_scores)):
            yield f"{heading} ", [f"{label}: {format_scores(values)}" for label, values in table.items()]
        yield "Checkpoints", [", ".join(f"step-{step:08}" for step in self.checkpoints)] if self.checkpoints else []


def info(model: str | Path) -> Info:
    """A model's directions, base model, recipe and scores, and for a run folder its checkpoints."""
    folder = find_model(model)
    stored, checkpoints = read_info(folder), Checkpoints(folder.parent)
    sizes = "encoder_layers", "decoder_layers", "d_model", "heads", "ffn_dim", "vocab_size", "positions", "parameters"
    trained: dict[str, Any] = {}
    if provenance := _provenance(folder, checkpoints):
        names = "step", "recipe", "transforms", "data", "scores", "start_scores"
        trained = {name: getattr(provenance, name) for name in names}
        trained["changes"] = [f"after update {change.step:,}, {change}" for change in provenance.changes]
    return Info(
        architecture=stored.config.architecture,
        sizes={name: getattr(stored.config, name) for name in sizes},
        languages=stored.tokenizer.languages,
        directions=[str(direction) for direction in stored.directions],
        prefixes={str(direction): list(prefixes) for direction, prefixes in stored.prefixes_in_use.items()},
        base_model=stored.base_model or (None if stored.directions else hub_name(model)),
        checkpoints=checkpoints.steps() if folder.name == "model" else [],
        **trained,
    )


def _provenance(folder: Path, checkpoints: Checkpoints) -> Provenance | None:
    """From the record that names the hash of the folder's weights: its own, or else a checkpoint's of its run."""
    published = read_provenance(folder)
    candidates = [folder] if (folder / RECORD).exists() else [checkpoints.path(step) for step in checkpoints.steps()]
    if not ((published or candidates) and (folder / WEIGHTS).exists()):
        return None
    weights = file_hash(folder / WEIGHTS)
    if published and published[1].get(WEIGHTS) == weights:
        return published[0]
    for candidate in reversed(candidates):
        try:
            if recorded_hashes(candidate).get(WEIGHTS) == weights:
                return _of_checkpoint(Checkpoint.read(candidate))
        except (ModelError, KeyError):  # a damaged checkpoint says nothing
            continue
    return None


def _of_checkpoint(checkpoint: Checkpoint) -> Provenance:
    state = checkpoint.state
    scores = by_direction(state.best_scores, checkpoint.run.dev_directions) if state.best_step == state.step else {}
    return Provenance.of(checkpoint.run, state.step, scores=scores)
