"""The recipe: what the settings leave open is chosen here, once. docs/defaults.md has the evidence for each rule."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar, cast

import torch

from nmt.config.request import with_settings
from nmt.config.schema import Augmentation, Config, Precision
from nmt.models.config import PRESETS, TransformerConfig, requested_sizes
from nmt.planning.budget import BatchSize, Budget, Forecast
from nmt.planning.corpora import Corpora
from nmt.planning.starting_point import StartingPoint
from nmt.runtime.devices import choose_precision

Value = TypeVar("Value")
Command = Literal["pretrain", "finetune"]

# All that tells the two commands apart. mBART samples its corpora by size^0.7.
TEMPERATURE: dict[Command, float] = {"pretrain": 1.43, "finetune": 1.0}
LABEL_SMOOTHING: dict[Command, float] = {"pretrain": 0.0, "finetune": 0.1}

PRESETS_TO_CHOOSE = {"cpu": ["micro", "tiny"], "cuda": ["micro", "tiny", "small", "base"]}
TOKENS_PER_PARAMETER, MAX_USEFUL_EPOCHS = 2, 20  # what a preset's layers must get to be worth their cost
BATCH_TOKENS = {"cpu": 2048, "cuda": 8192}
ENOUGH_UPDATES = 600  # a smaller budget gets a smaller batch, down to half
EPOCHS, FEW_EPOCHS = 20, 3
LR_AT_WIDTH_128 = {"muon": 1e-2, "adamw": 4e-3}  # wider models get less, in proportion
LORA_LR_IF_IMPORTED = 5e-4
LORA_ROWS_LR_SCALE = 8  # gives embeddings about the learning rate that they have beside Muon
# A model that is at home in the data gets these shares of the learning rate. A corpus of more pairs raises the first.
FAMILIAR_LR_SCALE, FAMILIAR_PAIRS, FAMILIAR_LR_SCALE_AT_MOST = 0.01, 3000, 0.3
DECAY_OVER_A_RUN = 3  # the sum of peak lr times weight decay over all updates, within the limits below
WEIGHT_DECAYS = 0.1, 0.4
DROPOUT_FROM_REPEATS = {0: 0.0, 4: 0.1, 16: 0.2, 60: 0.3}
R_DROP, R_DROP_FROM_REPEATS = 2.0, 24
# Pairs: beyond so many, a corpus has names and typos enough of its own, and beyond so many a direction, phrases.
AUGMENTED_PAIRS, MIXED_PAIRS = 200_000, 10_000
MIXING_EPOCHS, MIXING_FROM_REPEATS = 60, 10
MIXED_VISITS = 4  # of a pair whose phrases are mixed, which count as one repeat
WARMUP_SHARE, MAX_WARMUP_STEPS = 0.1, 4000


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings that a run may leave open, each with its value."""

    budget: Budget
    batch: BatchSize
    precision: Precision
    optimizer: Literal["muon", "adamw"]
    lr: float
    lora_rows_lr_scale: float  # for the embedding rows that LoRA trains
    weight_decay: float
    schedule: str
    warmup_steps: int
    timed_warmup: bool  # under a budget in minutes, the warm-up takes its share of the time instead
    label_smoothing: float
    dropout: float
    r_drop: float
    augment: list[Augmentation]

    @property
    def forward_passes(self) -> int:
        """How often each example of an update goes through the model."""
        return 2 if self.r_drop else 1

    def written_into(self, config: Config) -> Config:
        limits = vars(self.budget) | {"batch_tokens": self.batch.tokens, "batch_examples": self.batch.examples}
        train = {name: limit or None for name, limit in limits.items()}
        for name in ("precision", "optimizer", "lr", "weight_decay", "schedule", "label_smoothing", "r_drop"):
            train[name] = getattr(self, name)
        train["warmup_steps"] = None if self.timed_warmup else self.warmup_steps
        others = {"model.dropout": self.dropout, "data.augment": self.augment}
        return with_settings(config, {f"train.{name}": train[name] for name in train} | others)


def stated_or(stated: Value | None, default: Value) -> Value:
    return default if stated is None else stated


