"""Reads a Config from YAML, mappings and `key=value` overrides, and writes it back."""

import dataclasses
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from nmt.config.schema import Config
from nmt.errors import ConfigError, path_suggestion, suggestion
from nmt.in_memory import InMemoryText

ConfigSource = Config | Mapping[str, Any] | str | os.PathLike[str] | None
Overrides = str | Iterable[str] | Mapping[str, Any]
Section = TypeVar("Section")

MAX_CONFIG_BYTES = 2**20
_OBJECTS = {"allow_objects": True}  # lets text in memory pass through OmegaConf untouched


def load_config(*sources: ConfigSource, overrides: Overrides = ()) -> Config:
    """Merges the sources from left to right, then applies the overrides: `key=value` strings, or a mapping."""
    try:
        merged = OmegaConf.merge(
            OmegaConf.create({}, flags=dict(_OBJECTS)), *(_read(source) for source in sources if source is not None)
        )
        if hasattr(overrides, "items"):  # a mapping, or a row of a DataFrame
            for key, value in overrides.items():
                OmegaConf.update(merged, key, _plain(value, key.rpartition(".")[2]))
            overrides = ()
        for override in [overrides] if isinstance(overrides, str) else overrides:
            if "=" not in override:
                raise ConfigError(f"'{override}' is not a setting. Write settings as key=value, as in train.steps=100.")
            merged.merge_with_dotlist([override])
        return cast(
            Config, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(Config, flags=dict(_OBJECTS)), merged))
        )
    except OmegaConfBaseException as error:
        raise ConfigError(_explain(error)) from None
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise ConfigError(f"The settings cannot be read: {' '.join(str(error).split())}") from None


def _read(source: Config | Mapping[str, Any] | str | os.PathLike[str]) -> DictConfig:
    if isinstance(source, Config):
        source = dataclasses.asdict(source)
    if isinstance(source, Mapping):
        return OmegaConf.create(_plain(source), flags=dict(_OBJECTS))
    path = Path(source)
    if not path.is_file():
        raise ConfigError(
            f"The config file {path} does not exist.{path_suggestion(path)} Give a YAML file, or settings as key=value."
        )
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise ConfigError(f"{path} is over {MAX_CONFIG_BYTES:,} bytes, too large for a config. Is it a corpus?")
    try:
        loaded = OmegaConf.load(path)
    except (OSError, UnicodeDecodeError) as error:
        raise ConfigError(f"{path} cannot be read as a YAML config in UTF-8: {error}") from None
    if not isinstance(loaded, DictConfig):
        raise ConfigError(f"{path} must hold settings as `name: value`, not a list.")
    return loaded


def _plain(value: Any, name: str = "") -> Any:
    """Paths, and results that stand for one, become strings. A corpus's column becomes one opaque value."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if getattr(value, "ndim", None) == 0:  # a NumPy scalar
        return value.item()
    if name in ("text", "source", "target") and not isinstance(value, str | InMemoryText | None):
        return InMemoryText(value, f"corpus's `{name}`")
    if isinstance(value, Mapping):
        return {key: _plain(part, key) for key, part in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _explain(error: OmegaConfBaseException) -> str:
    if isinstance(error, ConfigKeyError | ConfigAttributeError) and dataclasses.is_dataclass(error.object_type):
        known = [field.name for field in dataclasses.fields(error.object_type)]
        misplaced = [name for name in flatten(Config()) if name.endswith(f".{error.key}")]
        hint = f" Did you mean {' or '.join(misplaced)}?" if misplaced else suggestion(str(error.key), known)
        hint = hint or f" Its section has: {', '.join(known)}."
        return f"There is no setting {error.full_key}.{hint}"
    reason = re.sub(r"\s*\n.*", "", str(error), flags=re.DOTALL)
    given, *choices = re.findall(r"'([^']*)'", reason) or [""]
    hint = suggestion(given, choices)
    return f"The setting {error.full_key or ''} is not valid: {reason.rstrip('.')}.{hint}".replace("  ", " ")


def to_record(config: Config) -> dict[str, Any]:
    """The settings that are not None, as plain values. Text in memory is described, not copied."""

    def stated(items: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: str(v) if isinstance(v, InMemoryText) else v for name, v in items if v is not None}

    return dataclasses.asdict(config, dict_factory=stated)


def to_yaml(config: Config) -> str:
    return OmegaConf.to_yaml(to_record(config))


def flatten(section: Any, prefix: str = "") -> dict[str, Any]:
    """The settings by their dotted names."""
    if not dataclasses.is_dataclass(section):
        return {prefix.removesuffix("."): section}
    return {
        key: value for name, part in vars(section).items() for key, value in flatten(part, f"{prefix}{name}.").items()
    }


def with_defaults(section: Section, **defaults: Any) -> Section:
    """A copy of the section in which the named settings, where still None, have the given values."""
    gaps = {name: value for name, value in defaults.items() if getattr(section, name) is None}
    return cast(Section, dataclasses.replace(cast(Any, section), **gaps))
