"""Which of a model's directions a request means, by the languages that it states or that its files' names give."""

from collections.abc import Sequence
from pathlib import Path

from nmt.config.tasks import TASKS, TaskName
from nmt.errors import ConfigError, ModelError
from nmt.tokenizer.indic import HOW_TO_CONVERT
from nmt.tokenizer.languages import (
    UNNAMED,
    Direction,
    best_match,
    checked_language,
    is_standard,
    language_of,
    variety_of,
)
from nmt.tokenizer.wrapper import Tokenizer

_HOW_TO_STATE = "with --from and --to (in Python, source= and target=)"


def main_directions(directions: Sequence[Direction]) -> list[Direction]:
    """Without those that only helped others to be learnt, unless that leaves none."""
    return [d for d in directions if not TASKS[d.task].auxiliary] or list(directions)


def fitting_directions(
    directions: Sequence[Direction], source: str | None, target: str | None, task: TaskName | None = None
) -> list[Direction]:
    """None fits anything. Codes must be spelt as the directions spell them."""
    return main_directions(
        [d for d in directions if source in (None, d.source) and target in (None, d.target) and task in (None, d.task)]
    )


def known_directions(tokenizer: Tokenizer, trained: Sequence[Direction]) -> list[Direction]:
    """Those trained here, or else the one that an imported tokenizer's files name."""
    if trained or not tokenizer.stored_languages:
        return list(trained)
    return [Direction(*tokenizer.stored_languages, "translate")]


def choose_direction(
    tokenizer: Tokenizer, trained: Sequence[Direction], source: str | None = None, target: str | None = None
) -> Direction:
    """The direction to decode in, spelt as the model spells it. What is ambiguous or impossible is refused."""
    known, template = known_directions(tokenizer, trained), tokenizer.template
    if target and not trained:
        _require_stated_script(tokenizer, source, target)
    source = _spelt(source, tokenizer, [d.source for d in known], tagged=template.tags_source)
    target = _spelt(target, tokenizer, [d.target for d in known], tagged=template.tags_target)
    fitting = fitting_directions(known, source, target)
    if not template.tag:
        if known and not fitting:
            raise ModelError(
                f"The model was trained for {_listed(known)} and has no language tags, so it cannot be asked for "
                f"{source or 'any'} -> {target or 'any'}. Use or fine-tune a model for that direction."
            )
        return fitting[0] if fitting else Direction(source or UNNAMED, target or UNNAMED, "translate")
    if len(fitting) == 1 or (fitting and source and target):
        return fitting[0]
    if not template.tags_source:  # the model is not told the source language, so the request need not say it
        source = source or (fitting[0].source if fitting else UNNAMED)
    if not trained and tokenizer.stored_languages:
        stored_source, stored_target = tokenizer.stored_languages
        if source != stored_target and target != stored_source:  # or the request would be for one language twice
            source, target = source or stored_source, target or stored_target
    if not trained and len(tokenizer.languages) == 1:
        source, target = source or tokenizer.languages[0], target or tokenizer.languages[0]
    if source and target:
        return (fitting_directions(known, source, target) or [Direction(source, target, "translate")])[0]
    has = f"was trained for {_listed(trained)}" if trained else f"has {', '.join(tokenizer.languages)}"
    raise ModelError(f"The model {has}. Say which is meant {_HOW_TO_STATE}.")


def _spelt(code: str | None, tokenizer: Tokenizer, trained: Sequence[str], *, tagged: bool) -> str | None:
    """`trained` are the languages that the model has seen on this side."""
    if not code:
        return None
    code = checked_language(code)
    if not tagged:
        return best_match(code, trained) or (UNNAMED if UNNAMED in trained else code)
    # An earlier release could add a tag `eng` beside `en`. Then `en` means the one that was trained.
    twins = [name for name in trained if variety_of(name) == variety_of(code)]
    language = best_match(code, twins) or tokenizer.language(code)
    tokenizer.require_language(language)
    return language


def _require_stated_script(tokenizer: Tokenizer, source: str | None, target: str) -> None:
    """One who gives Tamil in Devanagari knows what comes back. One who gives English does not."""
    language = best_match(target, tokenizer.devanagari_languages)
    if language and not (source and tokenizer.find_language(source) == language):
        raise ModelError(
            f"Like IndicBART, the model writes {language} in Devanagari. Ask for {language}_Deva and convert the "
            f"output back. {HOW_TO_CONVERT}"
        )


def _listed(directions: Sequence[Direction]) -> str:
    return ", ".join(map(str, directions))


def named_language(tokenizer: Tokenizer, trained: Sequence[Direction], file: str | Path, side: str) -> str | None:
    """The model's code for the language in the name of its `source` or `target` file. A contradiction is refused."""
    known = main_directions(known_directions(tokenizer, trained))
    tagged = tokenizer.template.tags_source if side == "source" else tokenizer.template.tags_target
    expected = [getattr(direction, side) for direction in known]
    if tagged and not trained:
        expected = tokenizer.languages
    named = language_of(file, expected)
    if not named or not expected:
        return None
    found = tokenizer.find_language(named) if tagged else None
    if match := found if found in expected else best_match(named, expected):
        return match
    if UNNAMED in expected or not is_standard(named):
        return None
    verb, option = ("reads", "--from") if side == "source" else ("writes", "--to")
    raise ConfigError(
        f"By its name, {file} is in {named}, but the model {verb} {', '.join(dict.fromkeys(expected))}. "
        f"Give the right file, or state its language with {option}."
    )
