"""The `_deploy` folders of YANMTT, which look like stock models but are not always.

Its mBART configs hold every switch of its own. Its BART configs hold none, and only the later ones hold a mark.
"""

from pathlib import Path
from typing import Any

from nmt.errors import ModelError

_MARKS = ("no_scale_attention_embedding", "wait_k", "initialization_scheme")
_BUNDLED_TRANSFORMERS = "4.3.2"

# The switches that change what a model computes, each with its value in a stock model.
_FOLDED_INTO_WEIGHTS = {"softmax_temperature": 1, "positional_encodings": False}  # by `nmt convert`
_WITHOUT_EQUIVALENT = {
    "wait_k": -1,
    "multi_source_method": None,
    "encoder_tying_config": None,
    "decoder_tying_config": None,
    "features_vocab_sizes": None,
    "embed_low_rank_dim": 0,
    "target_vocab_size": 0,
    **dict.fromkeys(("unidirectional_encoder", "multi_source", "temperature_calibration"), False),
    **dict.fromkeys(("no_scale_attention_embedding", "no_embed_norm", "postnorm_encoder", "postnorm_decoder"), False),
    **dict.fromkeys(("no_positional_encoding_encoder", "no_positional_encoding_decoder"), False),
    **dict.fromkeys(("alibi_encoding", "rope_encoding", "use_moe", "sparsify_attention", "sparsify_ffn"), False),
    **dict.fromkeys(("adaptor_tuning", "deep_adaptor_tuning", "deep_adaptor_tuning_ffn_only"), False),
    **dict.fromkeys(("ia3_adaptors", "lora_adaptors", "prompt_tuning", "softmax_bias_tuning"), False),
}


def saved_by_yanmtt(config: dict[str, Any]) -> bool:
    return any(mark in config for mark in _MARKS)


def require_stock_layers(config: dict[str, Any], folder: Path) -> None:
    require_convertible(config, folder)
    if cause := why_convert(config, folder):
        raise ModelError(f"{folder} {cause}. Convert it first: nmt convert {folder} --output NEW_FOLDER")


def require_convertible(config: dict[str, Any], folder: Path) -> None:
    if switch := _first_set(config, _WITHOUT_EQUIVALENT):
        raise ModelError(
            f"{folder} was trained with YANMTT's --{switch} ({config[switch]}), which no stock model computes, so its "
            "scores would be wrong here. Decode with YANMTT, or train a model without that flag."
        )


def why_convert(config: dict[str, Any], folder: Path) -> str | None:
    """Why the folder would give other scores as it is, where `nmt convert` can mend that."""
    if switch := _first_set(config, _FOLDED_INTO_WEIGHTS):
        return f"was trained with YANMTT's --{switch} ({config[switch]})"
    of_that_age = config.get("transformers_version") == _BUNDLED_TRANSFORMERS
    if of_that_age and folder.resolve().name.endswith("_deploy") and not saved_by_yanmtt(config):
        return "seems to be a BART tuned in YANMTT, whose config does not say how it starts its decoder"
    return None


def converted_config(config: dict[str, Any]) -> dict[str, Any]:
    """The config of the model once `nmt convert` has changed its weights."""
    return config | _FOLDED_INTO_WEIGHTS | {_MARKS[0]: False}


def _first_set(config: dict[str, Any], stock_values: dict[str, Any]) -> str | None:
    # Some versions saved a switch as a list of one value.
    return next((key for key, stock in stock_values.items() if config.get(key) not in (None, stock, [stock])), None)
