"""What happens when: the budget, the learning rate, and the times to validate."""

import math
from collections.abc import Callable

from nmt.checkpoint.state import State
from nmt.config.schema import TrainConfig
from nmt.planning.defaults import MAX_WARMUP_STEPS, WARMUP_SHARE

VALIDATIONS, MAX_STEPS_UNVALIDATED = 4, 2000
MAX_VALIDATION_SHARE = 0.15  # of a budget in minutes

# The share of the peak rate, given the run's state and how much of the budget after the warm-up is spent.
DECAYS: dict[str, Callable[[State, float], float]] = {
    "linear": lambda state, spent: 1 - spent,
    "cosine": lambda state, spent: (1 + math.cos(math.pi * spent)) / 2,
    "inverse_sqrt": lambda state, spent: math.sqrt((state.warmup_steps or 1) / (state.step + 1)),
    "wsd": lambda state, spent: min(1, (1 - spent) / 0.2),
    "plateau": lambda state, spent: 0.5**state.plateaus,
    "constant": lambda state, spent: 1,
}


class Schedule:
    def __init__(self, config: TrainConfig, epoch_examples: int) -> None:
        self._config = config
        self._examples = math.ceil(round(config.epochs * epoch_examples, 6)) if config.epochs else None

    def progress(self, state: State) -> float:
        """The share of the budget that is spent; of several budgets, the most spent."""
        budgets = (
            (state.step, self._config.steps),
            (state.examples, self._examples),
            (state.seconds / 60, self._config.minutes),
        )
        return min(max(spent / budget for spent, budget in budgets if budget), 1)

    def out_of_patience(self, state: State) -> bool:
        return state.stale >= (self._config.patience or math.inf)

    def finished(self, state: State) -> bool:
        return self.progress(state) == 1 or self.out_of_patience(state)

    def example_limit(self, examples_so_far: int) -> int | None:
        """For the next update, so that a budget in epochs ends on its last example."""
        limits = [self._config.batch_examples, self._examples and self._examples - examples_so_far]
        return min(filter(None, limits), default=None)

    def rate(self, state: State) -> float:
        """The learning rate of the next update. It notes in `state` where a timed warm-up ends."""
        step, progress, peak = state.step + 1, self.progress(state), self._config.lr or 0.0
        if state.warmup_steps is None:
            ramp = max(progress / WARMUP_SHARE, step / MAX_WARMUP_STEPS)
            if ramp < 1:
                return peak * ramp
            state.warmup_steps = step
        if step <= state.warmup_steps:
            return peak * step / state.warmup_steps
        warmed_up_at = progress * state.warmup_steps / max(state.step, 1)
        return peak * DECAYS[str(self._config.schedule)](state, (progress - warmed_up_at) / (1 - warmed_up_at))

    def validation_due(self, state: State) -> bool:
        progress, since = self.progress(state), state.step - state.validated_step
        if not since:
            return False
        if self._config.validate_every:
            return progress == 1 or state.step % self._config.validate_every == 0
        if self._config.minutes and state.seconds < state.next_validation_seconds:
            return progress == 1
        new_part = int(progress * VALIDATIONS) > int(state.validated_progress * VALIDATIONS)
        return progress == 1 or new_part or since >= MAX_STEPS_UNVALIDATED
