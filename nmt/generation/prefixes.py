"""Which direction and which prefix a request means. Either may settle the other."""

from nmt.errors import ConfigError
from nmt.models.info import ModelInfo
from nmt.tokenizer.directions import choose_direction, main_directions
from nmt.tokenizer.languages import Direction
from nmt.tokenizer.prefix import default_prefix, may_be, quoted, spaced

_HOW_TO_STATE = "with --prefix (in Python, prefix=)"


def direction_for(info: ModelInfo, source: str | None, target: str | None, prefix: str | None) -> Direction:
    """A prefix that the model knows brings its direction, and so its task, unless the languages contradict that."""
    if info.prefixes and not (info.directions or target):
        source = None  # alone, it would pass an imported T5's prompts for text to translate sentence by sentence
    known = info.directions or info.prefixes
    owners = [d for d in known if prefix is not None and spaced(prefix) in info.prefixes.get(d, ())]
    among = owners if owners and not (source or target) else info.directions
    usual = choose_direction(info.tokenizer, among, source, target)
    candidates = _candidates(info, usual, source, target)
    if prefix is None:
        return candidates[0] if len(candidates) == 1 else usual
    return next((direction for direction in candidates if direction in owners), usual)


def prefix_for(info: ModelInfo, source: str | None, target: str | None, prefix: str | None) -> str:
    """The stated one or else the model's own, with its space. Where that would be a guess, it is refused."""
    if prefix is not None or not info.prefixes:
        return spaced(prefix)
    direction = choose_direction(info.tokenizer, info.directions, source, target)
    candidates = _candidates(info, direction, source, target)
    found = {d: default_prefix(info.prefixes.get(d, ()), d, _HOW_TO_STATE) for d in candidates}
    if len(set(found.values())) > 1:
        listed = "; ".join(f"{quoted([prefix])} for {d}" for d, prefix in found.items())
        raise ConfigError(f"The model has the prefixes {listed}. Say which is meant {_HOW_TO_STATE}, or with --to.")
    if target and not (found or info.directions):  # nothing else could tell this model of the languages
        known = quoted(prefix for prefixes in info.prefixes.values() for prefix in prefixes)
        raise ConfigError(
            f"The model has no prefix for {source or 'any'} -> {target}, only {known}. Give one {_HOW_TO_STATE}, "
            "which may be empty."
        )
    return next(iter(found.values()), "")


def _candidates(info: ModelInfo, chosen: Direction, source: str | None, target: str | None) -> list[Direction]:
    """The directions that the stated languages leave open. `chosen` is one that spells those as the model does."""
    if info.directions:
        fitting = [
            d
            for d in info.directions
            if (not source or d.source == chosen.source) and (not target or d.target == chosen.target)
        ]
        return main_directions(fitting)
    if not target:  # then an imported model gets the text as it is, which may hold a prompt of its own
        return []
    monolingual = bool(source) and may_be(chosen.source, chosen.target)
    return [
        d
        for d in info.prefixes
        if (d.source == d.target) == monolingual and may_be(d.source, chosen.source) and may_be(d.target, chosen.target)
    ]
