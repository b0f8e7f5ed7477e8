"""The automatic choices. Each is made once, saved with the run, and reused when it resumes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, cast

import torch

from nmt.config.loading import with_defaults
from nmt.config.schema import Config, ModelConfig, TrainConfig
from nmt.data.corpus import Corpus
from nmt.models.config import PRESETS, TransformerConfig, requested_sizes
from nmt.models.folder import ModelInfo
from nmt.planning.budget import Budget, updates_per_epoch
from nmt.runtime.devices import choose_precision

Command = Literal["pretrain", "finetune"]

PRESET = {"cpu": "tiny", "cuda": "small"}  # fills in the sizes where only some are given
PRESETS_TO_CHOOSE = {"cpu": ["micro", "tiny"], "cuda": ["micro", "tiny", "small", "base"]}
TOKENS_PER_PARAMETER, MAX_USEFUL_EPOCHS = 2, 20  # what a preset's layers must get to be worth their cost
BATCH_TOKENS = {"cpu": 2048, "cuda": 8192}
ENOUGH_UPDATES = 600  # a smaller budget gets a smaller batch, down to half
EPOCHS, EPOCHS_IF_IMPORTED = 20, 3  # the latter is raised until it gives enough updates
RATE_AT_WIDTH_128 = {"muon": 1e-2, "adamw": 4e-3}  # wider models get less, in proportion
RATE_IF_IMPORTED = 1e-4  # at width 768; wider models get less, by the cube of the width
RATE_FOR_LORA = 5e-4
DECAY_OVER_A_RUN = 3  # the sum of peak rate times weight decay over all updates, within the limits below
WEIGHT_DECAYS = 0.1, 0.4
DROPOUT_FROM_REPEATS = {0: 0.0, 4: 0.1, 16: 0.2, 60: 0.3}
R_DROP, R_DROP_FROM_REPEATS = 2.0, 24
WARMUP_SHARE, MAX_WARMUP_STEPS = 0.1, 4000
DOCUMENT_LENGTH = 512  # as in mBART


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


def recipe(
    config: Config, shape: TransformerConfig, budget: Budget, device: torch.device, start: ModelInfo | None
) -> tuple[Config, TransformerConfig]:
    """Fills in what the settings leave open. docs/defaults.md has the experiments behind each rule.

    `start` describes the weights that the run starts or resumes from.
    """
    imported = bool(start and start.imported)
    model, train = config.model, replace(config.train, precision=choose_precision(config.train.precision, device))
    sized = train.batch_tokens or train.batch_examples
    smallest = longest_target(budget.corpora, config.data.max_length or 0)
    if not sized:
        train = replace(train, batch_tokens=max(_batch_tokens(budget, device, imported), smallest))
    if not (train.steps or train.epochs or train.minutes):
        enough = max(math.ceil(ENOUGH_UPDATES / updates_per_epoch(train, budget.corpora)), EPOCHS_IF_IMPORTED)
        train = replace(train, epochs=min(enough, EPOCHS) if imported else EPOCHS)
    if not (start or requested_sizes(model).keys() & PRESETS["tiny"].keys()):
        shape = _affordable(shape, train, budget, device)
    model, train = _regularized(model, train, shape, budget, imported)
    if not (sized or train.steps or imported) and budget.updates(train, shape) < ENOUGH_UPDATES:
        train = replace(train, batch_tokens=max((train.batch_tokens or 0) // 2, smallest))
    train = _optimized(model, train, shape, budget.updates(train, shape), imported)
    return replace(config, train=train, model=with_defaults(model, **shape.settings())), shape


def _batch_tokens(budget: Budget, device: torch.device, imported: bool) -> int:
    """Fewer target tokens where sources are long, as in summaries, and for a model that only needs nudging."""
    halvings = round(math.log2(max(budget.source_tokens / budget.target_tokens, 1))) + imported
    return BATCH_TOKENS[device.type] >> halvings


def _affordable(
    shape: TransformerConfig, train: TrainConfig, budget: Budget, device: torch.device
) -> TransformerConfig:
    """The largest preset that the budget and the corpus can train; a smaller one gets further in the same time."""
    smallest, *larger = (replace(shape, **cast(Any, PRESETS[name])) for name in PRESETS_TO_CHOOSE[device.type])
    for candidate in reversed(larger):
        tokens = min(budget.epochs(train, candidate), MAX_USEFUL_EPOCHS) * budget.target_tokens
        if tokens >= TOKENS_PER_PARAMETER * candidate.layer_parameters:
            return candidate
    return smallest


def _regularized(
    model: ModelConfig, train: TrainConfig, shape: TransformerConfig, budget: Budget, imported: bool
) -> tuple[ModelConfig, TrainConfig]:
    """The more often a run will see its examples, the harder they are made to learn by heart."""
    if imported:
        return with_defaults(model, dropout=0.1), with_defaults(train, r_drop=0.0)
    only_pairs = all(corpus.direction.task != "denoise" for corpus in budget.corpora)
    helps = only_pairs and model.dropout != 0 and budget.repeats(train, shape) >= R_DROP_FROM_REPEATS
    train = with_defaults(train, r_drop=R_DROP * helps)
    repeats = budget.repeats(train, shape)
    dropout = max(rate for start, rate in DROPOUT_FROM_REPEATS.items() if repeats >= start)
    return with_defaults(model, dropout=max(dropout, 0.2) if train.r_drop else dropout), train


def _optimized(
    model: ModelConfig, train: TrainConfig, shape: TransformerConfig, updates: float, imported: bool
) -> TrainConfig:
    train = with_defaults(train, optimizer="adamw" if imported or model.lora_rank else "muon", schedule="linear")
    rate = RATE_AT_WIDTH_128[str(train.optimizer)] * min(128 / shape.d_model, 1)
    if imported:
        rate = RATE_IF_IMPORTED * min(768 / shape.d_model, 1) ** 3
    train = with_defaults(train, lr=float(f"{RATE_FOR_LORA if model.lora_rank else rate:.2g}"))
    least, most = WEIGHT_DECAYS
    decay = least if model.init else DECAY_OVER_A_RUN / ((train.lr or rate) * updates)  # what it knows must not fade
    train = with_defaults(train, weight_decay=round(min(max(decay, least), most), 2))
    if train.minutes:
        return train  # the number of updates is only a guess, so the schedule times the warm-up as it goes
    return with_defaults(train, warmup_steps=min(math.ceil(round(WARMUP_SHARE * updates, 6)), MAX_WARMUP_STEPS))


def longest_target(corpora: Sequence[Corpus], max_length: int) -> int:
    """What an update must have room for. Of a summary, only the source is long."""
    return max(c.report.longest_target if c.direction.task == "summarize" else max_length for c in corpora)
