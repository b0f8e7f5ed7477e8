"""Several models that decode as one, by the mean of their probabilities for each token."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias

import torch
from torch import Tensor

from nmt.errors import ModelError
from nmt.models.config import TransformerConfig
from nmt.models.info import ModelInfo
from nmt.models.transformer import Transformer

if TYPE_CHECKING:
    from nmt.models.int8.transformer import Int8Transformer

Member: TypeAlias = "Transformer | Int8Transformer"
Network: TypeAlias = "Member | Ensemble"


@dataclass(frozen=True)
class Ensemble:
    members: list[Member]

    @property
    def config(self) -> TransformerConfig:
        return self.members[0].config

    @property
    def device(self) -> torch.device:
        return self.members[0].device


def members_of(network: Network) -> list[Member]:
    return network.members if isinstance(network, Ensemble) else [network]


def mean_probability(log_probabilities: Iterable[Tensor]) -> Tensor:
    """Its logarithm."""
    each = list(log_probabilities)
    return functools.reduce(torch.logaddexp, each) - math.log(len(each))


def joint_info(info: ModelInfo, name: object, other: ModelInfo, other_name: object) -> ModelInfo:
    """The first model's, within the positions of both. The ids of the two must mean the same."""
    if _ids_of(info) != _ids_of(other):
        raise ModelError(
            f"{other_name} has another tokenizer than {name}, or other language tags, so they cannot be an ensemble. "
            f"Train it with tokenizer.path={name}, or from the same pretrained model."
        )
    if info.directions and other.directions and not set(info.directions) & set(other.directions):
        raise ModelError(
            f"{name} was trained for {info.directions[0]} and {other_name} for {other.directions[0]}. "
            "The models of an ensemble need a direction in common."
        )
    if (positions := other.config.positions) >= info.config.positions:
        return info
    search = replace(info.search, max_length=min(info.search.max_length, positions))
    return replace(info, config=replace(info.config, positions=positions), search=search)


def _ids_of(info: ModelInfo) -> tuple[object, ...]:
    tokenizer, template = info.tokenizer, info.tokenizer.template
    return tokenizer.pieces, tokenizer.target_side.pieces, template.source, template.target
