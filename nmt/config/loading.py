"""Reads a Config from YAML, mappings and `key=value` overrides, and writes it back."""

import dataclasses
import functools
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, cast, get_args, get_origin

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from nmt.config.parsing import dump_yaml, parse_scalar, parse_value, parse_yaml
from nmt.config.schema import Config, CorpusConfig
from nmt.errors import ConfigError, path_suggestion, suggestion
from nmt.in_memory import InMemoryText
from nmt.paths import user_path

ConfigSource = Config | Mapping[str, Any] | str | os.PathLike[str] | None
Overrides = str | Iterable[str] | Mapping[str, Any]

MAX_CONFIG_BYTES = 2**20
_OBJECTS = {"allow_objects": True}  # lets text in memory pass through OmegaConf untouched
_QUOTE_PATTERNS = (
    "An option takes one file, so a pattern after it needs quotes, or the shell spreads its matches over the "
    "command: --text 'shards/*.en'."
)


def load_config(*sources: ConfigSource, overrides: Overrides = ()) -> Config:
    """Merges the sources from left to right, then applies the overrides: `key=value` strings, or a mapping."""
    return load_with_keys(*sources, overrides=overrides)[0]


def load_with_keys(*sources: ConfigSource, overrides: Overrides = ()) -> tuple[Config, set[str]]:
    """Also the dotted names of the settings that the sources and overrides mention."""
    columns: dict[int, tuple[object, InMemoryText]] = {}
    try:
        merged = OmegaConf.create({}, flags=dict(_OBJECTS))
        for source in sources:
            if source is not None:
                given = source if isinstance(source, Config | Mapping) else _read(user_path(source))
                merged.merge_with(OmegaConf.create(_prepared(given, Config, "", columns), flags=dict(_OBJECTS)))
        for key, value in _keys_and_values(overrides):
            OmegaConf.update(merged, key, _prepared(value, _type_at(key), key, columns))
        config = cast(Config, OmegaConf.to_object(OmegaConf.merge(_schema(), merged)))
        return config, {name for name in flatten(config) if OmegaConf.select(merged, name, default=...) is not ...}
    except RecursionError:
        raise ConfigError("The settings are nested too deeply, or contain themselves.") from None
    except OmegaConfBaseException as error:
        raise ConfigError(_explain(error)) from None
    except (TypeError, ValueError) as error:
        raise ConfigError(f"The settings cannot be read: {_on_one_line(error)}") from None


@functools.cache
def _schema() -> Any:
    """Building it is half the cost of reading a config. A merge leaves it unchanged."""
    return OmegaConf.structured(Config, flags=dict(_OBJECTS))


def _read(path: Path) -> dict[str, Any]:
    if not path.exists() or path.is_dir():
        raise ConfigError(
            f"The config file {path} does not exist.{path_suggestion(path)} Give a YAML file, or settings as key=value."
        )
    is_named_as_config = path.suffix.lower() in (".yaml", ".yml")
    hint = "" if is_named_as_config else f" Is it a corpus? {_QUOTE_PATTERNS}"
    with path.open("rb") as file:
        content = file.read(MAX_CONFIG_BYTES + 1)
    if len(content) > MAX_CONFIG_BYTES:
        raise ConfigError(f"{path} is over {MAX_CONFIG_BYTES:,} bytes, too large for a config.{hint}")
    try:
        settings = parse_yaml(content)
    except yaml.YAMLError as error:
        raise ConfigError(f"{path} cannot be read as a YAML config: {_on_one_line(error)}.{hint}") from None
    if settings is None and is_named_as_config:
        return {}
    if not isinstance(settings, dict) or not (is_named_as_config or settings.keys() & vars(Config()).keys()):
        raise ConfigError(f"{path} was taken for a config, but holds no settings as `name: value`.{hint}")
    return settings


