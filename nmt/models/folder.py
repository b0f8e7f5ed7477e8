"""A saved model: a stock transformers folder, with nmt.json beside the weights if nmt wrote it."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from nmt.config.search import SearchConfig
from nmt.errors import ModelError
from nmt.models.config import TransformerConfig
from nmt.models.hub import CONFIG, require_bart_family
from nmt.models.stock_config import read_config, stock_config
from nmt.models.transformer import DropoutConfig
from nmt.models.weights import StateDict, save_weights
from nmt.models.yanmtt import require_stock_layers, saved_by_yanmtt
from nmt.runtime.files import read_json, write_json
from nmt.runtime.formats import Format, Record
from nmt.tokenizer.foreign import load_foreign_tokenizer
from nmt.tokenizer.languages import UNNAMED, Direction
from nmt.tokenizer.storage import MANIFEST, MANIFEST_FORMAT, load_tokenizer, save_tokenizer
from nmt.tokenizer.template import as_tuned_in_yanmtt
from nmt.tokenizer.wrapper import Tokenizer

GENERATION = "generation_config.json"
MODEL_FORMAT = Format()  # of the record under "model" in nmt.json

_MAX_PADDING_ROWS = 1024
SEARCH_KEYS = {
    "beam": "num_beams",
    "max_length": "max_length",
    "min_length": "min_length",
    "length_penalty": "length_penalty",
    "repetition_penalty": "repetition_penalty",
    "no_repeat_ngram": "no_repeat_ngram_size",
    "no_source_ngram": "encoder_no_repeat_ngram_size",
    "early_stopping": "early_stopping",
}
_OWN_SEARCH_KEYS = ("max_length_ratio", "min_length_ratio")  # transformers has no such settings
STORED_SEARCH = (*SEARCH_KEYS, *_OWN_SEARCH_KEYS)


@dataclass(frozen=True)
class ModelInfo:
    """All that a model folder holds but the weights."""

    config: TransformerConfig
    tokenizer: Tokenizer
    directions: list[Direction]  # as trained here; plain transformers gets the first
    max_length: int
    search: SearchConfig
    dropout: DropoutConfig = DropoutConfig(0.1)  # noqa: RUF009
    imported: bool = False  # it descends from a model pretrained elsewhere, which calls for gentler training
    base_model: str | None = None  # the hub name of that model, where it is known

    @property
    def first_languages(self) -> tuple[str, str]:
        if self.directions:
            return self.directions[0].source, self.directions[0].target
        english = self.tokenizer.language("en")
        language = english if english in self.tokenizer.languages else [*self.tokenizer.languages, UNNAMED][0]
        return language, language


def read_info(folder: Path) -> ModelInfo:
    require_bart_family(folder)
    config = read_json(folder / CONFIG)
    require_stock_layers(config, folder)
    try:
        shape = read_config(config, folder)
        rates = DropoutConfig(**{name: config[name] for name in vars(DropoutConfig()) if name in config})
        if not (folder / MANIFEST).is_file():
            tokenizer = _foreign_tokenizer(folder, config, shape)
            generation = read_json(folder / GENERATION) if (folder / GENERATION).exists() else config
            return ModelInfo(shape, tokenizer, [], shape.positions, _search(generation, shape, tokenizer), rates, True)
        tokenizer, manifest = load_tokenizer(folder), read_model_record(folder)
        directions = [Direction(**direction) for direction in manifest["directions"]]
        search = _search(read_json(folder / GENERATION), shape, tokenizer).with_options(manifest.get("search", {}))
        info = ModelInfo(
            shape,
            tokenizer,
            directions,
            manifest["max_length"],
            search,
            rates,
            manifest["imported"],
            manifest.get("base_model"),
        )
    except KeyError as error:
        raise ModelError(f"The files in {folder} lack the entry {error}. Restore the model's own files.") from None
    if shape.vocab_size != len(tokenizer):
        raise ModelError(f"{folder} has {shape.vocab_size:,} embeddings but a tokenizer of {len(tokenizer):,} ids.")
    return info


def read_model_record(folder: Path) -> Record:
    return MODEL_FORMAT.migrated(MANIFEST_FORMAT.read(folder / MANIFEST)["model"], folder / MANIFEST)


def _foreign_tokenizer(folder: Path, config: dict[str, Any], shape: TransformerConfig) -> Tokenizer:
    tokenizer = load_foreign_tokenizer(folder, shape.architecture)
    # Some summarizers have no row for a last `<mask>`, and some tables are padded to a round size.
    needed = len(tokenizer) - (tokenizer.mask == len(tokenizer) - 1)
    if not needed <= shape.vocab_size <= needed + _MAX_PADDING_ROWS:
        raise ModelError(
            f"{folder} has {shape.vocab_size:,} embeddings but a tokenizer of {len(tokenizer):,} ids, so they do not "
            "belong together. Restore the model's own tokenizer, and add languages with `nmt adapt`."
        )
    return replace(tokenizer, template=as_tuned_in_yanmtt(tokenizer.template)) if saved_by_yanmtt(config) else tokenizer


def _search(generation: dict[str, Any], shape: TransformerConfig, tokenizer: Tokenizer) -> SearchConfig:
    """What is unstated has transformers' default, except that outputs are not cut off after 20 tokens."""
    stated = {ours: generation[theirs] for ours, theirs in SEARCH_KEYS.items() if generation.get(theirs) is not None}
    if generation.get("max_new_tokens"):
        stated["max_length"] = generation["max_new_tokens"] + 1
    stated = {"beam": 1, "max_length": shape.positions, **stated}
    return SearchConfig(
        **stated,
        force_bos=bool(tokenizer.template.tag) or generation.get("forced_bos_token_id") is not None,
        force_eos=generation.get("forced_eos_token_id") is not None,
    )


def save_model(folder: Path, weights: StateDict, info: ModelInfo) -> None:
    save_info(folder, info)
    save_weights(weights, folder)


def save_info(folder: Path, info: ModelInfo) -> None:
    """Write all of a model folder but the weights."""
    generation = generation_config(info)
    ids = {name: value for name, value in generation.items() if name.endswith("token_id") and "forced" not in name}
    write_json(folder / CONFIG, stock_config(info.config) | asdict(info.dropout) | ids)
    write_json(folder / GENERATION, generation)
    ours = {
        "directions": list(map(asdict, info.directions)),
        "max_length": info.max_length,
        "imported": info.imported,
        "base_model": info.base_model,
        "search": {name: getattr(info.search, name) for name in _OWN_SEARCH_KEYS},
    }
    save_tokenizer(
        info.tokenizer, folder, *info.first_languages, info.max_length, {"model": MODEL_FORMAT.stamped(ours)}
    )


def generation_config(info: ModelInfo) -> dict[str, Any]:
    search, controls = info.search, info.tokenizer.special_tokens
    start, *forced = info.tokenizer.layout(*info.first_languages).before_target.tolist()
    generation = {theirs: getattr(search, ours) for ours, theirs in SEARCH_KEYS.items()}
    if search.beam == 1:  # transformers objects to settings that greedy search has no use for
        del generation["early_stopping"], generation["length_penalty"]
    return {
        **generation,
        "bos_token_id": controls["<s>"],
        "eos_token_id": controls["</s>"],
        "pad_token_id": controls["<pad>"],
        "decoder_start_token_id": start,
        **({"forced_bos_token_id": forced[0]} if forced and search.force_bos else {}),
        **({"forced_eos_token_id": controls["</s>"]} if search.force_eos else {}),
    }
