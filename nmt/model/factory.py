"""The one way to get a transformer: fresh weights for a shape, or saved weights, perhaps with more ids."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from nmt.errors import ModelError
from nmt.model.shape import Shape
from nmt.model.transformer import Transformer

WEIGHTS = "model.safetensors"


def create_model(shape: Shape, dropout: float = 0.0, saved: Path | None = None) -> Transformer:
    """With `saved`, a model folder, the weights come from there, and must fit `shape` exactly."""
    if saved is None:
        return Transformer(shape, dropout).initialize()
    with torch.device("meta"):
        model = Transformer(shape, dropout)
    try:
        weights = load_file(saved / WEIGHTS)
    except (OSError, SafetensorError) as error:
        raise ModelError(f"{saved / WEIGHTS} is missing or damaged ({error}). Restore it from a copy.") from None
    _require_match(saved / WEIGHTS, weights, _named_as_in_transformers(model))
    # Copied, so that the model does not change if its file does.
    copies = {name.removeprefix("model."): tensor.to(torch.float32, copy=True) for name, tensor in weights.items()}
    model.load_state_dict(copies, assign=True)
    return model


def save_weights(model: Transformer, folder: Path) -> None:
    save_file(_named_as_in_transformers(model), folder / WEIGHTS, metadata={"format": "pt"})


@torch.no_grad()
def grow_vocabulary(model: Transformer, vocab_size: int) -> None:
    """Adds ids after the old ones. A new row starts near the average row, so that no output suddenly favours it."""
    table, added = model.shared.weight, vocab_size - model.shape.vocab_size
    rows = table.mean(0) + 0.5 * table.std(0) * torch.randn(added, table.shape[1])
    model.shared = torch.nn.Embedding.from_pretrained(torch.cat([table, rows]), freeze=False)
    model.final_logits_bias = torch.nn.functional.pad(model.final_logits_bias, (0, added))
    model.shape = replace(model.shape, vocab_size=vocab_size)


def _named_as_in_transformers(model: Transformer) -> dict[str, Tensor]:
    return {name if name == "final_logits_bias" else f"model.{name}": t for name, t in model.state_dict().items()}


def _require_match(path: Path, found: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> None:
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
        raise ModelError(f"The tensors in {path} do not fit the config.json beside it: {', '.join(lists)}.")
