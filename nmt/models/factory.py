"""The one way to get a transformer: fresh weights for a shape, or given ones."""

from pathlib import Path

import torch

from nmt.models.config import Shape
from nmt.models.transformer import NO_DROPOUT, Dropouts, Transformer
from nmt.models.weights import BIAS, TABLE, Weights, read_weights, require_match


def create_model(shape: Shape, rates: Dropouts = NO_DROPOUT, weights: Weights | None = None) -> Transformer:
    """Given weights are taken over as they are, not copied."""
    if weights is None:
        return Transformer(shape, rates).initialize()
    model = _hollow(shape, rates)
    model.load_state_dict(weights, assign=True)
    return model


def load_weights(folder: Path, shape: Shape, dtype: torch.dtype = torch.float32) -> Weights:
    return checked(read_weights(folder), shape, folder, dtype)


def checked(weights: Weights, shape: Shape, origin: Path, dtype: torch.dtype = torch.float32) -> Weights:
    """Copies of the weights, so that they do not change if their file does. They must fit `shape` exactly."""
    require_match(origin, weights, _hollow(shape).state_dict())
    return {name: tensor.to(dtype, copy=True) for name, tensor in weights.items()}


def with_vocab_size(weights: Weights, vocab_size: int) -> Weights:
    """Drops or adds last ids. A new row starts near the average row, so that no output suddenly favours it."""
    table, bias = weights[TABLE][:vocab_size], weights[BIAS][:, :vocab_size]
    if added := vocab_size - len(table):
        noise = torch.randn(added, table.shape[1], generator=torch.Generator().manual_seed(len(table)))
        table = torch.cat([table, table.mean(0) + 0.5 * table.std(0) * noise])
    return weights | {TABLE: table, BIAS: torch.nn.functional.pad(bias, (0, added))}


def _hollow(shape: Shape, rates: Dropouts = NO_DROPOUT) -> Transformer:
    with torch.device("meta"):
        return Transformer(shape, rates)
