"""Splits a line into its sentences, and joins their translations."""

from collections.abc import Iterator, Sequence

import regex

from nmt.models.training_text import has_letters
from nmt.tokenizer.languages import KANA, primary_language

_CJK = rf"\p{{Han}}{KANA}\u3000-\u303f\uff01-\uff60"
# `;` is the Greek question mark, and ၊ the Burmese comma. The last are Tibetan's and Khmer's stops.
_MARK = r"(?:(?!၊)[\p{Sentence_Terminal};…།។])"
# Stops as they are typed where the keyboard lacks them.
_TYPED_STOP = r"፡፡|(?<=\p{Ethiopic} ?)::|(?<=[\p{Devanagari}\p{Bengali}] ?)\|(?!\S)|(?<=\p{Armenian}):(?= \p{Lu})"
# A quote closes the sentence if it stands against its mark or, as in French, between spaces.
_CLOSERS = r"[\p{Pe}\p{Pf}]*+(?:[\p{Pi}'\"]++(?!\w))?+(?:\s»(?!\w))?+"
_NOTES = r"(?:\[\d+\]|[*†¹²³⁰⁴-⁹\p{Extended_Pictographic}\p{Emoji_Modifier}\u200d\ufe0f])"
_CANDIDATE = regex.compile(
    rf"(?P<marks>(?P<typed>{_TYPED_STOP})|{_MARK}++)(?P<closers>{_CLOSERS}){_NOTES}*+(?P<gap>\s*+)|\n++"
)
_NOT_FOR_SENTENCEX = regex.compile(rf"{_NOTES}|[\p{{Ps}}\p{{Pe}}\p{{Pi}}\p{{Pf}}\"\n]|\B'|'\B")

# The next are matched at a mark.
_RUN_TOGETHER = regex.compile(r"(?:(?<=(?<!\S)\p{Ll}{3,30})\.|(?<=(?<!\S)\p{L}{2,30})[!?]+)\p{Lu}\p{Ll}*+[,']?(?!\S)")
_ABBREVIATED = regex.compile(  # where sentencex has no list, or a gap in it
    r"(?<=(?<![^\s.(])(?:approx|ca|TP|Mme|डॉ|प्रो|திரு|\p{Tamil}\p{M}?|[\p{Arabic}\p{Bengali}])|[\p{Thai}\p{Lao}])\.(?!\.)"
)
_INITIAL = regex.compile(r"(?<=(?<![^\s.(])\p{Lu})\.(?!\.)")
_ORDINAL = regex.compile(r"(?<=(?<!\S)\d\d?)\.(?!\.)")
_SHORT_WORD_THEN_LOWER_CASE = regex.compile(r"(?<=(?<!\S)\p{L}{1,4})\. \p{Ll}")
_WITHIN_CJK_SENTENCE = regex.compile(r"(?<=[\p{Latin}\d])．\S|(?<=《[^》]{0,30}).")  # ３．５, or a title
_AFTER_A_QUOTATION = ("と", "って", "を", "が", "の", "に", ",")
_DOTTED_ORDINALS = {"cs", "da", "de", "dsb", "et", "fi", "hr", "hsb", "hu", "is", "lv", "no", "pl", "sk", "sl", "tr"}

# What leads an item of a list: 3. or 2.1. or 3) or (a) or a bullet. A dash may also open a line of dialogue.
_MARKER = regex.compile(r"(?P<margin>\s*+)(?P<marker>(?:(?:\d{1,3}\.)+|\(?(?:\d{1,3}|[a-z])\)|[-*•◦▪●‣–—]) +)(?!\d)")
_DATE_OR_RANK = regex.compile(  # where ordinals have a dot: "3. října", "3. Oktober"
    r"\d+\. +(?:\p{Ll}|(?:Januar|Februar|März|April|Mai|Ju[nl]i|August|(?:Septem|Okto|Novem|Dezem)ber)\b)"
)
_ITEM_NUMBER = regex.compile(r"(?<!\S)(?P<number>\d{1,3})[.)] +(?=[^\p{Ll}\d])")
_OPENS_LIST = regex.compile(r"(?<=\A|\n|[:.!?] )")

