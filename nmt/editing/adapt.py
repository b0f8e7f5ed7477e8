"""Fits a trained model to a new job before training goes on: its vocabulary, its depth and its longest input."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from nmt.data.sources.text import Text
from nmt.editing import vocabulary
from nmt.editing.saved import Saved
from nmt.errors import ConfigError
from nmt.models.config import POSITION_OFFSET
from nmt.models.weights import POSITION_TABLES
from nmt.runtime.files import new_folder
from nmt.runtime.terminal import showing_logs

log = logging.getLogger(__name__)

MAX_POSITIONS = 2**16


@showing_logs()
def adapt(
    model: str | Path,
    output: str | Path,
    *,
    add_languages: Mapping[str, str | None] | None = None,
    add_subwords: int = 0,
    trim: bool = False,
    texts: Sequence[Text] = (),
    encoder_layers: Sequence[int] = (),
    decoder_layers: Sequence[int] = (),
    positions: int | None = None,
) -> Path:
    """Saves a changed copy of `model` in the new folder `output`.

    `add_languages` maps each new code to a related language or None. `add_subwords` and `trim` work from `texts`.
    Layers are those to keep, counted from 0.
    """
    if bool(texts) != (add_subwords > 0 or trim):
        raise ConfigError("--add-subwords and --trim need --text, which serves nothing else. Give both or neither.")
    if not (add_languages or texts or encoder_layers or decoder_layers or positions):
        raise ConfigError("No change was asked for. `nmt adapt --help` lists them.")
    with new_folder(output) as folder:
        saved = before = Saved.load(model)
        saved = _keep_layers(_keep_layers(saved, "encoder", encoder_layers), "decoder", decoder_layers)
        saved = _lengthen(saved, positions) if positions else saved
        saved = vocabulary.add_languages(saved, add_languages) if add_languages else saved
        saved = vocabulary.add_subwords(saved, texts, add_subwords) if add_subwords > 0 else saved
        saved = vocabulary.trim(saved, texts) if trim else saved
        saved.save(folder)
    old, new = before.info.config, saved.info.config
    log.info(
        f"Saved {output}: {new.vocab_size:,} ids and {new.parameters:,} parameters, "
        f"from {old.vocab_size:,} and {old.parameters:,}."
    )
    return Path(output)


def _keep_layers(model: Saved, stack: str, layers: Sequence[int]) -> Saved:
    depth = getattr(model.info.config, f"{stack}_layers")
    if wrong := [layer for layer in layers if not 0 <= layer < depth]:
        raise ConfigError(f"The {stack} has no layer {wrong[0]}: its layers are 0 to {depth - 1}.")
    if not layers:
        return model
    state_dict = {name: tensor for name, tensor in model.weights.items() if not name.startswith(f"{stack}.layers.")}
    for new, old in enumerate(layers):
        for name, tensor in model.weights.items():
            if part := re.fullmatch(rf"{stack}\.layers\.{old}\.(.*)", name):
                state_dict[f"{stack}.layers.{new}.{part[1]}"] = tensor.clone()
    sizes: dict[str, Any] = {f"{stack}_layers": len(layers)}
    return Saved(replace(model.info, config=replace(model.info.config, **sizes)), state_dict)


def _lengthen(model: Saved, positions: int) -> Saved:
    """With relative positions there is no table, and only the limit changes."""
    info, old = model.info, model.info.config.positions
    if not old < positions <= MAX_POSITIONS:
        raise ConfigError(f"The model has {old:,} positions. Ask for more, up to {MAX_POSITIONS:,}.")
    config, tables = replace(info.config, positions=positions), {}
    if config.family.learned_positions:
        # New positions repeat the old ones, which keeps neighbours looking like neighbours.
        rows = torch.cat([torch.arange(POSITION_OFFSET), torch.arange(positions) % old + POSITION_OFFSET])
        tables = {name: model.weights[name][rows] for name in POSITION_TABLES}
    elif config.family.sinusoids:
        added = config.family.sinusoids(positions, config.d_model)[old:]
        tables = {name: torch.cat([model.weights[name], added]) for name in POSITION_TABLES}
    max_length = positions if info.max_length == old else info.max_length
    return Saved(replace(info, config=config, max_length=max_length), model.weights | tables)
