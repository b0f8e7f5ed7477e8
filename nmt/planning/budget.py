"""How far a run's budget will take it, foreseen before the first update so that the defaults can follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from nmt.config.schema import TrainConfig
from nmt.models.config import TransformerConfig
from nmt.planning.corpora import Corpora
from nmt.runtime.devices import DTYPES, choose_precision, matmul_flops

SHARE_OF_MATMUL_FLOPS = 0.35  # what a small model sustains, its optimizer and validations included
MAX_UPDATES_A_SECOND = 30  # however fast the device, Python must launch each operation


@dataclass(frozen=True)
class Budget:
    """The first to be spent ends the run. 0 is no limit."""

    steps: int = 0
    epochs: float = 0
    minutes: float = 0


@dataclass(frozen=True)
class BatchSize:
    """Of one update, over all processes. One of the two is 0."""

    tokens: int = 0  # target tokens
    examples: int = 0

    def updates_per_epoch(self, corpora: Corpora) -> float:
        return corpora.target_tokens / self.tokens if self.tokens else corpora.examples / self.examples


def sustained_flops(train: TrainConfig, device: torch.device) -> float:
    """Of this process. Only a budget in minutes makes a run's choices depend on the machine."""
    if not train.minutes:
        return 0.0
    dtype = DTYPES[choose_precision(train.precision, device)]
    return SHARE_OF_MATMUL_FLOPS * matmul_flops(device, dtype, 4096 if device.type == "cuda" else 512)


@dataclass(frozen=True)
class Forecast:
    corpora: Corpora
    shares: Sequence[float]  # of the examples drawn
    budget: Budget
    flops: float  # sustained by all processes together
    earlier_steps: int  # those of the budget's steps that a carried optimizer has made
    teacher: TransformerConfig | None = None

    def updates(self, batch: BatchSize, model: TransformerConfig, r_drop: float) -> float:
        per_epoch = batch.updates_per_epoch(self.corpora)
        flop_per_update = model.training_flop(self.corpora.source_tokens, self.corpora.target_tokens) / per_epoch
        flop_per_update *= 2 if r_drop else 1
        if self.teacher:  # it makes only the forward pass, which is a third
            flop_per_epoch = self.teacher.training_flop(self.corpora.source_tokens, self.corpora.target_tokens) / 3
            flop_per_update += flop_per_epoch / per_epoch
        per_second = min(self.flops / flop_per_update or MAX_UPDATES_A_SECOND, MAX_UPDATES_A_SECOND)
        by_steps = max(self.budget.steps - self.earlier_steps, 1) if self.budget.steps else 0
        return min(filter(None, (by_steps, self.budget.epochs * per_epoch, self.budget.minutes * 60 * per_second)))

    def epochs(self, batch: BatchSize, model: TransformerConfig, r_drop: float) -> float:
        return self.updates(batch, model, r_drop) / batch.updates_per_epoch(self.corpora)

    def repeats(self, batch: BatchSize, model: TransformerConfig, r_drop: float) -> float:
        """How often the example behind an average draw is seen. A corpus drawn beyond its size raises that."""
        total, corpora = self.corpora.examples, self.corpora.train
        per_epoch = sum(share**2 * total / len(corpus) for share, corpus in zip(self.shares, corpora, strict=True))
        return round(self.epochs(batch, model, r_drop) * per_epoch, 6)
