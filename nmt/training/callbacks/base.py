"""The hooks that a run calls, and what it passes to them."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nmt.errors import ConfigError, name_of, suggestion, user_code

if TYPE_CHECKING:
    from nmt.checkpoint.provenance import Provenance
    from nmt.checkpoint.state import State
    from nmt.config.schema import Config
    from nmt.models.transformer import Transformer
    from nmt.training.validation import Validation


@dataclass
class Run:
    """A run in progress, as callbacks see it. Only `stop` is theirs to change."""

    folder: Path
    config: "Config"  # with every choice filled in
    model: "Transformer"  # a torch module, with the parameter names of transformers
    state: "State"
    progress: float = 0.0  # the share of the budget that is spent
    stop_requested: bool = False

    @property
    def step(self) -> int:
        return self.state.step

    def stop(self) -> None:
        """Finishes the run before its next update, as a spent budget would."""
        self.stop_requested = True


class Callback:
    """Override the hooks that you need. Of several processes, only the first calls them."""

    def on_start(self, run: Run) -> None:
        """Before the first update of this call, be the run new or resumed."""

    def on_update(self, run: Run) -> None:
        """After each optimizer update."""

    def on_log(self, run: Run, row: dict[str, float]) -> None:
        """With each row of metrics.jsonl, of training or of validation."""

    def on_validation(self, run: Run, validation: "Validation") -> None:
        """With its `scores`. These weights are the best so far if `run.state.best_step == run.step`."""

    def on_save(self, run: Run, checkpoint: Path) -> None:
        """After a checkpoint is saved. It is a model folder too."""

    def on_publish(self, run: Run, folder: Path, provenance: "Provenance") -> None:
        """Before the run's `model/` is replaced. Files written to `folder` go with it."""

    def on_end(self, run: Run) -> None:
        """After the last save of a run that has finished or was stopped by a callback."""


HOOKS = [name for name in vars(Callback) if name.startswith("on_")]


def check_callbacks(callbacks: Sequence[Any]) -> None:
    """A hook that is misspelt, or takes other arguments, would otherwise never be called or fail hours later."""
    for callback in callbacks:
        name, own_hooks = name_of(callback), [name for name in dir(callback) if name.startswith("on_")]
        if isinstance(callback, type) or not own_hooks:
            raise ConfigError(f"The callback {name} must be an instance of a subclass of nmt.Callback.")
        for hook in own_hooks:
            if hook not in HOOKS:
                raise ConfigError(
                    f"{name} has {hook}, which is no hook.{suggestion(hook, HOOKS)} Hooks: {', '.join(HOOKS)}."
                )
            _, *arguments = inspect.signature(getattr(Callback, hook)).parameters
            try:
                inspect.signature(getattr(callback, hook)).bind(*arguments)
            except TypeError:
                raise ConfigError(f"{name}.{hook} must take the arguments (self, {', '.join(arguments)}).") from None


class CallbackList:
    """nmt's own callbacks, then the user's, whose errors are reported as theirs."""

    def __init__(self, own: Sequence[Callback] = (), custom: Sequence[Any] = ()) -> None:
        self._own, self._custom = own, custom

    def call(self, hook: str, *arguments: Any) -> None:
        for callback in self._own:
            getattr(callback, hook)(*arguments)
        for callback in self._custom:
            if hasattr(callback, hook):
                with user_code(f"callback {name_of(callback)}.{hook}"):
                    getattr(callback, hook)(*arguments)
