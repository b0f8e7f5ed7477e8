"""YAML to and from dicts, lists and strings. Only the schema knows whether `1.10` is a number or a folder."""

import json
from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import yaml

MAX_DEPTH = 16
MAX_VALUES = 50_000  # with aliases expanded

if TYPE_CHECKING or yaml.__with_libyaml__:
    from yaml import CSafeLoader as SafeLoader
else:
    from yaml import SafeLoader


class _TextLoader(SafeLoader):
    """Leaves every scalar but null as it was typed."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in SafeLoader.yaml_implicit_resolvers.items()
    }


def parse_yaml(text: str | bytes) -> Any:
    _require_modest(text)
    return yaml.load(text, _TextLoader)


def _require_modest(text: str | bytes) -> None:
    """Refuses, before anything is built, a document that is too deep, expands too far or has a key twice."""
    values = 0
    anchored_values: dict[str | None, int] = {}
    enclosing: list[tuple[yaml.CollectionStartEvent, int, list[object]]] = []  # with the values before, the children
    for event in yaml.parse(text, _TextLoader):
        if isinstance(event, yaml.NodeEvent) and enclosing:
            enclosing[-1][2].append(getattr(event, "value", event))
        if isinstance(event, yaml.CollectionStartEvent):
            enclosing.append((event, values, []))
        elif isinstance(event, yaml.CollectionEndEvent):
            start, values_before, children = enclosing.pop()
            anchored_values[start.anchor] = values - values_before
            if isinstance(start, yaml.MappingStartEvent):
                _require_distinct(children[::2])
        values += anchored_values.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(enclosing) > MAX_DEPTH:
            raise yaml.YAMLError(f"it is nested over {MAX_DEPTH} levels deep")
        if values > MAX_VALUES:
            raise yaml.YAMLError(f"it has over {MAX_VALUES:,} values")


def _require_distinct(keys: list[object]) -> None:
    for key, count in Counter(keys).items():
        if count > 1 and key != "<<":
            raise yaml.YAMLError(f"it has the key {key} twice")


def parse_value(typed: str, *, is_text: bool) -> Any:
    """The right side of `key=value`. Text is taken as typed, unless it is null or stands in quotes."""
    if is_text and typed not in ("", "null") and not (typed[0] == typed[-1] and typed[0] in "'\""):
        return typed
    if typed.startswith(('"', "[", "{")):
        with suppress(ValueError):  # YAML reads some of JSON's strings otherwise
            return json.loads(typed, parse_int=str, parse_float=str)
    return parse_yaml(typed)


def parse_scalar(typed: str) -> int | float | bool | str:
    """For a setting that is not text."""
    for number in (int, float):
        with suppress(ValueError):
            return number(typed)
    return SafeLoader.bool_values.get(typed.lower(), typed)


def dump_yaml(content: object) -> str:
    return yaml.dump(content, Dumper=_TextDumper, allow_unicode=True, sort_keys=False)


class _TextDumper(yaml.SafeDumper):
    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, str):  # only double quotes keep every character, such as U+0085
            return self.represent_scalar("tag:yaml.org,2002:str", str(data), None if data.isprintable() else '"')
        return super().represent_data(data)
