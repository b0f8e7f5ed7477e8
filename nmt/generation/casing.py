"""Text in capitals or in Title Case. To a model that was trained on ordinary sentences, it is another language."""

from collections.abc import Callable, Sequence

import numpy as np
import regex

from nmt.generation.literals import LINK
from nmt.ragged import starts_of
from nmt.tokenizer.languages import primary_language
from nmt.tokenizer.wrapper import Tokenizer

_WORD = regex.compile(r"(?<![\p{L}\p{M}])[\p{Lu}\p{Ll}][\p{L}\p{M}]*+")
_FIRST_LETTER = regex.compile(r"\A[\p{P}\s]*+\p{Ll}")
_MOST_LOWER_CASE = 0.2  # of the longer words of a title
_SHORT = 3  # letters: titles leave words such as "the" and "of" in lower case
_SAVING = 0.1  # unless so many subwords are saved, a model knows capitals as they are
_DOTTED_I = {"tr", "az"}  # where I and ı are one letter, and İ and i another


def _words(text: str) -> list[str]:
    return _WORD.findall(LINK.sub(" ", text))


def _outside_links(change: Callable[[str], str], text: str) -> str:
    return "".join(part if index % 2 else change(part) for index, part in enumerate(LINK.split(text)))


def is_in_capitals(text: str) -> bool:
    letters = "".join(_words(text)).replace("ß", "")
    return len(letters) > _SHORT and letters.isupper()


def in_capitals(text: str, language: str) -> str:
    dotted = "İ" if primary_language(language) in _DOTTED_I else "I"
    return _outside_links(lambda part: part.replace("i", dotted).upper(), text)


def _is_title(text: str) -> bool:
    longer = [word for word in _words(text)[1:] if len(word) > _SHORT]
    return len(longer) > 1 and sum(word[0].islower() for word in longer) <= _MOST_LOWER_CASE * len(longer)


def truecased(texts: Sequence[str], tokenizer: Tokenizer, language: str) -> list[str]:
    """Each word of a text in capitals or Title Case is given the case in which it takes the fewest subwords.

    The vocabulary was learnt from the training text, so that is the case in which the model knows the word.
    """
    rows = [row for row, text in enumerate(texts) if is_in_capitals(text) or _is_title(text)]
    if not rows:
        return list(texts)
    dots = str.maketrans("Iİ", "ıi") if primary_language(language) in _DOTTED_I else {}
    words = list({word for row in rows for word in _words(texts[row])})
    forms = [(word.translate(dots).lower(), word[0] + word[1:].translate(dots).lower(), word) for word in words]
    costs = tokenizer.encode([f"1 {form}" for each in forms for form in each]).lengths.reshape(-1, 3)
    best = {word: each[choice] for word, each, choice in zip(words, forms, costs.argmin(1), strict=True)}

    def recased(text: str) -> str:
        text = _outside_links(lambda part: _WORD.sub(lambda found: best.get(found[0], found[0]), part), text)
        return text if LINK.match(text) else _FIRST_LETTER.sub(lambda found: in_capitals(found[0], language), text)

    changed = [recased(texts[row]) for row in rows]
    encoded, results = tokenizer.encode([*(texts[row] for row in rows), *changed]), list(texts)
    # Of as many subwords, those with lower ids are the commoner.
    before, after = np.add.reduceat(encoded.ids + 2**32, starts_of(encoded.lengths)).reshape(2, -1)
    for row, text, saving in zip(rows, changed, 1 - after / before, strict=True):
        if saving > _SAVING * is_in_capitals(texts[row]):
            results[row] = text
    return results
