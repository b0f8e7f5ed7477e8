"""Language codes, the file names that give them, and the little that nmt knows of scripts."""

import re
from dataclasses import dataclass
from pathlib import Path

from nmt.config.tasks import TaskName
from nmt.errors import ConfigError

UNNAMED = "xx"  # the language of text that names none

# For character classes of the `regex` module. Unicode assigns the two Japanese length marks to no script.
KANA = r"\p{Hiragana}\p{Katakana}ーｰ"
UNSPACED = rf"\p{{Han}}{KANA}\p{{Thai}}\p{{Khmer}}\p{{Lao}}\p{{Myanmar}}\p{{Tibetan}}"
CLOSERS = r"\p{Pe}\p{Pf}\p{Pi}'\""
SENTENCE_END = rf"\p{{Sentence_Terminal}}[{CLOSERS}]*"

_COMPRESSION = {"gz", "bz2", "xz", "zst"}
_ROLES = {"src", "tgt", "trg", "ref", "hyp", "in", "out", "dev", "val", "tok", "bpe", "raw", "doc"}
_FORMATS = {"txt", "md", "csv", "tsv"}


@dataclass(frozen=True)
class Direction:
    source: str
    target: str
    task: TaskName

    def __str__(self) -> str:
        return f"{self.source} -> {self.target} ({self.task})"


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


def language_of(name: str | Path) -> str | None:
    """The language that a file's extension names, or a table's field: train.de, pairs.jsonl#translation.de."""
    file, _, field = str(name).rpartition("#")
    ending = field.rpartition(".")[2] if file and not Path(name).exists() else extension_of(name)
    if ending.lower() in _ROLES | _FORMATS or not re.fullmatch(r"[A-Za-z]{2,3}([_-][A-Za-z]{2,4})?", ending):
        return None
    return checked_language(ending)
