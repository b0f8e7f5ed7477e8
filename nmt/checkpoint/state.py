"""All that a run must remember beside its weights and its optimizer's tensors.

There is no random state: order, noise and dropout are functions of the seed and the position.
"""

from dataclasses import dataclass, field
from typing import Any

from nmt.data.sampler import Cursor


@dataclass
class State:
    cursor: Cursor
    step: int = 0  # optimizer updates made; a skipped one does not count
    examples: int = 0
    tokens: int = 0  # real target tokens, over all processes
    seconds: float = 0.0  # on the first process's clock

    warmup_steps: int | None = None  # under a budget in minutes, unknown until the warm-up ends
    plateaus: int = 0
    loss_scale: dict[str, Any] = field(default_factory=dict)
    skipped: int = 0  # non-finite updates in a row

    validated_step: int = 0
    validated_progress: float = 0.0
    next_validation_seconds: float = 0.0  # under a budget in minutes, the earliest time for an automatic one
    best_step: int | None = None
    best_figure: list[float] = field(default_factory=list)  # emptied when the measure changes
    best_scores: dict[str, float] = field(default_factory=dict)
    kept: list[int] = field(default_factory=list)  # steps whose checkpoints stay, whatever the settings become
    stale: int = 0  # validations since the best

    unlogged_loss: float = 0.0
    unlogged_tokens: int = 0
    metrics_bytes: int = 0  # the length of metrics.jsonl

    def record_validation(self, figure: list[float], scores: dict[str, float], progress: float) -> bool:
        """Returns whether these scores are the best so far."""
        self.validated_step, self.validated_progress = self.step, progress
        if not self.best_figure or figure > self.best_figure:
            self.best_step, self.best_figure, self.best_scores, self.stale = self.step, figure, scores, 0
            return True
        self.stale += 1
        self.plateaus += self.stale % 2 == 0
        return False
