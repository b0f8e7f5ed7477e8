"""A saved model: a stock transformers folder, with nmt.json beside the weights."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from nmt.config import SearchConfig
from nmt.errors import ModelError, suggestion
from nmt.files import read_json, read_versioned
from nmt.model.factory import save_weights
from nmt.model.shape import Shape
from nmt.model.transformer import Transformer
from nmt.tokenizer.languages import Direction
from nmt.tokenizer.wrapper import MANIFEST, Tokenizer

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
}
_SEARCH_KEYS = {"beam": "num_beams", "max_length": "max_length", "length_penalty": "length_penalty"}


@dataclass(frozen=True)
class ModelInfo:
    """All that a model folder holds but the weights."""

    shape: Shape
    tokenizer: Tokenizer
    directions: list[Direction]  # as trained; plain transformers gets the first
    max_length: int
    search: SearchConfig


def find_model(path: str | Path) -> Path:
    """The model folder that `path` means: itself, or the one in the run folder that it names."""
    path = Path(path).expanduser()
    for folder in (path, path / "model"):
        if (folder / "config.json").is_file() and (folder / MANIFEST).is_file():
            return folder
    if not path.exists():
        raise ModelError(f"The model {path} does not exist." + suggestion(str(path), map(str, path.parent.glob("*"))))
    raise ModelError(f"{path} holds no model. Give a model folder saved by nmt, or a run folder that has saved one.")


def read_info(folder: Path) -> ModelInfo:
    tokenizer, manifest = Tokenizer.load(folder), read_versioned(folder / MANIFEST)
    config, generation = read_json(folder / "config.json"), read_json(folder / "generation_config.json")
    try:
        info = ModelInfo(
            Shape(**{ours: config[theirs] for ours, theirs in _SHAPE_KEYS.items()}),
            tokenizer,
            [Direction(**direction) for direction in manifest["directions"]],
            manifest["max_length"],
            SearchConfig(**{ours: generation[theirs] for ours, theirs in _SEARCH_KEYS.items() if theirs in generation}),
        )
    except KeyError as error:
        raise ModelError(f"The files in {folder} lack the entry {error}. Restore the model's own files.") from None
    if info.shape.vocab_size != len(tokenizer):
        raise ModelError(
            f"{folder} has {info.shape.vocab_size:,} embeddings but a tokenizer of {len(tokenizer):,} ids."
        )
    return info


def save_model(folder: Path, model: Transformer, info: ModelInfo) -> None:
    from transformers import GenerationConfig  # seconds to import, and decoding does without

    first, tokenizer = info.directions[0], info.tokenizer
    ids = {
        "bos_token_id": tokenizer.bos,
        "eos_token_id": tokenizer.eos,
        "pad_token_id": tokenizer.pad,
        "decoder_start_token_id": tokenizer.layout(first.source, first.target).start,
    }
    transformers_config(model.shape, dropout=model.dropout_rate, **ids).save_pretrained(folder)
    search = {theirs: getattr(info.search, ours) for ours, theirs in _SEARCH_KEYS.items()}
    GenerationConfig(**ids, **search, early_stopping=True).save_pretrained(folder)
    directions = [asdict(direction) for direction in info.directions]
    tokenizer.save(folder, first.source, info.max_length, {"directions": directions, "max_length": info.max_length})
    save_weights(model, folder)


def transformers_config(shape: Shape, **more: Any) -> Any:
    from transformers import BartConfig, MBartConfig

    sizes = {theirs: getattr(shape, ours) for ours, theirs in _SHAPE_KEYS.items() if ours != "architecture"}
    config_class, name = (MBartConfig, "MBart") if shape.pre_norm else (BartConfig, "Bart")
    return config_class(
        **sizes,
        decoder_attention_heads=shape.heads,
        decoder_ffn_dim=shape.ffn_dim,
        activation_function="gelu",
        architectures=[f"{name}ForConditionalGeneration"],
        **more,
    )
