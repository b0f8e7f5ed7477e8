"""The errors that a user can fix. The command line prints them without a traceback."""

import difflib
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from functools import partial
from pathlib import Path


class NmtError(Exception):
    """Says what is wrong, where, and what to do."""


class ConfigError(NmtError):
    """A setting is unknown, malformed or at odds with another."""


class DataError(NmtError):
    """A text file is missing, unreadable or misaligned."""


class ModelError(NmtError):
    """A saved model or tokenizer is missing, damaged or unfit for the request."""


class RunError(NmtError):
    """A run cannot start or go on: its folder, its machine or its arithmetic is at fault."""


class UserCodeError(NmtError):
    """A user's transform, metric or callback failed. Its own exception is the cause."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, which saved first. It is no NmtError, so that a sweep cannot swallow it."""

    def __init__(self, signal: int, step: int) -> None:
        super().__init__(f"Stopped on request and saved at step {step:,}. The same command resumes.")
        self.signal = signal


@contextmanager
def user_code(what: str) -> Iterator[None]:
    """Goes around a call of the user's code. `what` is as in "transform drop_words"."""
    try:
        yield
    except Exception as error:
        raise UserCodeError(f"Your {what} failed with {type(error).__name__}: {error}") from error


def name_of(function: object) -> str:
    """Of a user's function or object, with the arguments of a `partial` or the fields of a dataclass."""
    if isinstance(function, partial):
        arguments = [*map(repr, function.args), *(f"{key}={value!r}" for key, value in function.keywords.items())]
        name = f"{name_of(function.func)}({', '.join(arguments)})"
    else:
        name = repr(function) if is_dataclass(function) else getattr(function, "__name__", type(function).__name__)
    return re.sub(r" at 0x\w+", "", name)  # an address differs from one run to the next


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence, with its leading space, that offers the nearest choice; empty if none is near."""
    nearest = difflib.get_close_matches(word, list(choices), n=1, cutoff=0.6 if len(word) > 2 else 0.5)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def path_suggestion(path: Path) -> str:
    """Like `suggestion`, for a path with a slip in any of its parts."""
    mended = Path()
    for part in path.parts:
        near = (
            [part]
            if (mended / part).exists()
            else difflib.get_close_matches(part, [p.name for p in mended.glob("*")], n=1)
        )
        if not near:
            return ""
        mended /= near[0]
    return f" Did you mean {mended}?" if mended != path else ""


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise ConfigError(
            f"There is no {name} {value}.{suggestion(str(value), choices)} Choose from {', '.join(choices)}."
        )


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Goes around the import of an optional library."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"{purpose} needs {error.name}. Install nmt with the extra [{extra}], or: pip install {error.name}"
        ) from None
