"""Text in capitals or in Title Case. To a model that was trained on ordinary sentences, it is another language."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence, Set

import regex

from nmt.generation.literals import LINK
from nmt.tokenizer.languages import primary_language
from nmt.tokenizer.wrapper import Tokenizer

_WORD = regex.compile(r"(?<![\p{L}\p{M}])[\p{Lu}\p{Ll}][\p{L}\p{M}]*+")
_FIRST_LETTER = regex.compile(r"\A[\p{P}\s]*+\p{Ll}")
_MOSTLY = 0.8  # of the words of a text in capitals
_TITLE_WORDS = 4  # fewer may well be one name
_SHORT = 3  # letters: titles leave words such as "the" and "of" in lower case
_SAVING = 0.1  # unless so many subwords are saved, a model knows capitals as they are
_NAMES_SHARE = 0.2  # of the words that occur once. From so many on, a rare word is best taken for a name
_DOTTED_I = {"tr", "az"}  # where I and ı are one letter, and İ and i another


def _words(text: str) -> list[str]:
    return _WORD.findall(LINK.sub(" ", text))


def _outside_links(change: Callable[[str], str], text: str) -> str:
    return "".join(part if index % 2 else change(part) for index, part in enumerate(LINK.split(text)))


def _is_upper(word: str) -> bool:
    return word.replace("ß", "").isupper()


def is_in_capitals(text: str) -> bool:
    words = _words(text)
    upper = list(filter(_is_upper, words))
    return len(upper) >= _MOSTLY * len(words) and sum(map(len, upper)) > _SHORT


def in_capitals(text: str, language: str) -> str:
    dotted = "İ" if primary_language(language) in _DOTTED_I else "I"
    return _outside_links(lambda part: part.replace("i", dotted).upper(), text)


def _is_title(text: str) -> bool:
    """In a line that ends as a sentence does, even a short word in lower case shows that the others are names."""
    words = [word for word in LINK.sub(" ", text).split() if _WORD.match(word)]
    longest_lower = max((len(word) for word in words if word[0].islower()), default=0)
    is_headline = longest_lower <= _SHORT and not text.rstrip().endswith((".", "!", "?"))
    return sum(word[0].isupper() for word in words) >= _TITLE_WORDS and (is_headline or not longest_lower)


def _inner_words(lines: Iterable[str]) -> Counter[str]:
    """The first of each line has a capital whatever it is."""
    counts = Counter[str]()
    for token, count in Counter(token for line in lines for token in line.split()[1:]).items():
        for word in _words(token):
            counts[word] += count
    return counts


def _checksum(word: str) -> int:
    return zlib.crc32(word.encode())


def has_many_names(lines: Iterable[str]) -> bool:
    rare = [word for word, count in _inner_words(lines).items() if count == 1]
    return sum(map(str.istitle, rare)) > _NAMES_SHARE * len(rare)


def lower_case_words(lines: Iterable[str]) -> frozenset[int]:
    """Those that are mostly written so. As checksums, so that a published model lists no word of its training text."""
    counts = _inner_words(lines)
    usual = (word for word, count in counts.items() if count >= max(counts[word.title()], counts[word.upper()]))
    return frozenset(_checksum(word) for word in usual if word.islower())


def truecased(
    texts: Sequence[str], tokenizer: Tokenizer, language: str, lower_case: Set[int] = frozenset(), *, titles: bool
) -> list[str]:
    """Each word of a text in capitals or, with `titles`, in Title Case gets the case that takes the fewest subwords.

    The vocabulary was learnt from the training text, so that is the case in which the model knows the word. It cannot
    tell a name from a rare word: given any `lower_case_words`, those and no others are put in lower case.
    """
    results = list(texts)
    for row, text in enumerate(texts):
        if (capitals := is_in_capitals(text)) or (titles and _is_title(text)):
            words = filter(_is_upper if capitals else str.istitle, _words(text))
            recased = _recased(text, words, tokenizer, language, lower_case)
            # Of as many subwords, those with lower ids are the commoner.
            before, after = (2**32 * len(ids) + sum(ids) for ids in tokenizer.encode([text, recased]))
            if after < before * (1 - _SAVING * capitals):
                results[row] = recased
    return results


def _recased(text: str, words: Iterable[str], tokenizer: Tokenizer, language: str, lower_case: Set[int]) -> str:
    dots, best = str.maketrans("Iİ", "ıi") if primary_language(language) in _DOTTED_I else {}, {}
    for word in set(words):
        forms = [word.translate(dots).lower(), word[0] + word[1:].translate(dots).lower(), word]
        if lower_case:
            forms = forms[:1] if _checksum(forms[0]) in lower_case else forms[1:]
        best[word] = forms[tokenizer.encode([f"1 {form}" for form in forms]).lengths.argmin()]
    best |= {"I": "I"} if primary_language(language) == "en" else {}
    text = _outside_links(lambda part: _WORD.sub(lambda found: best.get(found[0], found[0]), part), text)
    return text if LINK.match(text) else _FIRST_LETTER.sub(lambda found: in_capitals(found[0], language), text)
