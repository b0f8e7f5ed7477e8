"""How far a run's budget will take it, foreseen before the first update so that the defaults can follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from nmt.config.schema import TrainConfig
from nmt.data.corpus import Corpus
from nmt.models.config import TransformerConfig
from nmt.runtime.devices import DTYPES, choose_precision, matmul_flops

SHARE_OF_MATRIX_RATE = 0.35  # what a small model sustains, its optimizer and validations included
MAX_UPDATES_A_SECOND = 30  # however fast the device, Python must launch each operation


def sustained_flops(train: TrainConfig, device: torch.device) -> float:
    """Of this process. Only a budget in minutes makes a run's choices depend on the machine."""
    if not train.minutes:
        return 0.0
    dtype = DTYPES[choose_precision(train.precision, device)]
    return SHARE_OF_MATRIX_RATE * matmul_flops(device, dtype, 4096 if device.type == "cuda" else 512)


def updates_per_epoch(train: TrainConfig, corpora: Sequence[Corpus]) -> float:
    if train.batch_tokens:
        return sum(corpus.report.target_tokens for corpus in corpora) / train.batch_tokens
    return sum(map(len, corpora)) / (train.batch_examples or 1)


@dataclass(frozen=True)
class Budget:
    corpora: Sequence[Corpus]
    shares: Sequence[float]  # of the examples drawn
    flops: float  # sustained by all processes together
    earlier_steps: int  # those of train.steps that a carried optimizer has made

    @property
    def source_tokens(self) -> int:
        return sum(corpus.report.source_tokens for corpus in self.corpora)

    @property
    def target_tokens(self) -> int:
        return sum(corpus.report.target_tokens for corpus in self.corpora)

    def updates(self, train: TrainConfig, shape: TransformerConfig) -> float:
        per_epoch = updates_per_epoch(train, self.corpora)
        work = shape.training_flop(self.source_tokens, self.target_tokens) / per_epoch * train.copies
        speed = min(self.flops / work or MAX_UPDATES_A_SECOND, MAX_UPDATES_A_SECOND)
        steps = train.steps and max(train.steps - self.earlier_steps, 1)
        return min(filter(None, (steps, (train.epochs or 0) * per_epoch, (train.minutes or 0) * 60 * speed)))

    def epochs(self, train: TrainConfig, shape: TransformerConfig) -> float:
        return self.updates(train, shape) / updates_per_epoch(train, self.corpora)

    def repeats(self, train: TrainConfig, shape: TransformerConfig) -> float:
        """How often the example behind an average draw is seen. A corpus drawn beyond its size raises that."""
        total = sum(map(len, self.corpora))
        each = sum(share**2 * total / len(corpus) for share, corpus in zip(self.shares, self.corpora, strict=True))
        return round(self.epochs(train, shape) * each, 6)
