"""What happens when: the budget, the learning rate, and the times to validate."""

import math
from collections.abc import Callable

from nmt.checkpoint.state import State
from nmt.planning.recipe import MAX_WARMUP_STEPS, WARMUP_SHARE, Recipe

VALIDATIONS, MAX_STEPS_UNVALIDATED = 4, 2000
MAX_VALIDATION_SHARE = 0.15  # of a budget in minutes
_NEARLY_SPENT = 0.95  # a validation that ends past this share of a budget in minutes is the last

# The share of the peak lr, given the run's state and how much of the budget after the warm-up is spent.
DECAYS: dict[str, Callable[[State, float], float]] = {
    "linear": lambda state, spent: 1 - spent,
    "cosine": lambda state, spent: (1 + math.cos(math.pi * spent)) / 2,
    "inverse_sqrt": lambda state, spent: math.sqrt((state.warmup_steps or 1) / (state.step + 1)),
    "wsd": lambda state, spent: min(1, (1 - spent) / 0.2),
    "plateau": lambda state, spent: 0.5**state.plateaus,
    "constant": lambda state, spent: 1,
}


class Schedule:
    def __init__(self, recipe: Recipe, epoch_examples: int, validate_every: int = 0, patience: int = 0) -> None:
        """With `validate_every` 0 the times are automatic, and with `patience` 0 the run never stops early."""
        self._recipe, self._validate_every, self._patience = recipe, validate_every, patience
        self._steps, self._seconds = recipe.budget.steps, 60 * recipe.budget.minutes
        self._examples = math.ceil(round(recipe.budget.epochs * epoch_examples, 6))

    def progress(self, state: State) -> float:
        """The share of the budget that is spent; of several budgets, the most spent."""
        budgets = (state.step, self._steps), (state.examples, self._examples), (state.seconds, self._seconds)
        return min(max(spent / budget for spent, budget in budgets if budget), 1)

    def out_of_patience(self, state: State) -> bool:
        return 0 < self._patience <= state.num_bad_validations

    def finished(self, state: State) -> bool:
        just_validated = state.step == state.validated_step and state.validation_seconds and not self._validate_every
        out_of_time = just_validated and 0 < _NEARLY_SPENT * self._seconds < state.seconds
        return self.progress(state) == 1 or bool(out_of_time) or self.out_of_patience(state) or state.stopped

    def examples_left(self, state: State) -> int:
        """So that a budget in epochs ends on its last example. 0 without one."""
        return max(self._examples - state.examples, 0)

    def lr(self, state: State) -> float:
        """The learning rate of the next update. It notes in `state` where a timed warm-up ends."""
        step, progress, peak = state.step + 1, self.progress(state), self._recipe.lr
        if state.warmup_steps is None:
            ramp = max(progress / WARMUP_SHARE, step / MAX_WARMUP_STEPS)
            if ramp < 1:
                return peak * ramp
            state.warmup_steps = step
        if step <= state.warmup_steps:
            return peak * step / state.warmup_steps
        warmed_up_at = progress * state.warmup_steps / max(state.step, 1)
        return peak * DECAYS[self._recipe.schedule](state, (progress - warmed_up_at) / (1 - warmed_up_at))

    def validation_due(self, state: State) -> bool:
        progress, steps_since = self.progress(state), state.step - state.validated_step
        if not steps_since:
            return False
        if progress == 1 or state.stopped:
            return True
        if self._validate_every:
            return state.step % self._validate_every == 0
        if self._seconds and state.seconds < state.next_validation_seconds:
            return False
        in_new_quarter = int(progress * VALIDATIONS) > int(state.validated_progress * VALIDATIONS)
        return (in_new_quarter or steps_since >= MAX_STEPS_UNVALIDATED) and not self._end_is_near(state)

    def _end_is_near(self, state: State) -> bool:
        """Whether a validation now would leave less than half an interval of training before the last one."""
        left = 1 - self.progress(state) - (state.validation_seconds / self._seconds if self._seconds else 0)
        longest_interval = MAX_STEPS_UNVALIDATED * self.progress(state) / state.step
        return left < min(1 / VALIDATIONS, longest_interval) / 2