def choose_recipe(
    config: Config,
    command: Command,
    start: StartingPoint,
    shares: list[float],
    device: torch.device,
    flops: float,
    earlier_steps: int,
) -> tuple[Recipe, TransformerConfig]:
    """Also the model's sizes, where they are open. `flops` is what all processes sustain, for a budget in minutes."""
    train, corpora, model = config.train, start.corpora, start.config
    stated_batch = BatchSize(train.batch_tokens or 0, train.batch_examples or 0)
    stated_budget = Budget(train.steps or 0, train.epochs or 0, train.minutes or 0)
    has_batch = stated_batch != BatchSize()

    batch = stated_batch if has_batch else _batch_size(corpora, device, start.imported)
    augment = stated_or(config.data.augment, [] if config.model.lora_rank else _augmentations(start))
    budget = stated_budget if stated_budget != Budget() else Budget(epochs=_epochs(start, batch, augment))
    forecast = Forecast(corpora, shares, budget, flops, earlier_steps, start.teacher)
    if not (start.model or requested_sizes(config.model).keys() & PRESETS["tiny"].keys()):
        model = _largest_affordable(model, batch, train.r_drop or 0, forecast, device)
    if config.data.augment is None and forecast.repeats(batch, model, 0) < MIXING_FROM_REPEATS:
        augment = [name for name in augment if name != "phrases"]
    visits = MIXED_VISITS if "phrases" in augment else 1
    dropout, r_drop = _regularization(config, start, lambda r_drop: forecast.repeats(batch, model, r_drop) / visits)
    if not (has_batch or budget.steps or start.imported) and forecast.updates(batch, model, r_drop) < ENOUGH_UPDATES:
        batch = BatchSize(tokens=max(batch.tokens // 2, corpora.longest_target))
    updates = forecast.updates(batch, model, r_drop)

    optimizer = train.optimizer or ("adamw" if start.imported or config.model.lora_rank else "muon")
    lr = _lr(optimizer, bool(config.model.lora_rank), model.d_model, start) if train.lr is None else train.lr
    least_decay, most_decay = WEIGHT_DECAYS
    # What a model knows already must not fade.
    decay = least_decay if config.model.init or not lr else DECAY_OVER_A_RUN / (lr * updates)
    recipe = Recipe(
        budget=budget,
        batch=batch,
        precision=choose_precision(train.precision, device, allow_fp16=not model.family.overflows_in_fp16),
        optimizer=optimizer,
        lr=lr,
        lora_rows_lr_scale=1 if start.imported else LORA_ROWS_LR_SCALE,
        weight_decay=stated_or(train.weight_decay, round(min(max(decay, least_decay), most_decay), 2)),
        schedule=train.schedule or "linear",
        warmup_steps=stated_or(train.warmup_steps, min(math.ceil(round(WARMUP_SHARE * updates, 6)), MAX_WARMUP_STEPS)),
        timed_warmup=bool(budget.minutes) and train.warmup_steps is None,
        label_smoothing=stated_or(train.label_smoothing, LABEL_SMOOTHING[command]),
        dropout=dropout,
        r_drop=r_drop,
        augment=augment,
    )
    return recipe, model


def _batch_size(corpora: Corpora, device: torch.device, imported: bool) -> BatchSize:
    """Fewer target tokens where sources are long, as in summaries, and for a model that only needs nudging."""
    halvings = round(math.log2(max(corpora.source_tokens / corpora.target_tokens, 1))) + (1 if imported else 0)
    return BatchSize(tokens=max(BATCH_TOKENS[device.type] // 2**halvings, corpora.longest_target))


def _augmentations(start: StartingPoint) -> list[Augmentation]:
    """For a model that is new to the task. Any other must keep what it knows, and a teacher may not know such text."""
    corpora = start.corpora.train
    applies = [corpus.spec.can_be_augmented for corpus in corpora]
    if start.may_know_the_task or start.teacher or not any(applies) or start.corpora.examples > AUGMENTED_PAIRS:
        return []
    is_small = all(applies) and start.corpora.examples <= MIXED_PAIRS * len({corpus.direction for corpus in corpora})
    # The alignment of a pair that a user's transform has changed is unknown.
    return ["phrases", "names", "typos"] if is_small and not start.has_transforms else ["names", "typos"]


def _epochs(start: StartingPoint, batch: BatchSize, augment: list[Augmentation]) -> int:
    """The more a model knows already, the sooner it learns a small corpus by heart."""
    enough = max(math.ceil(ENOUGH_UPDATES / batch.updates_per_epoch(start.corpora)), FEW_EPOCHS)
    most = min(enough, EPOCHS) if start.imported else MIXING_EPOCHS if "phrases" in augment else EPOCHS
    return round(most * (FEW_EPOCHS / most) ** start.familiarity)


def _largest_affordable(
    model: TransformerConfig, batch: BatchSize, r_drop: float, forecast: Forecast, device: torch.device
) -> TransformerConfig:
    """The largest preset that the budget and the corpus can train; a smaller one gets further in the same time."""
    smallest, *larger = (replace(model, **cast(Any, PRESETS[name])) for name in PRESETS_TO_CHOOSE[device.type])
    for candidate in reversed(larger):
        tokens = min(forecast.epochs(batch, candidate, r_drop), MAX_USEFUL_EPOCHS) * forecast.corpora.target_tokens
        if tokens >= TOKENS_PER_PARAMETER * candidate.layer_parameters:
            return candidate
    return smallest


def _regularization(
    config: Config, start: StartingPoint, repeats_with: Callable[[float], float]
) -> tuple[float, float]:
    """Dropout, and R-Drop's weight. The more often a run will see its examples, the more it needs of both."""
    dropout, r_drop = config.model.dropout, config.train.r_drop
    if start.imported:
        return stated_or(dropout, 0.1), stated_or(r_drop, 0.0)
    if r_drop is None:
        only_pairs = not any(corpus.spec.task.auxiliary for corpus in start.corpora.train)
        helps = only_pairs and dropout != 0 and repeats_with(0) >= R_DROP_FROM_REPEATS
        r_drop = R_DROP if helps else 0.0
    repeats = repeats_with(r_drop)  # R-Drop halves what a budget in minutes gets through
    by_repeats = max(dropout_p for least, dropout_p in DROPOUT_FROM_REPEATS.items() if repeats >= least)
    return stated_or(dropout, max(by_repeats, 0.2) if r_drop else by_repeats), r_drop


def _lr(optimizer: str, lora: bool, width: int, start: StartingPoint) -> float:
    if start.imported:
        family = start.config.family
        full = family.finetune_lr * min(768 / width, 1) ** 3  # wider models get less, by the cube of the width
        full = max(full, LORA_LR_IF_IMPORTED) if lora else full
        gentlest = family.familiar_lr_scale
    else:
        full = LR_AT_WIDTH_128[optimizer] * min(128 / width, 1)
        gentlest = min(FAMILIAR_LR_SCALE * max(start.corpora.examples / FAMILIAR_PAIRS, 1), FAMILIAR_LR_SCALE_AT_MOST)
    return float(f"{full * gentlest**start.familiarity:.2g}")
