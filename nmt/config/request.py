"""Settings as a user gave them. Knowing which were stated lets a resumed run keep those that were left out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from nmt.config.loading import ConfigSource, Overrides, flatten, load_with_keys
from nmt.config.schema import Config

# These change how a run is watched, kept and fitted into memory, but not what it learns.
HOUSEKEEPING = {
    f"train.{name}"
    for name in (
        *("log_every", "trackers", "save_every", "save_minutes", "keep", "keep_every"),
        *("micro_batch_tokens", "compile", "kernels", "sharding", "recompute"),
    )
}

_YIELDING = {*HOUSEKEEPING, "noise.mask_ratio", "noise.mean_span_words"}


@dataclass(frozen=True)
class Request:
    config: Config
    stated: frozenset[str]  # dotted names, as `flatten` gives them

    @classmethod
    def load(cls, *sources: ConfigSource, overrides: Overrides = ()) -> "Request":
        config, mentioned = load_with_keys(*sources, overrides=overrides)
        if any(isinstance(source, Config) for source in sources):
            # A Config cannot tell a default from a choice. Where a loss could follow, it counts as a default.
            now, defaults = flatten(config), flatten(Config())
            yielding = (name for name in now if now[name] in (None, [], {}, "auto") or name in _YIELDING)
            mentioned -= {name for name in yielding if now[name] == defaults[name]}
        return cls(config, frozenset(mentioned))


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
