"""TensorBoard, always, and the trackers that accelerate knows, on request."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from nmt.config.loading import flatten
from nmt.config.schema import Config
from nmt.errors import ConfigError, RunError, require_choice

# Left alone, it uploads the terminal's lines, the command line and the state of the git checkout.
_PRIVATE_WANDB = {"console": "off", "x_disable_meta": True, "disable_git": True, "save_code": False}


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
def tracking(run: Path, config: Config, step: int) -> Iterator[Callable[[int, dict[str, float]], None]]:
    """Yields a function that logs a row. Trackers get figures and numeric settings, never text or paths."""
    from torch.utils.tensorboard import SummaryWriter

    with ExitStack() as stack:
        board = stack.enter_context(closing(SummaryWriter(run / "tensorboard", purge_step=step + 1)))
        trackers = [_started(kind, run, config) for kind in tracker_classes(config.train.trackers)]
        for tracker in trackers:
            stack.callback(tracker.finish)

        def log(step: int, row: dict[str, float]) -> None:
            for name, value in row.items():
                board.add_scalar(name, value, step)
            for tracker in trackers:
                tracker.log(row, step=step)

        yield log


def _started(kind: Any, run: Path, config: Config) -> Any:
    from accelerate import PartialState

    PartialState(cpu=config.device == "cpu")  # trackers ask it which process is the first
    try:
        options = {"dir": run, "settings": _PRIVATE_WANDB} if kind.name == "wandb" else {}
        tracker = kind(
            os.getenv("WANDB_PROJECT", "nmt"), *[run / kind.name] * kind.requires_logging_directory, **options
        )
        tracker.start()
        tracker.store_init_configuration({k: v for k, v in flatten(config).items() if isinstance(v, int | float)})
    except Exception as error:  # each service has errors of its own
        raise RunError(f"The tracker {kind.name} did not start: {error} Log in to it, or leave it out.") from None
    return tracker
