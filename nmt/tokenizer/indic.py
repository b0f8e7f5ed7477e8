"""IndicBART knows Tamil, Bengali and the like only in Devanagari. Text in their own scripts is refused."""

from collections.abc import Sequence

import regex

from nmt.errors import DataError
from nmt.tokenizer.languages import script_of

HOW_TO_CONVERT = (
    "UnicodeIndicTransliterator of indic-nlp-library converts both ways, and ai4bharat/IndicBARTSS needs no conversion."
)
_CONVERTIBLE = {"Beng", "Gujr", "Guru", "Knda", "Mlym", "Orya", "Taml", "Telu"}


def devanagari_languages(languages: Sequence[str], pieces: Sequence[str]) -> list[str]:
    """The languages whose own script has under a hundredth of the subwords that Devanagari has."""
    scripts = {code: script for code in languages if (script := script_of(code)) in _CONVERTIBLE}
    text = "\n".join(pieces) if scripts else ""
    subwords = {name: len(regex.findall(rf"\p{{sc={name}}}{{2,}}", text)) for name in {"Deva", *scripts.values()}}
    return [code for code, script in scripts.items() if 100 * subwords[script] < subwords["Deva"]]


def require_devanagari(lines: Sequence[str], languages: Sequence[str]) -> None:
    """A quoted word passes: it takes a quarter of the letters."""
    if not languages:
        return
    letters = "".join(regex.findall(r"\p{L}+", "".join(lines)))
    for code in languages:
        if 4 * len(regex.findall(rf"\p{{sc={script_of(code)}}}", letters)) > len(letters):
            raise DataError(
                f"The text is in the script of {code}, but like IndicBART, the model knows that language only in "
                f"Devanagari. Convert the text first. {HOW_TO_CONVERT}"
            )