def _keys_and_values(overrides: Overrides) -> Iterator[tuple[str, Any]]:
    if hasattr(overrides, "items"):  # a mapping, or a row of a DataFrame
        yield from ((str(key), value) for key, value in overrides.items())
        return
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, typed = str(override).partition("=")
        if not equals:
            hint = f" It is a file. {_QUOTE_PATTERNS}" if Path(key).is_file() else ""
            raise ConfigError(f"'{key}' is not a setting. Write settings as key=value, as in train.steps=100.{hint}")
        _require_unicode(typed, key)
        try:
            yield key, parse_value(typed, is_text=_is_text(_type_at(key)))
        except yaml.YAMLError as error:
            raise ConfigError(f"The value of {key} cannot be read as YAML: {_on_one_line(error)}.") from None


def _type_at(key: str) -> Any:
    """The type of a setting such as data.train.0.source, or data.train[0].source."""
    kind: Any = Config
    for part in re.findall(r"[^.\[\]]+", key):
        kind = _type_within(kind, part)
    return kind


def _type_within(kind: Any, part: object) -> Any:
    """The type of a section's field or of a list's item, without its `| None`. Any, where the schema has none."""
    if kind is CorpusConfig and part in ("text", "source", "target"):
        return InMemoryText
    if get_origin(kind) in (list, dict):
        inner = get_args(kind)[-1]
    else:
        inner = getattr(kind, "__annotations__", {}).get(part, Any)
    choices = [choice for choice in get_args(inner) if choice is not NoneType]
    return choices[0] if get_origin(inner) in (Union, UnionType) and len(choices) == 1 else inner


def _is_text(kind: Any) -> bool:
    return kind in (str, InMemoryText) or get_origin(kind) is Literal


def _prepared(value: Any, kind: Any, key: str, columns: dict[int, tuple[object, InMemoryText]]) -> Any:
    """The setting `key` as plain values that OmegaConf passes on unchanged. `columns` are those met so far, by id."""
    if isinstance(value, os.PathLike):  # a path, or a result that stands for one
        value = os.fspath(value)
    if kind is InMemoryText and not isinstance(value, str | InMemoryText | None):
        if id(value) not in columns:
            columns[id(value)] = value, InMemoryText(value, f"corpus's `{key.rpartition('.')[2]}`")
        return columns[id(value)][1]
    if hasattr(value, "tolist"):  # a NumPy scalar or array
        value = value.tolist()
    if dataclasses.is_dataclass(value):
        value = vars(value)

    if isinstance(value, str):
        _require_unicode(value, key)
        value = value if _is_text(kind) else parse_scalar(value)
    if isinstance(value, str):
        return _escaped(value)
    if isinstance(value, float) and kind is int and value.is_integer():  # a DataFrame's row has one dtype
        return int(value)
    if isinstance(value, float) and _is_text(kind) and math.isnan(value):  # and NaN in its empty cells
        return None

    def within(part: object, inner: Any) -> Any:
        return _prepared(inner, _type_within(kind, part), f"{key}.{part}".lstrip("."), columns)

    if isinstance(value, Mapping):
        return {name: within(name, inner) for name, inner in value.items()}
    if isinstance(value, Sequence):
        return [within(index, inner) for index, inner in enumerate(value)]
    return value


def _escaped(text: str) -> str:
    """OmegaConf would take ${x} for a reference to another setting, and ??? for a missing value."""
    if re.fullmatch(r"\\*\?\?\?", text):
        return f"\\{text}"
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _require_unicode(text: str, key: str) -> None:
    if re.search("[\ud800-\udfff]", text):  # how Python holds a file name's undecodable bytes
        raise ConfigError(f"{key} is not UTF-8, so the run could not record it: {text!a}. Rename the file or folder.")


def _on_one_line(error: Exception) -> str:
    return " ".join(re.sub(r'in "<\w+ string>",', "at", str(error)).split())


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
    return dump_yaml(to_record(config))


def flatten(section: Any, prefix: str = "") -> dict[str, Any]:
    """The settings by their dotted names."""
    if not dataclasses.is_dataclass(section):
        return {prefix.removesuffix("."): section}
    return {
        key: value for name, part in vars(section).items() for key, value in flatten(part, f"{prefix}{name}.").items()
    }
