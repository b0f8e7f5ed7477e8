"""The mean of several models' weights."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nmt.checkpoint.checkpoints import Checkpoints
from nmt.editing.saved import Saved
from nmt.errors import ConfigError, ModelError, path_suggestion
from nmt.models.info import ModelInfo
from nmt.paths import user_path
from nmt.runtime.files import new_folder
from nmt.runtime.terminal import showing_logs

log = logging.getLogger(__name__)


@showing_logs()
def average(models: Sequence[str | Path], output: str | Path, *, last: int | None = None) -> Path:
    """Saves the mean in the new folder `output`. A single run folder stands for its checkpoints, or the `last` ones."""
    hint = path_suggestion(user_path(models[0])) if models else ""
    models = _checkpoints(models, last) if len(models) == 1 or last else models
    if len(models) < 2:
        raise ConfigError(f"Averaging needs two models, or a run that has kept two checkpoints (see train.keep).{hint}")
    with new_folder(output) as folder:
        first = Saved.load(models[0])
        info, total = first.info, first.weights
        for name in models[1:]:
            other = Saved.load(name)
            _require_alike(info, other.info, f"{name} and {models[0]}")
            info = _true_of_both(info, other.info)
            for key, tensor in total.items():
                tensor += other.weights[key]
        Saved(info, {key: tensor.div_(len(models)) for key, tensor in total.items()}).save(folder)
    log.info(f"Saved the mean of {', '.join(map(str, models))} in {output}.")
    return Path(output)


def _checkpoints(runs: Sequence[str | Path], last: int | None) -> list[Path]:
    if len(runs) != 1:
        raise ConfigError("--last picks checkpoints from one run folder. Give just that.")
    checkpoints = Checkpoints(user_path(runs[0]))
    if last and len(checkpoints.steps()) < last:
        raise ConfigError(f"{runs[0]} has kept {len(checkpoints.steps())} checkpoints, not {last}. See train.keep.")
    return [checkpoints.path(step) for step in checkpoints.steps()[-(last or 0) :]]


def _true_of_both(one: ModelInfo, other: ModelInfo) -> ModelInfo:
    """The mean was trained in either's directions, and has a base model only if they agree. Settings are `one`'s."""
    prefixes = {
        direction: list(dict.fromkeys([*one.prefixes.get(direction, ()), *other.prefixes.get(direction, ())]))
        for direction in [*one.prefixes, *other.prefixes]
    }
    return replace(
        one,
        directions=[*one.directions, *(direction for direction in other.directions if direction not in one.directions)],
        prefixes=prefixes,
        measured_text={**other.measured_text, **one.measured_text},
        imported=one.imported or other.imported,
        base_model=one.base_model if one.base_model == other.base_model else None,
    )


def _require_alike(one: ModelInfo, other: ModelInfo, names: str) -> None:
    ours, theirs = (
        vars(info.config) | {"tokenizer": info.tokenizer.pieces, "token layout": info.tokenizer.template}
        for info in (one, other)
    )
    if different := [key for key in ours if ours[key] != theirs[key]]:
        raise ModelError(f"{names} differ in their {different[0]}. Average only models that began as one.")
