"""Training only a part of a model: frozen parameters, and low-rank adapters from peft."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from nmt.config.schema import ModelConfig
from nmt.errors import ConfigError, needs_extra, suggestion
from nmt.models.config import TransformerConfig
from nmt.models.shards import whole
from nmt.models.transformer import Transformer
from nmt.models.weights import StateDict


class _TrainedRows(nn.Module):
    """A frozen embedding table in which some rows are parameters, so that only those take optimizer state."""

    ids: Tensor

    def __init__(self, table: Tensor, ids: Tensor) -> None:
        super().__init__()
        self.register_buffer("ids", ids, persistent=False)
        self.rows = nn.Parameter(table.detach()[ids])

    def forward(self, table: Tensor) -> Tensor:
        return table.index_copy(0, self.ids, self.rows)


def choose_trainable(model: Transformer, config: ModelConfig, used_ids: Tensor | None = None) -> None:
    """`freeze` freezes what it matches, LoRA all but its adapters, and `unfreeze` overrules both.

    LoRA also trains the embeddings of `used_ids`, those of the training text: no adapter can give a new tag or
    subword a meaning. `freeze` can forbid that.
    """
    parameters = dict(model.named_parameters())
    frozen, spared = _matching(parameters, config.freeze, "freeze"), _matching(parameters, config.unfreeze, "unfreeze")
    if config.lora_rank:
        with needs_extra("lora", "model.lora_rank"):
            import peft

        adapters = peft.LoraConfig(
            r=config.lora_rank, lora_alpha=2 * config.lora_rank, target_modules=model.lora_targets()
        )
        peft.inject_adapter_in_model(adapters, model)
        for name, table in model.token_tables().items():
            if used_ids is not None and f"{name}.weight" not in frozen | spared:
                rows = _TrainedRows(table.weight, used_ids[used_ids < table.num_embeddings])
                parametrize.register_parametrization(table, "weight", rows, unsafe=True)
        frozen = set(parameters)
    for name, parameter in parameters.items():
        parameter.requires_grad_(name in spared or name not in frozen)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise ConfigError("model.freeze leaves nothing to train. Narrow it, or add exceptions in model.unfreeze.")


def store_frozen_layers_in(model: Transformer, dtype: torch.dtype) -> None:
    """The layers under LoRA's adapters are only ever used in the precision of autocast, so they need no other."""
    for name, module in model.named_modules():
        if name.endswith(".base_layer") and not any(parameter.requires_grad for parameter in module.parameters()):
            module.to(dtype)


def trained_rows(model: Transformer) -> set[Tensor]:
    return {module.rows for module in model.modules() if isinstance(module, _TrainedRows)}


def trainable_parameters(model_config: TransformerConfig, config: ModelConfig) -> int:
    """Known without allocating anything."""
    if not (config.freeze or config.lora_rank):
        return model_config.parameters
    with torch.device("meta"):
        choose_trainable(model := Transformer(model_config), config)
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


def merged_state_dict(model: Transformer) -> StateDict:
    """That of the plain model that computes the same. If the model is sharded, all processes must ask together."""
    return dict(merged_tensors(model))


@torch.no_grad()
def merged_tensors(model: Transformer) -> Iterator[tuple[str, Tensor]]:
    """The items of `merged_state_dict`, each made only when it is asked for."""
    for name, tensor in model.state_dict().items():
        if name.endswith(".base_layer.weight"):
            layer: Any = model.get_submodule(name.removesuffix(".base_layer.weight"))
            low_rank = whole(layer.lora_B["default"].weight) @ whole(layer.lora_A["default"].weight)
            yield name.replace(".base_layer", ""), whole(tensor).float() + low_rank * layer.scaling["default"]
        elif name.endswith(".parametrizations.weight.original"):
            trained: Any = model.get_submodule(name.removesuffix(".original") + ".0")
            table = whole(tensor).index_copy(0, trained.ids, whole(trained.rows))
            yield name.replace(".parametrizations.weight.original", ".weight"), table
        elif ".lora_" not in name and ".parametrizations." not in name:
            yield name.replace(".base_layer", ""), whole(tensor).float()


def unmerged_state_dict(model: Transformer) -> StateDict:
    """What merging loses, and a checkpoint must therefore keep: the adapters, and the layers under them."""
    return {name: tensor for name, tensor in model.state_dict().items() if ".lora_" in name or ".base_layer" in name}
