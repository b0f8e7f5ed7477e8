"""YANMTT's checkpoints hold neither a config nor a tokenizer. Those come from its `_deploy` folder, or the user."""

import logging
import re
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from nmt.config.search import SearchConfig
from nmt.editing.saved import Saved
from nmt.errors import ConfigError, ModelError, require_choice
from nmt.models.config import POSITION_OFFSET, TransformerConfig
from nmt.models.factory import checked
from nmt.models.folder import read_info
from nmt.models.hub import CONFIG, find_model
from nmt.models.info import ModelInfo
from nmt.models.transformer import ACTIVATIONS
from nmt.models.weights import BIAS, TABLE, StateDict, own_names, read_tensors, weight_files
from nmt.models.yanmtt import converted_config, require_convertible, why_convert
from nmt.paths import user_path
from nmt.runtime.files import new_folder, read_json, write_json
from nmt.tokenizer.foreign import load_foreign_tokenizer
from nmt.tokenizer.template import as_tuned_in_yanmtt

log = logging.getLogger(__name__)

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
    """Saves a YANMTT checkpoint, or a `_deploy` folder, as a model in the new folder `output`.

    A checkpoint with no `_deploy` folder beside it needs its `tokenizer` folder and its `heads` or, if it was tuned
    from an `official` model, that model's name.
    """
    path = user_path(checkpoint)
    deploy = None if official else deploy_folder_of(path)
    if not (deploy or official or (tokenizer and heads)):
        raise ConfigError(
            f"{path} does not say how many attention heads it has, nor which tokenizer. Give --tokenizer and --heads "
            "(YANMTT's default is 16 in pretraining and 8 otherwise), or --official for a tuned official model."
        )
    require_choice("activation", activation, ACTIVATIONS)
    switches = read_json(deploy / CONFIG) if deploy else {}
    require_convertible(switches, path)
    tokenizer_folder = user_path(tokenizer) if tokenizer else None
    with new_folder(output) as folder:
        weights = _weights(weight_files(path)[0] if path.is_dir() else path)
        if official:
            info = _as_tuned(read_info(find_model(official)))
        elif deploy:
            log.info(f"The heads, the activation and the switches are those of {deploy / CONFIG}.")
            info = _as_tuned(_deployed_info(switches, tokenizer_folder or deploy))
        else:
            config = TransformerConfig(
                **_sizes(weights), heads=heads or 0, activation=activation, scale_embedding=scale_embedding
            )
            info = _described_info(config, Path(str(tokenizer_folder)), path)
        weights = _tempered(checked(weights, info.config, path), switches.get("softmax_temperature", 1))
        Saved(info, weights).with_tokenizer(info.tokenizer).save(folder)
    return Path(output)


def needs_converting(name: str) -> bool:
    """Whether this is a checkpoint file, or a `_deploy` folder that does not load as it is."""
    path = user_path(name)
    return path.is_file() or ((path / CONFIG).is_file() and bool(why_convert(read_json(path / CONFIG), path)))


def deploy_folder_of(path: Path) -> Path | None:
    """M_deploy describes itself, the weights in it, and M, M.1000, M.pure_model and M.best_dev_bleu.global."""
    if path.is_dir():
        candidates = [path]
    else:
        stem = re.sub(r"\.best_dev_bleu\..+|(\.\d+)?(\.pure_model)?$", "", path.name)
        candidates = [path.parent / f"{name}_deploy" for name in (path.name, stem)]
        candidates += [path.parent] if path.name == "pytorch_model.bin" else []
    return next((folder for folder in candidates if (folder / CONFIG).is_file()), None)


def _deployed_info(config: dict[str, Any], tokenizer_folder: Path) -> ModelInfo:
    """Reads the tokenizer's files as a model folder that has the config of the converted model."""
    with tempfile.TemporaryDirectory() as scratch:
        for file in tokenizer_folder.glob("*"):
            if file.name != CONFIG:
                Path(scratch, file.name).symlink_to(file.resolve())
        write_json(Path(scratch, CONFIG), converted_config(config))
        try:
            return read_info(Path(scratch))
        except ModelError as error:
            raise ModelError(str(error).replace(scratch, str(tokenizer_folder))) from None


def _described_info(config: TransformerConfig, tokenizer_folder: Path, checkpoint: Path) -> ModelInfo:
    tokenizer = load_foreign_tokenizer(tokenizer_folder, config.architecture)
    if len(tokenizer) != config.vocab_size:
        raise ModelError(
            f"{checkpoint} has {config.vocab_size:,} embeddings, but {tokenizer_folder} has {len(tokenizer):,} ids. "
            "Give the tokenizer that it was trained with."
        )
    return ModelInfo(config, tokenizer, [], config.positions, SearchConfig(max_length=config.positions), imported=True)


def _tempered(weights: StateDict, temperature: float) -> StateDict:
    """--softmax_temperature divides the logits, and those are linear in mBART's last norm and in the output bias."""
    divided = (BIAS, "decoder.layer_norm.weight", "decoder.layer_norm.bias")
    return {name: tensor / temperature if name in divided else tensor for name, tensor in weights.items()}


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
    template = as_tuned_in_yanmtt(info.tokenizer.template)
    return replace(
        info, tokenizer=replace(info.tokenizer, template=template), search=SearchConfig(max_length=info.max_length)
    )
