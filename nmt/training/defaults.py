"""The automatic choices. Each is made once, saved with the run, and reused when it resumes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import torch

from nmt.config import Config, TrainConfig
from nmt.data.corpus import Corpus
from nmt.devices import choose_precision
from nmt.model.shape import Shape
from nmt.settings import with_defaults
from nmt.training.schedule import MAX_WARMUP_STEPS, WARMUP_SHARE

Command = Literal["pretrain", "finetune"]

PRESET = {"cpu": "tiny", "cuda": "small"}
BATCH_TOKENS = {"cpu": 2048, "cuda": 8192}
EPOCHS = 20
RATE_AT_WIDTH_256 = {"muon": 3e-3, "adamw": 1e-3}  # wider models get less, by the root of the width


def command_defaults(config: Config, command: Command) -> Config:
    """All that tells `pretrain` from `finetune`."""
    temperature, smoothing = (1.43, 0.0) if command == "pretrain" else (1.0, 0.1)  # mBART samples by size^0.7
    return replace(
        config,
        data=with_defaults(config.data, temperature=temperature),
        train=with_defaults(config.train, label_smoothing=smoothing),
    )


def length_limit(longest: int, train: TrainConfig, positions: int) -> int:
    """Room for inputs and outputs twice as long as any in training, as far as the model and the batch sizes allow."""
    ceilings = [2 * longest, positions, train.batch_tokens, train.micro_batch_tokens]
    return max(longest, min(filter(None, ceilings)))


def training_defaults(
    train: TrainConfig, shape: Shape, corpora: Sequence[Corpus], max_length: int, device: torch.device
) -> TrainConfig:
    train = replace(train, precision=choose_precision(train.precision, device))
    train = with_defaults(train, optimizer="muon", schedule="linear")
    rate = RATE_AT_WIDTH_256[str(train.optimizer)] * min(256 / shape.d_model, 1) ** 0.5
    train = with_defaults(train, lr=float(f"{rate:.2g}"))
    if not train.batch_examples:
        train = with_defaults(train, batch_tokens=max(BATCH_TOKENS[device.type], max_length))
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
