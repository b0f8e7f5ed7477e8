"""The `_deploy` folders of YANMTT, which look like stock models but are not always."""

from pathlib import Path
from typing import Any

from nmt.errors import ModelError

_SWITCHES = [
    *("no_scale_attention_embedding", "postnorm_encoder", "postnorm_decoder", "alibi_encoding", "rope_encoding"),
    *("unidirectional_encoder", "multi_source"),
]


def saved_by_yanmtt(config: dict[str, Any]) -> bool:
    return "no_scale_attention_embedding" in config


def require_stock_layers(config: dict[str, Any], folder: Path) -> None:
    if unusual := [key for key in _SWITCHES if config.get(key) in (True, [True])]:
        raise ModelError(f"{folder} has {unusual[0]}: {config[unusual[0]]}. nmt needs stock layers.")
