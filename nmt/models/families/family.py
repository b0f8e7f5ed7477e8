"""What describes a family."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from torch import Tensor

if TYPE_CHECKING:
    from nmt.models.config import TransformerConfig

StockConfig = dict[str, Any]  # the entries of a config.json
Fields = dict[str, Any]  # those of a TransformerConfig

_LAYER_NUMBER = re.compile(r"(?<=\.)\d+(?=\.)")


class UnsupportedEntryError(Exception):
    """An entry of config.json asks for a model that nmt does not build."""

    def __init__(self, key: str, needed: str) -> None:
        self.key, self.needed = key, needed


@dataclass(frozen=True, kw_only=True)
class Family:
    model_type: str  # as in config.json
    title: str  # as people write it
    stock_class: str

    # Parts
    pre_norm: bool  # a norm before each block and at the end of each stack; otherwise one after each block
    rms_norm: bool = False  # otherwise LayerNorm
    embedding_norm: bool = False
    # Positions are a learned table, unless one of the next two is given.
    sinusoids: Callable[[int, int], Tensor] | None = None  # (positions, d_model) -> the fixed table
    relative_positions: bool = False  # a bias on self-attention's scores
    scaled_attention: bool = True  # scores are divided by the root of head_dim
    linear_bias: bool = True
    output_bias: bool = True  # without one, `final_logits_bias` is zero and is not saved
    final_dropout: bool = False  # on each stack's output
    frozen_pad_row: bool = False  # the output layer does not train the row `pad_id` either
    overflows_in_fp16: bool = False  # its published models' activations do
    span_corruption: bool = False  # it is pretrained with sentinels, not with BART's noise
    trains_from_scratch: bool = False  # with a tokenizer built here
    finetune_lr: float = 1e-4  # AdamW's peak for its published models, up to width 768
    familiar_lr_scale: float = 0.3  # the share of it for a model that is at home in the data
    options: frozenset[str]  # the optional fields of TransformerConfig that its config.json can state

    # config.json
    read_config: Callable[[StockConfig], Fields]
    write_config: Callable[["TransformerConfig"], StockConfig]
    dropout_keys: Mapping[str, str] = field(default_factory=dict)  # DropoutConfig's fields that are named otherwise

    # The weights' file
    weight_prefix: str = "model."
    weight_names: Mapping[str, str] = field(default_factory=dict)  # ours to theirs; {} is a layer's number
    unused_weights: tuple[str, ...] = ()  # their names' ends. Old checkpoints have them, and transformers ignores them
    saves_sinusoids: bool = True

    @property
    def learned_positions(self) -> bool:
        return not (self.sinusoids or self.relative_positions)

    def stock_name(self, name: str) -> str:
        """transformers' name for one of our tensors, without `weight_prefix`."""
        return _renamed(name, self.weight_names)

    def own_name(self, stock_name: str) -> str:
        return _renamed(stock_name, self._own_names)

    @cached_property
    def _own_names(self) -> dict[str, str]:
        return {theirs: ours for ours, theirs in self.weight_names.items()}


def _renamed(name: str, names: Mapping[str, str]) -> str:
    if name in names:
        return names[name]
    if layer := _LAYER_NUMBER.search(name):
        template = f"{name[: layer.start()]}{{}}{name[layer.end() :]}"
        if template in names:
            return names[template].format(layer[0])
    return name
