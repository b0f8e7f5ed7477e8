"""Splits a line into its sentences, and joins their translations."""

from collections.abc import Iterator, Sequence

import regex

from nmt.models.training_text import has_letters
from nmt.tokenizer.languages import KANA, primary_language

_CJK = rf"\p{{Han}}{KANA}\u3000-\u303f\uff01-\uff60"
# `;` is the Greek question mark. The others are Tibetan's and Khmer's stops, and Amharic's as it is often typed.
_MARK = r"(?:[\p{Sentence_Terminal};།។]|፡፡)"
# A quote closes the sentence if it stands against its mark or, as in French, between spaces.
_CANDIDATE = regex.compile(
    rf"(?P<marks>{_MARK}++)(?P<closers>[\p{{Pe}}\p{{Pf}}]*+(?:[\p{{Pi}}'\"]++(?!\w))?+(?:\s»(?!\w))?+)(?P<gap>\s*+)|\n++"
)
_QUOTE_OR_BRACKET = regex.compile(r"[\p{Ps}\p{Pe}\p{Pi}\p{Pf}\"\n]|\B'|'\B")
_IS_CJK = regex.compile(f"[{_CJK}]")
_ENDS_IN_CJK = regex.compile(rf"[{_CJK}][\p{{Pe}}\p{{Pf}}\"]*\Z", regex.REVERSE)
_SPACE_FOR_A_STOP = regex.compile(r"(?<=[\p{Thai}\p{Lao}]) (?=[\p{Thai}\p{Lao}])(?![ๆໆ])")


def split_sentences(text: str, language: str, long_line: int | None = None) -> list[str]:
    """Of cleaned text. Nothing but the space between sentences is lost, and each has letters if the text has any.

    Thai and Lao end sentences and phrases alike with a space, at which one of over `long_line` characters is divided.
    """
    sentences, start, seen, lettered = list[str](), 0, 0, False
    for end in _boundaries(text, language):
        lettered, seen = lettered or has_letters(text[seen:end]), end
        if lettered:  # or it is the number of a list's item
            sentences.append(text[start:end])
            start, lettered = end, False
    if sentences and not has_letters(text[start:]):
        sentences[-1] += text[start:]
    else:
        sentences.append(text[start:])
    return [
        part.strip()
        for sentence in sentences
        for part in (_phrases(sentence, long_line // 2) if long_line and len(sentence) > long_line else [sentence])
    ]


def _boundaries(text: str, language: str) -> Iterator[int]:
    """Where each sentence but the first begins."""
    candidates = [found for found in _CANDIDATE.finditer(text) if found.end() < len(text)]
    accepted = _sentence_ends(text, language) if candidates else set()
    for found in candidates:
        marks, following = found["marks"], text[found.end() : found.end() + 2]
        if not marks or "\n" in found["gap"]:  # a line break, unless it only wraps a sentence
            ends = not following[0].islower() or found.end("marks") in accepted
        elif following.startswith(("と", "って", ",")) and found["closers"]:  # a quotation within a sentence
            ends = False
        elif not marks.isascii():
            ends = True
        elif not found["gap"]:  # ASP.NET, unless the script has no spaces
            ends = marks != ";" and bool(_IS_CJK.match(text, max(found.start() - 1, 0)) and _IS_CJK.match(following))
        else:  # "Why?" he asked... and left.
            goes_on = following[0].islower() and bool(found["closers"] or marks.startswith(".."))
            ends = found.end("marks") in accepted and not goes_on
        if ends:
            yield found.end()


def _sentence_ends(text: str, language: str) -> set[int]:
    """sentencex knows each language's abbreviations. It is shown no quotes, as it would leave a speech in one piece."""
    import sentencex

    bare = _QUOTE_OR_BRACKET.sub(" ", text)
    found = sentencex.get_sentence_boundaries(primary_language(language), bare)
    return {sentence["start_index"] + len(sentence["text"].rstrip()) for sentence in found}


def _phrases(text: str, characters: int) -> Iterator[str]:
    """Each ends at the last space that keeps it within `characters`, or else at the first space after."""
    start = previous = 0
    for end in [*(space.end() for space in _SPACE_FOR_A_STOP.finditer(text)), len(text)]:
        if end - start > characters and previous > start:
            yield text[start:previous]
            start = previous
        previous = end
    yield text[start:]


def join_sentences(sentences: Sequence[str]) -> str:
    """With spaces, except after Chinese and Japanese. A lone sentence stays exactly as the model wrote it."""
    if len(sentences) == 1:
        return sentences[0]
    written = filter(None, map(str.strip, sentences))
    return "".join(sentence + ("" if _ENDS_IN_CJK.match(sentence) else " ") for sentence in written).rstrip()
