"""The one way to get a transformer: fresh weights for a config, or given ones."""

from pathlib import Path

import torch

from nmt.models.config import TransformerConfig
from nmt.models.transformer import NO_DROPOUT, DropoutConfig, Transformer
from nmt.models.weights import BIAS, TABLE, StateDict, read_weights, require_match


def create_model(
    config: TransformerConfig,
    dropout: DropoutConfig = NO_DROPOUT,
    state_dict: StateDict | None = None,
    *,
    weights: StateDict | None = None,
) -> Transformer:
    """The tensors of a `state_dict` are taken over as they are, not copied. `weights` is another name for it."""
    state_dict = weights if state_dict is None else state_dict
    if state_dict is None:
        return Transformer(config, dropout).initialize()
    model = meta_model(config, dropout)
    model.load_state_dict(state_dict, assign=True)
    return model


def load_weights(folder: Path, config: TransformerConfig, dtype: torch.dtype = torch.float32) -> StateDict:
    return checked(read_weights(folder), config, folder, dtype)


def checked(
    state_dict: StateDict, config: TransformerConfig, origin: Path, dtype: torch.dtype = torch.float32
) -> StateDict:
    """Copies of the tensors, so that they do not change if their file does. They must fit `config` exactly."""
    require_match(origin, state_dict, meta_model(config).state_dict())
    return {name: tensor.to(dtype, copy=True) for name, tensor in state_dict.items()}


def with_vocab_size(state_dict: StateDict, vocab_size: int) -> StateDict:
    """Drops or adds last ids. A new row starts near the average row, so that no output suddenly favours it."""
    table, bias = state_dict[TABLE][:vocab_size], state_dict[BIAS][:, :vocab_size]
    if added := vocab_size - len(table):
        noise = torch.randn(added, table.shape[1], generator=torch.Generator().manual_seed(len(table)))
        table = torch.cat([table, table.mean(0) + 0.5 * table.std(0) * noise])
    return state_dict | {TABLE: table, BIAS: torch.nn.functional.pad(bias, (0, added))}


def meta_model(config: TransformerConfig, dropout: DropoutConfig = NO_DROPOUT) -> Transformer:
    with torch.device("meta"):
        return Transformer(config, dropout)
