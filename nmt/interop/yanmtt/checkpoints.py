"""YANMTT's checkpoints hold neither a configuration nor a tokenizer, so the user supplies what tensors cannot tell."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from nmt.config.search import SearchConfig
from nmt.editing.saved import Saved
from nmt.errors import ConfigError, ModelError, require_choice
from nmt.models.config import POSITION_OFFSET, TransformerConfig
from nmt.models.factory import checked
from nmt.models.folder import ModelInfo, read_info
from nmt.models.hub import find_model
from nmt.models.transformer import ACTIVATIONS
from nmt.models.weights import TABLE, StateDict, own_names, read_tensors
from nmt.runtime.files import new_folder
from nmt.tokenizer.foreign import load_foreign_tokenizer
from nmt.tokenizer.template import as_tuned_in_yanmtt

_SINUSOIDAL_ROWS = 1024  # the table of --positional_encodings, which has no offset


def from_yanmtt(
    checkpoint: str | Path,
    output: str | Path,
    *,
    tokenizer: str | Path | None = None,
    heads: int | None = None,
    activation: str = "gelu",
    scale_embedding: bool = False,
    official: str | None = None,
) -> Path:
    """Saves a YANMTT checkpoint as a model in the new folder `output`.

    One trained from scratch needs its `tokenizer` folder and its `heads`; one tuned from an `official` model, its name.
    """
    path = Path(checkpoint).expanduser()
    if not official and not (tokenizer and heads):
        raise ConfigError(
            f"{path} does not say how many attention heads it has, nor which tokenizer. Give --tokenizer and --heads "
            "(YANMTT's default is 16 in pretraining and 8 otherwise), or --official for a tuned official model."
        )
    require_choice("activation", activation, ACTIVATIONS)
    with new_folder(output) as folder:
        weights = _weights(path)
        if official:
            info = _as_tuned(read_info(find_model(official)))
        else:
            shape = TransformerConfig(
                **_sizes(weights), heads=heads or 0, activation=activation, scale_embedding=scale_embedding
            )
            words = load_foreign_tokenizer(Path(str(tokenizer)).expanduser(), shape.architecture)
            if len(words) != shape.vocab_size:
                raise ModelError(
                    f"{path} has {shape.vocab_size:,} embeddings, but {tokenizer} has {len(words):,} ids. "
                    "Give the tokenizer that it was trained with."
                )
            info = ModelInfo(shape, words, [], shape.positions, SearchConfig(max_length=shape.positions), imported=True)
        Saved(info, checked(weights, info.config, path)).with_tokenizer(info.tokenizer).save(folder)
    return Path(output)


def _weights(path: Path) -> StateDict:
    saved = read_tensors(path)
    saved = saved.get("model", saved) if isinstance(saved, dict) else {}
    weights = own_names({name: t for name, t in saved.items() if isinstance(t, torch.Tensor)}, path)
    if not {TABLE, "encoder.layers.0.fc1.weight", "encoder.embed_positions.weight"} <= weights.keys():
        raise ModelError(f"{path} is no YANMTT checkpoint of a stock mBART. Tied layers, for one, cannot be converted.")
    for name in (name for name in weights if "embed_positions" in name and len(weights[name]) == _SINUSOIDAL_ROWS):
        weights[name] = torch.nn.functional.pad(weights[name], (0, 0, POSITION_OFFSET, 0))
    return weights


def _sizes(weights: StateDict) -> dict[str, Any]:
    def depth(stack: str) -> int:
        return len({found[1] for name in weights if (found := re.match(rf"{stack}\.layers\.(\d+)", name))})

    return {
        "vocab_size": len(weights[TABLE]),
        "d_model": weights[TABLE].shape[1],
        "ffn_dim": len(weights["encoder.layers.0.fc1.weight"]),
        "encoder_layers": depth("encoder"),
        "decoder_layers": depth("decoder"),
        "positions": len(weights["encoder.embed_positions.weight"]) - POSITION_OFFSET,
    }


def _as_tuned(info: ModelInfo) -> ModelInfo:
    family = as_tuned_in_yanmtt(info.tokenizer.template)
    return replace(
        info, tokenizer=replace(info.tokenizer, template=family), search=SearchConfig(max_length=info.max_length)
    )
