"""The one way to get a transformer: fresh weights for a shape, or given ones."""

from pathlib import Path

import torch

from nmt.models.config import TransformerConfig
from nmt.models.transformer import NO_DROPOUT, DropoutConfig, Transformer
from nmt.models.weights import BIAS, TABLE, StateDict, read_weights, require_match


def create_model(
    shape: TransformerConfig, rates: DropoutConfig = NO_DROPOUT, weights: StateDict | None = None
) -> Transformer:
    """Given weights are taken over as they are, not copied."""
    if weights is None:
        return Transformer(shape, rates).initialize()
    model = meta_model(shape, rates)
    model.load_state_dict(weights, assign=True)
    return model


def load_weights(folder: Path, shape: TransformerConfig, dtype: torch.dtype = torch.float32) -> StateDict:
    return checked(read_weights(folder), shape, folder, dtype)


def checked(
    weights: StateDict, shape: TransformerConfig, origin: Path, dtype: torch.dtype = torch.float32
) -> StateDict:
    """Copies of the weights, so that they do not change if their file does. They must fit `shape` exactly."""
    require_match(origin, weights, meta_model(shape).state_dict())
    return {name: tensor.to(dtype, copy=True) for name, tensor in weights.items()}


def with_vocab_size(weights: StateDict, vocab_size: int) -> StateDict:
    """Drops or adds last ids. A new row starts near the average row, so that no output suddenly favours it."""
    table, bias = weights[TABLE][:vocab_size], weights[BIAS][:, :vocab_size]
    if added := vocab_size - len(table):
        noise = torch.randn(added, table.shape[1], generator=torch.Generator().manual_seed(len(table)))
        table = torch.cat([table, table.mean(0) + 0.5 * table.std(0) * noise])
    return weights | {TABLE: table, BIAS: torch.nn.functional.pad(bias, (0, added))}


def meta_model(shape: TransformerConfig, rates: DropoutConfig = NO_DROPOUT) -> Transformer:
    with torch.device("meta"):
        return Transformer(shape, rates)
