"""Language codes and their tags."""

import re
from dataclasses import dataclass
from pathlib import Path

from nmt.config import Task
from nmt.errors import ConfigError

UNNAMED = "xx"  # the language of text that names none

_COMPRESSION = {"gz", "bz2", "xz", "zst", "zip"}
_ROLES_AND_FORMATS = {"src", "tgt", "trg", "ref", "hyp", "in", "out", "dev", "val", "tok", "bpe", "raw", "txt", "md"}


@dataclass(frozen=True)
class Direction:
    source: str
    target: str
    task: Task

    def __str__(self) -> str:
        return f"{self.source} -> {self.target} ({self.task})"


def tag(language: str) -> str:
    return f"<2{language}>"


def checked_language(code: str) -> str:
    """The code as tags spell it: `EN` and `en` are one language."""
    if code in ("True", "False"):
        raise ConfigError("YAML reads an unquoted language code such as no as true or false. Put it in quotes: 'no'.")
    match = re.fullmatch(r"([A-Za-z][A-Za-z0-9]*)([_-][\w-]+)?", code, re.ASCII)
    if not match:
        raise ConfigError(f"'{code}' is not a language code. Use letters, digits, _ and -, as in de or pt_BR.")
    return match[1].lower() + (match[2] or "")


def extension_of(path: str | Path) -> str:
    """The file's last extension, compression aside."""
    extensions = Path(path).name.split(".")[1:]
    if extensions and extensions[-1].lower() in _COMPRESSION:
        extensions.pop()
    return extensions[-1] if extensions else ""


def language_of(path: str | Path) -> str | None:
    """The language that the file's extension names, if it names one."""
    extension = extension_of(path)
    if extension.lower() in _ROLES_AND_FORMATS or not re.fullmatch(r"[A-Za-z]{2,3}([_-][A-Za-z]{2,4})?", extension):
        return None
    return checked_language(extension)
