"""config.json: a TransformerConfig under the names that transformers gives its entries."""

from pathlib import Path
from typing import Any

from nmt.errors import ModelError
from nmt.models.config import TransformerConfig
from nmt.models.transformer import ACTIVATIONS

# Our names, and those of transformers' configs.
_SHAPE_KEYS = {
    "architecture": "model_type",
    "vocab_size": "vocab_size",
    "d_model": "d_model",
    "heads": "encoder_attention_heads",
    "ffn_dim": "encoder_ffn_dim",
    "encoder_layers": "encoder_layers",
    "decoder_layers": "decoder_layers",
    "positions": "max_position_embeddings",
    "scale_embedding": "scale_embedding",
    "activation": "activation_function",
}
_MIRRORED = {"decoder_attention_heads": "heads", "decoder_ffn_dim": "ffn_dim"}


def read_config(config: dict[str, Any], folder: Path) -> TransformerConfig:
    config = {"scale_embedding": False, "activation_function": "gelu", **config}
    shape = TransformerConfig(**{ours: config[theirs] for ours, theirs in _SHAPE_KEYS.items()})
    unusual = [key for key, name in _MIRRORED.items() if config[key] != getattr(shape, name)]
    unusual += ["activation_function"] * (shape.activation not in ACTIVATIONS)
    unusual += ["tie_word_embeddings"] * (not config.get("tie_word_embeddings", True))
    if unusual:
        raise ModelError(
            f"{folder} has {unusual[0]}: {config[unusual[0]]}. nmt needs stock layers, tied embeddings, one of the "
            f"activations {', '.join(ACTIVATIONS)}, and the same heads and feed-forward width in encoder and decoder."
        )
    return shape


def stock_config(shape: TransformerConfig) -> dict[str, Any]:
    return {
        "architectures": ["MBartForConditionalGeneration" if shape.pre_norm else "BartForConditionalGeneration"],
        **{theirs: getattr(shape, ours) for ours, theirs in _SHAPE_KEYS.items()},
        **{theirs: getattr(shape, ours) for theirs, ours in _MIRRORED.items()},
        "is_encoder_decoder": True,
        "tie_word_embeddings": True,
        "forced_eos_token_id": None,
        "normalize_before": shape.pre_norm,  # CTranslate2's converter needs it
        "dtype": "float32",
    }
