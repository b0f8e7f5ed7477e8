"""Text that leads a source: a T5 task, or a tag for a domain or for back-translation."""

from collections.abc import Iterable, Mapping, Sequence

from nmt.errors import ConfigError
from nmt.tokenizer.languages import UNNAMED, Direction, same_language
from nmt.tokenizer.wrapper import Tokenizer

# Those of each direction's corpora, with their spaces. "" stands for a corpus without one.
Prefixes = Mapping[Direction, Sequence[str]]


def spaced(prefix: str | None) -> str:
    """With the space that parts it from the source, unless it ends in one."""
    if not isinstance(prefix, str | None):
        raise ConfigError(f"The prefix must be text, got {prefix!r:.60}.")
    if not prefix or prefix.isspace():
        return ""
    return prefix if prefix[-1].isspace() else f"{prefix} "


def quoted(prefixes: Iterable[str]) -> str:
    return ", ".join(repr(prefix.strip()) for prefix in prefixes)


def may_be(language: str, other: str) -> bool:
    return UNNAMED in (language, other) or same_language(language, other)


def prefixes_for(prefixes: Prefixes, direction: Direction) -> list[str]:
    """Those of this very direction, or else of its task under other codes for the languages, or under none."""
    if direction in prefixes:
        return list(prefixes[direction])
    alike = (
        known
        for known in prefixes
        if known.task == direction.task
        and may_be(known.source, direction.source)
        and may_be(known.target, direction.target)
    )
    return list(dict.fromkeys(prefix for known in alike for prefix in prefixes[known]))


def default_prefix(choices: Sequence[str], user: object, how_to_state: str) -> str:
    """What `user` gets by stating none. Beside tagged corpora, as in back-translation, plain text is the real thing."""
    if not choices or "" in choices:
        return ""
    if len(choices) > 1:
        raise ConfigError(f"For {user} there are the prefixes {quoted(choices)}. Say which is meant {how_to_state}.")
    return choices[0]


def without_prefix(decoded: Sequence[str], prefix: str, tokenizer: Tokenizer) -> list[str]:
    """The user's own text, from sources that went through the tokenizer, which may have respelt the prefix."""
    if not prefix:
        return list(decoded)
    [spelt] = tokenizer.decode(tokenizer.encode([prefix.rstrip()]))
    return [text.removeprefix(spelt).lstrip() for text in decoded]


def prefix_length(prefix: str, tokenizer: Tokenizer) -> int:
    """In subwords. Its space belongs to the first of the text."""
    return len(tokenizer.encode([prefix.rstrip()]).ids) if prefix else 0
