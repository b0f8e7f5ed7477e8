"""Tensors on disk, under transformers' names. Reading is strict, and never runs code from a file."""

import json
import pickle
import re
import zipfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from nmt.errors import ModelError
from nmt.models.config import TransformerConfig
from nmt.models.families import FAMILIES
from nmt.models.families.bart import BART
from nmt.runtime.files import read_json

WEIGHTS = "model.safetensors"
# Only the first of these sets that a model has is fetched and read. Each is one file, or shards.
WEIGHT_SETS = [WEIGHTS, "model-*-of-*.safetensors", "pytorch_model.bin", "pytorch_model-*-of-*.bin"]
# Our names. TABLE is the target's embeddings, and also the source's and the output matrix unless those are apart.
TABLE, BIAS = "shared.weight", "final_logits_bias"
SOURCE_TABLE, OUTPUT_MATRIX = "encoder.embed_tokens.weight", "lm_head.weight"
POSITION_TABLES = ("encoder.embed_positions.weight", "decoder.embed_positions.weight")
_STOCK_TARGET_TABLE = "decoder.embed_tokens.weight"
_METADATA = {"format": "pt"}

StateDict = dict[str, Tensor]


def weight_files(folder: Path) -> list[Path]:
    for pattern in WEIGHT_SETS:
        if files := sorted(folder.glob(pattern)):
            return files
    raise ModelError(f"{folder / WEIGHTS} does not exist. Restore it from a copy.")


def read_tensors(path: Path, *, mmap: bool = False) -> Any:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        return torch.load(path, "cpu", weights_only=True, mmap=mmap and zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        raise ModelError(f"{path} is damaged, or holds objects other than tensors, which could run code.") from None
    except (OSError, SafetensorError, RuntimeError, EOFError, LookupError, ValueError) as error:
        raise ModelError(f"{path} is missing or damaged ({error}). Restore it from a copy.") from None


def read_weights(folder: Path, config: TransformerConfig) -> StateDict:
    """They may be mapped from the files: copy what must outlast a change to those."""
    return own_names(_saved_tensors(folder), folder, config)


def _saved_tensors(folder: Path) -> StateDict:
    return {name: tensor for file in weight_files(folder) for name, tensor in read_tensors(file, mmap=True).items()}


def has_own_output_matrix(folder: Path) -> bool:
    """Names alone do not tell, since a .bin file lists a tied tensor under each of its names."""
    saved = _without_prefix(_saved_tensors(folder))
    tables = [saved[name] for name in (TABLE, _STOCK_TARGET_TABLE, SOURCE_TABLE) if name in saved]
    return bool(tables) and OUTPUT_MATRIX in saved and not saved[OUTPUT_MATRIX].equal(tables[0])


def own_names(saved: Mapping[str, Tensor], origin: Path, config: TransformerConfig | None = None) -> StateDict:
    """A checkpoint as our model's state_dict. Without a `config`, it is taken for BART's or mBART's.

    Checkpoints differ in their prefix, in which names of a tied table they hold (MADLAD has only the decoder's), and
    in having the tensors that never change.
    """
    family = config.family if config else BART
    state_dict = {
        family.own_name(name): tensor
        for name, tensor in _without_prefix(saved).items()
        if not name.endswith(family.unused_weights)
    }
    tied = [_STOCK_TARGET_TABLE]
    if not config or config.source_vocab_size is None:
        tied.append(SOURCE_TABLE)
    if not config or config.tied_output:
        tied.append(OUTPUT_MATRIX)
    for name in tied:
        if name in state_dict:
            copy = state_dict.pop(name)
            if not state_dict.setdefault(TABLE, copy).equal(copy):
                raise ModelError(f"In {origin}, {name} differs from the embeddings. nmt needs tied embeddings here.")
    if TABLE in state_dict:
        state_dict.setdefault(BIAS, torch.zeros(1, len(state_dict[TABLE])))
    if config and family.sinusoids:
        state_dict = dict.fromkeys(POSITION_TABLES, family.sinusoids(config.positions, config.d_model)) | state_dict
    return state_dict


def _without_prefix(saved: Mapping[str, Tensor]) -> StateDict:
    return {re.sub(r"^(module\.)?(model\.)?", "", name): tensor for name, tensor in saved.items()}


def save_weights(state_dict: StateDict, folder: Path) -> None:
    stock = {saved: state_dict[name].contiguous() for name, saved in _stock_names(state_dict, folder).items()}
    save_file(stock, folder / WEIGHTS, metadata=_METADATA)
    (folder / WEIGHTS).chmod(folder.stat().st_mode & 0o666)  # safetensors would let only its owner read it


def stream_weights(tensors: Iterable[tuple[str, Tensor]], shapes: StateDict, folder: Path) -> None:
    """Writes what `save_weights` would for a state_dict in fp32 like `shapes`, given one tensor at a time.

    The safetensors library needs them all at once. Its format is the length of a JSON header, the header, and the data.
    """
    names = _stock_names(shapes, folder)
    header: dict[str, Any] = {"__metadata__": _METADATA}
    end = 0
    for name in sorted(names, key=names.__getitem__):
        start, end = end, end + 4 * shapes[name].numel()
        header[names[name]] = {"dtype": "F32", "shape": list(shapes[name].shape), "data_offsets": [start, end]}
    encoded = json.dumps(header, separators=(",", ":")).encode()
    encoded += b" " * (-len(encoded) % 8)  # so that the data is aligned
    with (folder / WEIGHTS).open("wb") as file:
        data_start = file.write(len(encoded).to_bytes(8, "little") + encoded)
        for name, tensor in tensors:
            if name in names:
                file.seek(data_start + header[names[name]]["data_offsets"][0])
                file.write(tensor.cpu().contiguous().numpy().data)


def _stock_names(names: Collection[str], folder: Path) -> dict[str, str]:
    """For those that are saved, by the family in the folder's config.json, which is written first; else BART's."""
    config_file = folder / "config.json"
    family = FAMILIES[read_json(config_file)["model_type"]] if config_file.exists() else BART
    stock = {}
    for name in names:
        if (name == BIAS and not family.output_bias) or (name in POSITION_TABLES and not family.saves_sinusoids):
            continue
        prefix = "" if name in (BIAS, OUTPUT_MATRIX) else family.weight_prefix
        is_targets_alone = name == TABLE and SOURCE_TABLE in names
        stock[name] = prefix + family.stock_name(_STOCK_TARGET_TABLE if is_targets_alone else name)
    return stock


def require_match(origin: object, found: StateDict, expected: StateDict) -> None:
    faults = {
        "missing": [name for name in expected if name not in found],
        "unexpected": [name for name in found if name not in expected],
        "misshapen": [
            f"{name} is {list(found[name].shape)}, not {list(tensor.shape)}"
            for name, tensor in expected.items()
            if name in found and found[name].shape != tensor.shape
        ],
    }
    lists = [f"{len(names)} {fault} ({'; '.join(names[:5])})" for fault, names in faults.items() if names]
    if lists:
        raise ModelError(f"The tensors in {origin} do not fit the model's configuration: {', '.join(lists)}.")
