"""Tells whether each of two texts is in the language that is claimed for the other."""

from collections.abc import Callable, Mapping

import regex

from nmt.tokenizer.languages import KANA, Direction, primary_language, script_of

Signature = Mapping[str, float]  # a text's commonest subwords, with their shares
Fit = Callable[[Signature, str], float]  # how well a text suits a language; 0 if the language is unknown

# A corpus cannot tell its own languages' names, but most have one side in one of these.
_FUNCTION_WORDS = {
    "en": "the of and to is that with was for are you",
    "es": "el los las del que y una por con para es",
    "fr": "le les des du et est une dans pour pas sur",
    "de": "der die das und ist ein eine mit nicht von auf",
    "pt": "os do da dos em um uma não com que",
    "it": "il di che della per non gli è sono nel",
    "nl": "het een van niet dat op zijn voor met",
    "id": "yang dan untuk dengan tidak dari ini itu",
    "ru": "и в не на что с по это как",
}
_SCRIPT_CLASSES = {"Hans": r"\p{Han}", "Hant": r"\p{Han}", "Jpan": rf"\p{{Han}}{KANA}", "Kore": r"\p{Hangul}"}
MIN_FIT, MIN_LEAD = 0.05, 3.0


def names_are_swapped(source: Signature, target: Signature, direction: Direction) -> bool:
    """Judges by scripts and function words."""
    return any(_fits_crosswise(source, target, direction, fit) for fit in (_in_script, _function_words))


def is_swapped_against(
    source: Signature, target: Signature, direction: Direction, known: Mapping[str, Signature]
) -> bool:
    """Judges by other text in either language, or in both."""

    def resemblance(text: Signature, language: str) -> float:
        return sum(min(share, text.get(subword, 0)) for subword, share in known.get(language, {}).items())

    return _fits_crosswise(source, target, direction, resemblance)


def _fits_crosswise(source: Signature, target: Signature, direction: Direction, fit: Fit) -> bool:
    as_named = fit(source, direction.source) + fit(target, direction.target)
    crosswise = fit(source, direction.target) + fit(target, direction.source)
    return crosswise > max(MIN_FIT, MIN_LEAD * as_named)


def _function_words(text: Signature, language: str) -> float:
    return sum(text.get(f" {word}", 0) for word in _FUNCTION_WORDS.get(primary_language(language), "").split())


def _in_script(text: Signature, language: str) -> float:
    script = script_of(language) or ""
    try:
        letter = regex.compile("[" + _SCRIPT_CLASSES.get(script, rf"\p{{Script={script}}}") + "]")
    except regex.error:  # a script that Unicode does not have under that name
        return 0
    return sum(share for subword, share in text.items() if letter.search(subword)) / max(sum(text.values()), 1e-9)
