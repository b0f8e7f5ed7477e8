"""TensorBoard, always, and the trackers that accelerate knows, on request. They get figures, never text or paths."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from nmt.config.loading import flatten
from nmt.config.schema import Config
from nmt.errors import ConfigError, RunError, require_choice
from nmt.training.callbacks.base import Callback, Run

# Left alone, it uploads the terminal's lines, the command line and the state of the git checkout.
_PRIVATE_WANDB = {"console": "off", "x_disable_meta": True, "disable_git": True, "save_code": False}


class Trackers(Callback):
    def __init__(self, board: Any, trackers: list[Any]) -> None:
        self._board, self._trackers = board, trackers

    def on_log(self, run: Run, row: dict[str, float]) -> None:
        values = {name: value for name, value in row.items() if name != "step"}
        for name, value in values.items():
            self._board.add_scalar(name, value, run.step)
        for tracker in self._trackers:
            tracker.log(values, step=run.step)


def tracker_classes(names: list[str]) -> list[Any]:
    if not names:
        return []
    from accelerate.tracking import LOGGER_TYPE_TO_CLASS, get_available_trackers

    for name in names:
        require_choice("tracker", name, LOGGER_TYPE_TO_CLASS)
        if name not in map(str, get_available_trackers()):
            raise ConfigError(f"train.trackers has {name}, which is not installed. Install it, or leave it out.")
    return [LOGGER_TYPE_TO_CLASS[name] for name in names]


@contextmanager
def tracking(folder: Path, config: Config, step: int) -> Iterator[Trackers]:
    """TensorBoard hides what an earlier call logged after `step`."""
    from torch.utils.tensorboard import SummaryWriter

    with ExitStack() as stack:
        board = stack.enter_context(closing(SummaryWriter(folder / "tensorboard", purge_step=step + 1)))
        if config.train.trackers:
            stack.enter_context(_accelerate_state(config))
        trackers = []
        for kind in tracker_classes(config.train.trackers):
            trackers.append(_started(kind, folder, config))
            stack.callback(trackers[-1].finish)
        yield Trackers(board, trackers)


@contextmanager
def _accelerate_state(config: Config) -> Iterator[None]:
    """Trackers ask this global which process is the first. Left behind, it would bind the host's own Accelerator."""
    from accelerate import PartialState

    is_hosts = bool(PartialState._shared_state)
    if not is_hosts:
        PartialState(cpu=config.device == "cpu")
    try:
        yield
    finally:
        if not is_hosts:
            PartialState._reset_state()


def _started(kind: Any, folder: Path, config: Config) -> Any:
    try:
        options = {"dir": folder, "settings": _PRIVATE_WANDB} if kind.name == "wandb" else {}
        own_folder = [folder / kind.name] if kind.requires_logging_directory else []
        tracker = kind(os.getenv("WANDB_PROJECT", "nmt"), *own_folder, **options)
        tracker.start()
        tracker.store_init_configuration({k: v for k, v in flatten(config).items() if isinstance(v, int | float)})
    except Exception as error:  # each service has errors of its own
        raise RunError(f"The tracker {kind.name} did not start: {error} Log in to it, or leave it out.") from None
    return tracker
