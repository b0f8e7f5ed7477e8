"""A saved model: a stock transformers folder, with nmt.json beside the weights if nmt wrote it."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from nmt.config.search import SearchConfig
from nmt.errors import ModelError
from nmt.models.config import TransformerConfig
from nmt.models.factory import meta_model
from nmt.models.generation_config import (
    END,
    GENERATION,
    SEARCH_KEYS,
    START,
    generation_config,
    with_generation_config,
    with_stated_start,
)
from nmt.models.hub import CONFIG
from nmt.models.info import ModelInfo
from nmt.models.stock_config import read_config, read_dropout, stock_config, stock_dropout
from nmt.models.training_text import TrainingText
from nmt.models.weights import StateDict, save_weights, stream_weights
from nmt.models.yanmtt import require_stock_layers, saved_by_yanmtt
from nmt.runtime.files import read_json, write_json
from nmt.runtime.formats import Format, Record
from nmt.tokenizer.foreign import load_foreign_tokenizer
from nmt.tokenizer.languages import UNNAMED, Direction
from nmt.tokenizer.prefix import Prefixes, spaced
from nmt.tokenizer.storage import MANIFEST, MANIFEST_FORMAT, load_tokenizer, save_tokenizer
from nmt.tokenizer.template import as_tuned_in_yanmtt

_MAX_PADDING_ROWS = 1024
_RATIOS = ("max_length_ratio", "min_length_ratio")
_OWN_SEARCH = (*_RATIOS, "retry_loops")  # transformers has no such settings, so they go into nmt.json
STORED_SEARCH = (*SEARCH_KEYS, *_RATIOS)  # what a config's `generate` section may set


def _add_decoding_entries(record: Record) -> Record:
    """Version 1 had the first task's search for all, so a summarizer's trigram ban fell on translations too."""
    first, *others = [direction["task"] for direction in record["directions"]] or [None]
    unbanned = {task: {"no_repeat_ngram": 0} for task in others if task != first == "summarize"}
    return {"base_model": None, "search": {}, "task_search": unbanned, "training_text": []} | record


def _add_literals(record: Record) -> Record:
    """Whether the training text kept its numbers was not measured."""
    for entry in record["training_text"]:
        copies = entry["task"] == "translate" and entry["text"]["copies_letterless"]
        entry["text"]["literals"] = ["links", "emoji"] if copies else []
    return record


MODEL_FORMAT = Format((_add_decoding_entries, _add_literals))  # of the record under "model" in nmt.json


def read_info(folder: Path) -> ModelInfo:
    stock = read_json(folder / CONFIG)
    require_stock_layers(stock, folder)
    try:
        config = read_config(stock, folder)
        info = _own_info(folder, config) if (folder / MANIFEST).is_file() else _foreign_info(folder, stock, config)
    except KeyError as error:
        raise ModelError(f"The files in {folder} lack the entry {error}. Restore the model's own files.") from None
    return replace(info, dropout=read_dropout(stock, config))


def _own_info(folder: Path, config: TransformerConfig) -> ModelInfo:
    tokenizer = load_tokenizer(folder)
    if config.vocab_size != (ids := len(tokenizer.target_side)):
        raise ModelError(f"{folder} has {config.vocab_size:,} embeddings but a tokenizer of {ids:,} ids.")
    record = MODEL_FORMAT.migrated(MANIFEST_FORMAT.read(folder / MANIFEST)["model"], folder / MANIFEST)
    info = ModelInfo(
        config,
        tokenizer,
        list(map(_read_direction, record["directions"])),
        record["max_length"],
        SearchConfig(),
        imported=record["imported"],
        base_model=record["base_model"],
        task_search=record["task_search"],
        measured_text={
            _read_direction(entry): TrainingText.from_record(entry["text"]) for entry in record["training_text"]
        },
        prefixes={_read_direction(entry): entry["prefixes"] for entry in record.get("prefixes", [])},
    )
    info = with_generation_config(info, read_json(folder / GENERATION), folder / GENERATION)
    return replace(info, search=info.search.with_options(record["search"]))


def _foreign_info(folder: Path, stock: dict[str, Any], config: TransformerConfig) -> ModelInfo:
    tokenizer = load_foreign_tokenizer(folder, config.architecture)
    # Some summarizers have no row for a last `<mask>`, and some tables are padded to a round size.
    ids = len(tokenizer.target_side)
    needed = ids - (tokenizer.mask_id == ids - 1)
    if not needed <= config.vocab_size <= needed + _MAX_PADDING_ROWS:
        raise ModelError(
            f"{folder} has {config.vocab_size:,} embeddings but a tokenizer of {ids:,} ids, so they do not "
            "belong together. Restore the model's own tokenizer, and add languages with `nmt adapt`."
        )
    origin = folder / (GENERATION if (folder / GENERATION).exists() else CONFIG)
    generation = read_json(origin)
    if saved_by_yanmtt(stock):  # it decodes with ids of its own choice, whatever the config that it inherited says
        tokenizer = replace(tokenizer, template=as_tuned_in_yanmtt(tokenizer.template))
        generation = {key: value for key, value in generation.items() if not key.endswith("token_id")}
    else:
        tokenizer = with_stated_start(tokenizer, generation)
    info = ModelInfo(
        config, tokenizer, [], config.positions, SearchConfig(), imported=True, prefixes=_task_prefixes(stock)
    )
    return with_generation_config(info, generation, origin)


def _task_prefixes(stock: dict[str, Any]) -> Prefixes:
    """T5's config.json names them for transformers' former pipelines."""
    prefixes, tasks = {}, stock.get("task_specific_params")
    for name, entries in tasks.items() if isinstance(tasks, dict) else ():
        prefix = entries.get("prefix") if isinstance(entries, dict) else None
        if not (isinstance(prefix, str) and spaced(prefix)):
            continue
        if name == "summarization":
            prefixes[Direction(UNNAMED, UNNAMED, "summarize")] = [spaced(prefix)]
        elif languages := re.fullmatch(r"translation_([a-z]{2,3})_to_([a-z]{2,3})", name):
            prefixes[Direction(languages[1], languages[2], "translate")] = [spaced(prefix)]
    return prefixes


def save_model(folder: Path, weights: StateDict, info: ModelInfo) -> None:
    save_info(folder, info)
    save_weights(weights, folder)


def stream_model(folder: Path, tensors: Iterable[tuple[str, Tensor]], info: ModelInfo) -> None:
    """From the items of a state_dict in fp32, of which it holds only one at a time."""
    save_info(folder, info)
    stream_weights(tensors, meta_model(info.config).state_dict(), folder)


def save_info(folder: Path, info: ModelInfo) -> None:
    """Writes all of a model folder but the weights."""
    generation = generation_config(info)
    ids = {key: generation[key] for key in ("bos_token_id", "pad_token_id", START) if key in generation}
    ids[END] = info.tokenizer.layout(*info.first_languages).end
    write_json(folder / CONFIG, stock_config(info.config) | stock_dropout(info.dropout, info.config) | ids)
    write_json(folder / GENERATION, generation)
    record = {
        "directions": list(map(_direction_record, info.directions)),
        "max_length": info.max_length,
        "imported": info.imported,
        "base_model": info.base_model,
        "search": {name: getattr(info.search, name) for name in _OWN_SEARCH},
        "task_search": info.task_search,
        "training_text": [_direction_record(d) | {"text": text.to_record()} for d, text in info.measured_text.items()],
        "prefixes": [_direction_record(d) | {"prefixes": list(prefixes)} for d, prefixes in info.prefixes.items()],
    }
    # With `truncation=True`, transformers then cuts only what the model could not read anyway.
    limit = info.config.positions
    save_tokenizer(info.tokenizer, folder, *info.first_languages, limit, {"model": MODEL_FORMAT.stamped(record)})


def _direction_record(direction: Direction) -> Record:
    return {"source": direction.source, "target": direction.target, "task": direction.task}


def _read_direction(record: Record) -> Direction:
    return Direction(record["source"], record["target"], record["task"])
