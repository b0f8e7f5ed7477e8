"""The automatic choices. Each is made once, saved with the run, and reused when it resumes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import torch

from nmt.config import Config, SearchConfig, Task, TrainConfig
from nmt.data.corpus import Corpus
from nmt.devices import choose_precision
from nmt.errors import ConfigError, suggestion
from nmt.model.folder import SEARCH_KEYS
from nmt.model.shape import Shape
from nmt.settings import with_defaults
from nmt.training.schedule import MAX_WARMUP_STEPS, WARMUP_SHARE

Command = Literal["pretrain", "finetune"]

PRESET = {"cpu": "tiny", "cuda": "small"}
BATCH_TOKENS = {"cpu": 2048, "cuda": 8192}
EPOCHS = 20
RATE_AT_WIDTH_256 = {"muon": 3e-3, "adamw": 1e-3}  # wider models get less, by the root of the width
RATE_IF_IMPORTED = 1e-4  # at width 768; wider models get less, by the cube of the width
RATE_FOR_LORA = 5e-4
DOCUMENT_LENGTH = 512  # as in mBART
SEARCH: dict[Task, dict[str, Any]] = {"summarize": {"no_repeat_ngram": 3}}


def command_defaults(config: Config, command: Command) -> Config:
    """All that tells `pretrain` from `finetune`."""
    temperature, smoothing = (1.43, 0.0) if command == "pretrain" else (1.0, 0.1)  # mBART samples by size^0.7
    return replace(
        config,
        data=with_defaults(config.data, temperature=temperature),
        train=with_defaults(config.train, label_smoothing=smoothing),
    )


def length_limit(longest: int, documents: bool, train: TrainConfig, positions: int) -> int:
    """Room for inputs and outputs twice as long as any in training, as far as the model and the batch size allow."""
    ceilings = [DOCUMENT_LENGTH if documents else 2 * longest, positions, train.batch_tokens]
    return max(longest, min(filter(None, ceilings)))


def search_defaults(config: Config, task: Task, corpora: Sequence[Corpus], shape: Shape) -> SearchConfig:
    for name in config.generate:
        if name not in SEARCH_KEYS:
            raise ConfigError(
                f"There is no setting generate.{name}.{suggestion(name, SEARCH_KEYS)} "
                f"A model can store: {', '.join(SEARCH_KEYS)}."
            )
    limit = config.data.max_length or shape.positions
    if all(corpus.direction.task == "summarize" for corpus in corpora):  # the limit was set by the long sources
        limit = min(limit, 2 * max(corpus.report.longest_target for corpus in corpora))
    search = SearchConfig(max_length=limit, **SEARCH.get(task, {})).with_options(config.generate)
    if search.max_length > shape.positions:
        raise ConfigError(f"generate.max_length is {search.max_length}, but the model has {shape.positions} positions.")
    return search


def training_defaults(
    config: Config, shape: Shape, corpora: Sequence[Corpus], device: torch.device, *, imported: bool
) -> Config:
    train = replace(config.train, precision=choose_precision(config.train.precision, device))
    train = with_defaults(train, optimizer="adamw" if imported or config.model.lora_rank else "muon", schedule="linear")
    rate = RATE_AT_WIDTH_256[str(train.optimizer)] * min(256 / shape.d_model, 1) ** 0.5
    if imported:
        rate = RATE_IF_IMPORTED * min(768 / shape.d_model, 1) ** 3
    train = with_defaults(train, lr=float(f"{RATE_FOR_LORA if config.model.lora_rank else rate:.2g}"))
    if not train.batch_examples:
        tokens = max(_batch_tokens(corpora, device, imported), longest_target(corpora, config.data.max_length or 0))
        train = with_defaults(train, batch_tokens=tokens)
    train = _with_budget(train, corpora)
    return replace(config, train=train, model=with_defaults(config.model, dropout=0.1))


def _batch_tokens(corpora: Sequence[Corpus], device: torch.device, imported: bool) -> int:
    """Fewer target tokens where sources are long, as in summaries, and for a model that only needs nudging."""
    sources, targets = (sum(getattr(c.report, side) for c in corpora) for side in ("source_tokens", "target_tokens"))
    return BATCH_TOKENS[device.type] >> (round(math.log2(max(sources / targets, 1))) + imported)


def longest_target(corpora: Sequence[Corpus], max_length: int) -> int:
    """What an update must have room for. Of a summary, only the source is long."""
    return max(c.report.longest_target if c.direction.task == "summarize" else max_length for c in corpora)


def _with_budget(train: TrainConfig, corpora: Sequence[Corpus]) -> TrainConfig:
    if not (train.steps or train.epochs or train.minutes):
        train = replace(train, epochs=EPOCHS)
    if train.minutes:
        return train  # the number of updates is unknown, so the schedule times the warm-up as it goes
    updates = min(train.steps or math.inf, (train.epochs or math.inf) * updates_per_epoch(train, corpora))
    return with_defaults(train, warmup_steps=min(math.ceil(round(WARMUP_SHARE * updates, 6)), MAX_WARMUP_STEPS))


def updates_per_epoch(train: TrainConfig, corpora: Sequence[Corpus]) -> float:
    if train.batch_tokens:
        return sum(corpus.report.target_tokens for corpus in corpora) / train.batch_tokens
    return sum(map(len, corpora)) / (train.batch_examples or 1)
