"""All that a run must remember beside its weights and its optimizer's tensors.

There is no random state: order, noise and dropout are functions of the seed and the position.
"""

from dataclasses import dataclass, field
from typing import Any

from nmt.data.sampler import Cursor


@dataclass(frozen=True)
class Identity:
    """What a run was started on. Files are known by their content, so they may move."""

    init_hash: str | None  # of model.init's weights
    languages: list[str]  # those that the tokenizer had before the run added any
    train: list[list[str]]  # for each corpus: its two hashes, and its direction
    dev: list[list[str]]  # likewise; a held-out dev set follows from `train`
    teacher_hash: str | None = None  # of model.teacher's weights


@dataclass(frozen=True)
class Change:
    """A setting that a resumed run changed, for the updates after `step`."""

    step: int
    setting: str
    before: Any
    after: Any

    def __str__(self) -> str:
        return f"{self.setting} changes from {self.before} to {self.after}"


@dataclass
class State:
    cursor: Cursor
    step: int = 0  # optimizer updates made; a skipped one does not count
    examples: int = 0
    tokens: int = 0  # real target tokens, over all processes
    seconds: float = 0.0  # on the first process's clock

    warmup_steps: int | None = None  # under a budget in minutes, unknown until the warm-up ends
    plateaus: int = 0  # times that the plateau schedule has halved the learning rate
    loss_scale: dict[str, Any] = field(default_factory=dict)  # the GradScaler's state, in fp16
    skipped: int = 0  # non-finite updates in a row
    stopped: bool = False  # by a callback, which finishes the run until its budget is changed

    validated_step: int = 0
    validated_progress: float = 0.0
    validation_seconds: float = 0.0  # how long the last validation took
    next_validation_seconds: float = 0.0  # under a budget in minutes, the earliest time for an automatic one
    start_scores: dict[str, float] = field(default_factory=dict)  # of model.init's weights
    best_step: int | None = None
    best_metric: list[float] = field(default_factory=list)  # with a tie-breaker; emptied when the measure changes
    best_scores: dict[str, float] = field(default_factory=dict)
    # Search options for translating with the best weights, and so part of `best_scores`. None until they are chosen.
    calibration: dict[str, Any] | None = None
    num_bad_validations: int = 0  # since the best
    kept: list[int] = field(default_factory=list)  # steps whose checkpoints stay, whatever the settings become

    unlogged_loss: float = 0.0
    unlogged_tokens: int = 0
    metrics_bytes: int = 0  # the length of metrics.jsonl

    @property
    def published_step(self) -> int:
        """That of the run's model: the best, or without a dev set the latest."""
        return self.step if self.best_step is None else self.best_step

    def record_validation(self, metric: list[float], scores: dict[str, float], progress: float) -> None:
        self.validated_step, self.validated_progress = self.step, progress
        if not self.best_metric or metric > self.best_metric:
            self.best_step, self.best_metric, self.best_scores, self.num_bad_validations = self.step, metric, scores, 0
            self.calibration = None
            return
        self.num_bad_validations += 1
        if self.num_bad_validations % 2 == 0:
            self.plateaus += 1

    def record_calibration(self, options: dict[str, Any], scores: dict[str, float]) -> None:
        if self.start_scores == self.best_scores:  # training never beat the starting weights
            self.start_scores = scores
        self.calibration, self.best_scores = options, scores
