"""Languages as clients see them: their codes and names, and which one a text is in."""

import functools
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from langcodes.registry_parser import parse_registry
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from nmt.errors import ConfigError
from nmt.tokenizer.languages import UNNAMED, primary_language, script_of, variety_of

_DETECTED_CHARACTERS = 2000
_ALREADY_TRANSLATED = 10  # how many times likelier than any source the target language must be


def public_codes(own_codes: Iterable[str]) -> dict[str, str]:
    """A model's codes by their shortest spellings, which clients expect: {"de": "deu_Latn", "zh-Hant": "zho_Hant"}."""
    codes: dict[str, str] = {}
    for own in own_codes:
        language = primary_language(own)
        spellings = (language, f"{language}-{script_of(own)}")
        free = (code for code in spellings if code not in codes and variety_of(code) == variety_of(own))
        codes[next(free, own)] = own
    return codes


def language_name(code: str) -> str:
    """In English, with the code where that says more than the language: "Chinese (zh-Hant)"."""
    language = primary_language(code)
    name = _names().get(language, code)
    return name if code in (language, name) else f"{name} ({code})"


@functools.cache
def _names() -> dict[str, str]:
    languages = (entry for entry in parse_registry() if entry.get("Type") == "language")
    return {entry["Subtag"]: re.sub(r" \(.*\)", "", entry["Description"][0]) for entry in languages}


@dataclass(frozen=True)
class Detection:
    language: str
    confidence: float  # in percent, against all the languages that the detector knows


def detect_language(text: str, candidates: Collection[str], target: str | None = None) -> Detection:
    """The likeliest of `candidates`, or `target` if the text is clearly in that already. `xx` admits any language."""
    known: Counter[str] = Counter()
    for label, probability in _identifier().rank(text[:_DETECTED_CHARACTERS]):
        known[primary_language(label)] += probability
    del known[UNNAMED]
    codes = list(known) if UNNAMED in candidates else list(candidates)
    chances = {code: known[language] for code in codes if (language := primary_language(code)) in known}
    if not chances:
        if len(codes) > 1:
            raise ConfigError(f"The detector cannot tell {', '.join(codes)} apart. State the source language.")
        return Detection(codes[0], 0.0)
    best = max(chances, key=chances.__getitem__)
    # A language that the detector does not know may pass for its neighbour, the target.
    if target and len(chances) == len(codes) and known[primary_language(target)] > _ALREADY_TRANSLATED * chances[best]:
        best = target
    return Detection(best, round(100 * float(known[primary_language(best)]), 1))


@functools.cache
def _identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
