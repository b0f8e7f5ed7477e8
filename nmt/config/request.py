"""Settings as a user gave them. Knowing which were stated lets a resumed run keep those that were left out."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from nmt.config.loading import ConfigSource, Overrides, flatten, load_config
from nmt.config.schema import Config

# These change how a run is watched, kept and fitted into memory, but not what it learns.
HOUSEKEEPING = {
    f"train.{name}"
    for name in (
        *("log_every", "trackers", "save_every", "save_minutes", "keep", "keep_every"),
        *("micro_batch_tokens", "compile", "recompute"),
    )
}


@dataclass(frozen=True)
class Request:
    config: Config
    stated: frozenset[str]  # dotted names, as `flatten` gives them

    @classmethod
    def load(cls, *sources: ConfigSource, overrides: Overrides = ()) -> "Request":
        overrides = [overrides] if isinstance(overrides, str) else overrides
        overrides = dict(overrides.items()) if hasattr(overrides, "items") else list(overrides)
        config = load_config(*sources, overrides=overrides)
        keys = [key for source in sources for key in _keys(source)]
        keys += _keys(overrides) if isinstance(overrides, dict) else [o.partition("=")[0] for o in overrides]
        names = flatten(Config())
        return cls(
            config, frozenset(n for n in names for key in keys if f"{key}.".replace("[", ".").startswith(f"{n}."))
        )

    def inheriting(self, saved: Config, names: Iterable[str]) -> Config:
        """The config, with the saved value for each of these settings that was not stated."""
        before = flatten(saved)
        return with_settings(self.config, {name: before[name] for name in names if name not in self.stated})


def _keys(source: Any, prefix: str = "") -> Iterator[str]:
    if isinstance(source, Config):  # it cannot tell a default from a choice, so where a loss could follow, it yields
        defaults = flatten(Config())
        for name, value in flatten(source).items():
            if value != defaults[name] or not (value in (None, [], {}, "auto") or name in HOUSEKEEPING):
                yield name
    elif isinstance(source, Mapping):
        for key, value in source.items():
            yield from _keys(value, f"{prefix}{key}.")
    elif prefix:
        yield prefix[:-1]
    elif source is not None:
        yield from _keys(yaml.safe_load(Path(source).expanduser().read_bytes()))


def with_settings(config: Config, values: Mapping[str, Any]) -> Config:
    """A copy with these values, by their dotted names."""
    top_level: dict[str, Any] = {}
    sections: dict[str, dict[str, Any]] = {}
    for dotted, value in values.items():
        section, _, name = dotted.rpartition(".")
        (sections.setdefault(section, {}) if section else top_level)[name] = value
    return replace(
        config, **top_level, **{name: replace(getattr(config, name), **new) for name, new in sections.items()}
    )
