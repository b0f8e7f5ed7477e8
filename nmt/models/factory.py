"""The one way to get a transformer: fresh weights for a config, or given ones."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from nmt.models.config import TransformerConfig
from nmt.models.shards import is_sharded
from nmt.models.transformer import NO_DROPOUT, DropoutConfig, Transformer
from nmt.models.weights import BIAS, OUTPUT_MATRIX, SOURCE_TABLE, TABLE, StateDict, read_weights, require_match
from nmt.tokenizer.wrapper import Tokenizer


def create_model(
    config: TransformerConfig,
    dropout: DropoutConfig = NO_DROPOUT,
    state_dict: StateDict | None = None,
) -> Transformer:
    """The tensors of a `state_dict` are taken over as they are, not copied."""
    if state_dict is None:
        return Transformer(config, dropout).initialize()
    model = meta_model(config, dropout)
    model.load_state_dict(state_dict, assign=True)
    return model


def materialize(module: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    """Gives it tensors of its own on the device: copies of those mapped from a file, and zeros for those on `meta`.

    Sharded ones are left as they are.
    """
    for part in module.modules():
        for name, tensor in [*part.named_parameters(recurse=False), *part.named_buffers(recurse=False)]:
            if is_sharded(tensor):
                continue
            own = torch.empty(tensor.shape, dtype=dtype if tensor.is_floating_point() else tensor.dtype, device=device)
            own = own.zero_() if tensor.is_meta else own.copy_(tensor.detach())
            setattr(part, name, nn.Parameter(own, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else own)


def initialize_as_created(model: Transformer) -> None:
    """Gives a materialized `meta_model` the weights that `create_model` would draw from the same random state."""
    for module in model.modules():
        if isinstance(module, nn.Linear):  # its constructor draws numbers too, but not on `meta`
            nn.Linear(module.in_features, module.out_features, module.bias is not None)
    model.initialize()


def model_for_one_pass(config: TransformerConfig, mapped: StateDict) -> Transformer:
    """Of `mapped_weights`. A layer is in memory, in fp32, only while it computes, and cannot compute again."""

    def load(layer: nn.Module, *_: object) -> None:
        layer.float()

    def drop(layer: nn.Module, *_: object) -> None:
        layer.to("meta")

    state_dict = {name: tensor if ".layers." in name else tensor.float() for name, tensor in mapped.items()}
    model = create_model(config, state_dict=state_dict).requires_grad_(False).eval()
    for layer in model.layers:
        layer.register_forward_pre_hook(load)
        layer.register_forward_hook(drop)
    return model


def load_weights(folder: Path, config: TransformerConfig, dtype: torch.dtype = torch.float32) -> StateDict:
    return checked(read_weights(folder, config), config, folder, dtype)


def mapped_weights(folder: Path, config: TransformerConfig) -> StateDict:
    """In the dtype of their files, from which they are read only as they are used. Copy those that are kept."""
    state_dict = read_weights(folder, config)
    require_match(folder, state_dict, meta_model(config).state_dict())
    return state_dict


def checked(
    state_dict: StateDict, config: TransformerConfig, origin: Path, dtype: torch.dtype = torch.float32
) -> StateDict:
    """Copies of the tensors, so that they do not change if their file does. They must fit `config` exactly."""
    require_match(origin, state_dict, meta_model(config).state_dict())
    return {name: tensor.to(dtype, copy=True) for name, tensor in state_dict.items()}


def sized_for(config: TransformerConfig, tokenizer: Tokenizer) -> TransformerConfig:
    """With a row for each of the tokenizer's ids."""
    return replace(
        config,
        vocab_size=len(tokenizer.target_side),
        source_vocab_size=len(tokenizer) if config.source_vocab_size else None,
        pad_id=None if config.pad_id is None else tokenizer.target_side.pad_id,  # trimming moves it
    )


def with_vocab_size(state_dict: StateDict, vocab_size: int, source_vocab_size: int | None = None) -> StateDict:
    """Drops or adds last ids. A source table of its own changes only if `source_vocab_size` is given."""
    sizes = {TABLE: vocab_size, OUTPUT_MATRIX: vocab_size, SOURCE_TABLE: source_vocab_size}
    tables = {name: _resized(state_dict[name], size) for name, size in sizes.items() if size and name in state_dict}
    bias = state_dict[BIAS][:, :vocab_size].float()
    bias = torch.cat([bias, bias.mean().expand(1, vocab_size - bias.shape[1])], dim=1)
    return state_dict | tables | {BIAS: bias}


def _resized(table: Tensor, rows: int) -> Tensor:
    """A new row starts near the average row, so that no output suddenly favours it."""
    if rows <= len(table):
        return table[:rows]
    table = table.float()
    noise = torch.randn(rows - len(table), table.shape[1], generator=torch.Generator().manual_seed(len(table)))
    return torch.cat([table, table.mean(0) + 0.5 * table.std(0) * noise])


def meta_model(config: TransformerConfig, dropout: DropoutConfig = NO_DROPOUT) -> Transformer:
    with torch.device("meta"):
        return Transformer(config, dropout)
