"""Tensors on disk, under transformers' names. Reading is strict, and never runs code from a file."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from nmt.errors import ModelError

WEIGHTS = "model.safetensors"
PATTERNS = ("model*.safetensors", "pytorch_model*.bin")  # whole or in shards; the first that matches is used
TABLE, BIAS = "shared.weight", "final_logits_bias"
_TIED = ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight")

StateDict = dict[str, Tensor]


def weight_files(folder: Path) -> list[Path]:
    for pattern in PATTERNS:
        if files := sorted(folder.glob(pattern)):
            return files
    raise ModelError(f"{folder / WEIGHTS} does not exist. Restore it from a copy.")


def read_tensors(path: Path) -> Any:
    try:
        return load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise ModelError(f"{path} is damaged, or holds objects other than tensors, which could run code.") from None
    except (OSError, SafetensorError, RuntimeError, EOFError, LookupError, ValueError) as error:
        raise ModelError(f"{path} is missing or damaged ({error}). Restore it from a copy.") from None


def read_weights(folder: Path) -> StateDict:
    """They may be mapped from the files: copy what must outlast a change to those."""
    return own_names({name: t for file in weight_files(folder) for name, t in read_tensors(file).items()}, folder)


def own_names(saved: Mapping[str, Tensor], origin: Path) -> StateDict:
    """Checkpoints differ in their prefix, in which copies of the tied table they hold, and in having the zero bias."""
    weights = {re.sub(r"^(module\.)?(model\.)?", "", name): tensor for name, tensor in saved.items()}
    weights = {name: tensor for name, tensor in weights.items() if not name.endswith("coder.version")}  # from fairseq
    for name in filter(weights.__contains__, _TIED):
        if not weights.setdefault(TABLE, weights[name]).equal(weights.pop(name)):
            raise ModelError(f"In {origin}, {name} differs from the embeddings. nmt supports only tied embeddings.")
    if TABLE in weights:
        weights.setdefault(BIAS, torch.zeros(1, len(weights[TABLE])))
    return weights


def save_weights(weights: StateDict, folder: Path) -> None:
    named = {name if name == BIAS else f"model.{name}": tensor.contiguous() for name, tensor in weights.items()}
    save_file(named, folder / WEIGHTS, metadata={"format": "pt"})
    (folder / WEIGHTS).chmod(folder.stat().st_mode & 0o666)  # safetensors would let only its owner read it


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
