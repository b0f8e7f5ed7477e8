"""Training only a part of a model: frozen parameters, and low-rank adapters from peft."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import torch

from nmt.config.schema import ModelConfig
from nmt.errors import ConfigError, needs_extra, suggestion
from nmt.models.config import TransformerConfig
from nmt.models.transformer import Transformer
from nmt.models.weights import StateDict

_ADAPTED = ["q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"]


def choose_trainable(model: Transformer, config: ModelConfig) -> None:
    """LoRA freezes all but its adapters; `freeze` freezes what it matches; `unfreeze` overrules both."""
    parameters = dict(model.named_parameters())
    frozen = set(parameters) if config.lora_rank else _matching(parameters, config.freeze, "freeze")
    frozen -= _matching(parameters, config.unfreeze, "unfreeze")
    if config.lora_rank:
        with needs_extra("lora", "model.lora_rank"):
            import peft

        adapters = peft.LoraConfig(r=config.lora_rank, lora_alpha=2 * config.lora_rank, target_modules=_ADAPTED)
        peft.inject_adapter_in_model(adapters, model)
    for name, parameter in parameters.items():
        parameter.requires_grad_(name not in frozen)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise ConfigError("model.freeze leaves nothing to train. Narrow it, or add exceptions in model.unfreeze.")


def trainable_parameters(shape: TransformerConfig, config: ModelConfig) -> int:
    """Known without allocating anything."""
    if not (config.freeze or config.lora_rank):
        return shape.parameters
    with torch.device("meta"):
        choose_trainable(model := Transformer(shape), config)
    return sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)


def _matching(names: Sequence[str] | dict[str, Any], patterns: Sequence[str], setting: str) -> set[str]:
    found: set[str] = set()
    for pattern in patterns:
        bare = pattern.removeprefix("model.")
        if not (matches := {name for name in names if fnmatchcase(name, bare) or fnmatchcase(name, f"{bare}.*")}):
            prefixes = {name.rsplit(".", cut)[0] for name in names for cut in range(name.count(".") + 1)}
            raise ConfigError(
                f"model.{setting} has '{pattern}', which matches no parameter.{suggestion(bare, prefixes)} "
                "Patterns look like encoder, shared, decoder.layers.0 or *.fc1."
            )
        found |= matches
    return found


@torch.no_grad()
def merged_weights(model: Transformer) -> StateDict:
    """The weights of the plain model that computes the same."""
    weights = {name.replace(".base_layer", ""): t for name, t in model.state_dict().items() if ".lora_" not in name}
    for name, module in model.named_modules():
        if hasattr(module, "get_delta_weight"):
            weights[f"{name}.weight"] = weights[f"{name}.weight"] + module.get_delta_weight("default")
    return weights


def unmerged_weights(model: Transformer) -> StateDict:
    """What merging loses, and a checkpoint must therefore keep: the adapters, and the layers under them."""
    return {name: tensor for name, tensor in model.state_dict().items() if ".lora_" in name or ".base_layer" in name}