_IS_CJK = regex.compile(f"[{_CJK}]")
_ENDS_IN_CJK = regex.compile(rf"[{_CJK}][\p{{Pe}}\p{{Pf}}\"]*\Z", regex.REVERSE)
_SPACE_FOR_A_STOP = regex.compile(r"(?<=[\p{Thai}\p{Lao}]) (?=[\p{Thai}\p{Lao}])(?![ๆໆ])")


def split_sentences(text: str, language: str, long_line: int | None = None) -> list[str]:
    """Of cleaned text. Nothing but the space between sentences is lost, and each has letters if the text has any.

    Thai and Lao end sentences and phrases alike with a space, at which one of over `long_line` characters is divided.
    """
    sentences, start, seen, lettered = list[str](), 0, 0, False
    items = _numbered_items(text)
    ends = {*_boundaries(text, language), *(item.start() for item in items)} - {item.end() for item in items}
    for end in sorted(ends):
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


def without_marker(sentence: str, language: str) -> tuple[str, str]:
    """The number or bullet that leads a sentence, with its space, and the sentence without it.

    A model that has seen few lists would drop or alter it, so it is copied.
    """
    found = _MARKER.match(sentence)
    if not (found and has_letters(sentence[found.end() :])):
        return "", sentence
    if primary_language(language) in _DOTTED_ORDINALS and _DATE_OR_RANK.match(sentence, found.end("margin")):
        return "", sentence
    return found["marker"], found["margin"] + sentence[found.end() :]


def _numbered_items(text: str) -> list["regex.Match[str]"]:
    """The numbers of lists within a line, as in "Do this: 1. Wash 2. Dry". A list counts up, and has two or more."""
    lists: list[list[regex.Match[str]]] = []
    for found in _ITEM_NUMBER.finditer(text):
        if _DATE_OR_RANK.match(text, found.start()):
            continue
        if lists and int(found["number"]) == int(lists[-1][-1]["number"]) + 1:
            lists[-1].append(found)
        elif _OPENS_LIST.match(text, found.start()):
            lists.append([found])
    return [item for items in lists if len(items) > 1 for item in items]


def _boundaries(text: str, language: str) -> Iterator[int]:
    """Where each sentence but the first begins."""
    candidates = [found for found in _CANDIDATE.finditer(text) if found.end() < len(text)]
    if not candidates:
        return
    language = primary_language(language)
    accepted, no_stops = _sentence_ends(text, language), [_ABBREVIATED]
    no_stops += [_INITIAL] * (language != "en") + [_ORDINAL] * (language in _DOTTED_ORDINALS)
    no_stops += [_SHORT_WORD_THEN_LOWER_CASE] * text[0].isupper()
    for found in candidates:
        marks, following, at = found["marks"], text[found.end() : found.end() + 2], found.start()
        if not marks or "\n" in found["gap"]:  # a line break, unless it only wraps a sentence
            ends = not following[0].islower() or found.end("marks") in accepted
        elif following.startswith(_AFTER_A_QUOTATION) and found["closers"]:
            ends = False
        elif marks.startswith(("…", "..")):  # He asked... and left.
            ends = bool(found["gap"]) and following[0].isupper() and following != "I "
        elif found["typed"] or not marks.isascii():
            ends = not _WITHIN_CJK_SENTENCE.match(text, at)
        elif not found["gap"]:  # not ASP.NET, but "It ran.Then it sat.", and in a script without spaces
            unspaced = marks != ";" and _IS_CJK.match(text, max(at - 1, 0)) and _IS_CJK.match(following)
            ends = bool(unspaced or _RUN_TOGETHER.match(text, at))
        else:  # "Why?" he asked.
            goes_on = (following[0].islower() and found["closers"]) or any(rule.match(text, at) for rule in no_stops)
            ends = found.end("marks") in accepted and not goes_on
        if ends:
            yield found.end()


def _sentence_ends(text: str, language: str) -> set[int]:
    """sentencex knows each language's abbreviations. It is shown no quotes, as it would leave a speech in one piece."""
    import sentencex

    bare = _NOT_FOR_SENTENCEX.sub(lambda found: " " * len(found[0]), text)
    found = sentencex.get_sentence_boundaries(language, bare)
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
