"""Prints docs/settings.md from the fields of the config classes and their comments."""

import dataclasses
import inspect
import json
import re
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from nmt.config import schema as config
from nmt.models.folder import STORED_SEARCH

SECTIONS: dict[str, Any] = {
    "Top level": config.Config,
    "tokenizer": config.TokenizerConfig,
    "model": config.ModelConfig,
    "data": config.DataConfig,
    "Each corpus of data.train and data.dev": config.CorpusConfig,
    "noise": config.NoiseConfig,
    "train": config.TrainConfig,
}


def choices(kind: Any) -> list[str]:
    return (
        list(get_args(kind)) if get_origin(kind) is Literal else [c for part in get_args(kind) for c in choices(part)]
    )


def rows(section: Any) -> Iterator[str]:
    comments = dict(re.findall(r"^    (\w+): .*?  # (.*)$", inspect.getsource(section), re.MULTILINE))
    for field in dataclasses.fields(section):
        if not dataclasses.is_dataclass(field.type):
            default = "" if field.default in (None, dataclasses.MISSING) else json.dumps(field.default).strip('"')
            listed = ", ".join(f"`{choice}`" for choice in choices(field.type))
            meaning = ": ".join(filter(None, [listed, comments.get(field.name, "").replace("<", "&lt;")]))
            yield f"| `{field.name}` | {default} | {meaning} |"


def page() -> str:
    lines = [
        "# Settings",
        "",
        "Generated from `nmt/config/schema.py` by `make docs`. A blank default is chosen for the run, or unset.",
    ]
    for title, section in SECTIONS.items():
        lines += ["", f"## {title}", "", "| Setting | Default | Meaning |", "|---|---|---|", *rows(section)]
    stored = ", ".join(f"`{name}`" for name in STORED_SEARCH)
    return "\n".join([*lines, "", "## generate", "", f"These [search options](decoding.md): {stored}."])


if __name__ == "__main__":
    print(page())
