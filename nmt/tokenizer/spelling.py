"""Text that looks the same can be spelt in many ways. A model knows only the way in which its training text was."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import regex

from nmt.tokenizer.wrapper import Tokenizer

Form = Literal["NFC", "NFD"]

LINE_BREAK = regex.compile(r"\r\n|[\n\r\v\f\x85\u2028\u2029]")
# Special spaces, invisible characters that are no part of an emoji, controls, hyphens, ligatures, Arabic letter shapes.
_ODD_RUN = regex.compile(
    r"(?:[^\S \n]|(?<![\p{Extended_Pictographic}\p{Emoji_Modifier}\ufe0f](?=[\u200d\ufe0f]))\p{DI}|[^\P{Cc}\n]"
    r"|[\u2010\u2011\ufb00-\ufb06\ufb50-\ufdcf\ufe70-\ufefc])+"
)
_INVISIBLE = regex.compile(r"[\p{DI}\p{Cc}]")
_SPARE_SPACE = regex.compile(r" (?=[ \n])|(?<=\n) +")
_MARKS_OR_CHARACTER = regex.compile(r"\p{M}{2,}|\P{ASCII}")

# Where an invisible character is part of the orthography.
_JOINING_SCRIPTS = "ARABIC SINHALA DEVANAGARI BENGALI GURMUKHI GUJARATI ORIYA TAMIL TELUGU KANNADA MALAYALAM"
_ORTHOGRAPHIC = frozenset(
    [f"{script} U+{code}" for script in _JOINING_SCRIPTS.split() for code in ("200C", "200D")]
    + [f"{script} U+200B" for script in ("KHMER", "LAO", "MYANMAR", "THAI")]
    + [f"MONGOLIAN U+{code}" for code in ("180B", "180C", "180D", "180E", "202F")]
)
# The share of lines from which on a use counts as deliberate. Special spaces between words often come from HTML.
_DELIBERATE, _DELIBERATE_SPACE = 0.01, 0.1
_MIN_VARIANT_COUNT = 3

_APOSTROPHES = "'’‘ʼ"
_PLAIN_MARKS = {"“": '"', "”": '"', "„": '"', "…": "..."}
_FULL_WIDTH = regex.compile(r"[\uff10-\uff19\uff21-\uff3a\uff41-\uff5a]+")  # letters and digits
_RARE = 0.05  # of the count of its look-alike


@dataclass(frozen=True, kw_only=True)
class Spelling:
    form: Form = "NFC"
    variants: tuple[str, ...] = ()  # used in place of their normal form, as Bengali text has U+09DF
    kept: frozenset[str] = frozenset()  # odd characters with their context, such as "ARABIC U+200C"
    line_break: str = " "  # what stands for a line break within a text
    look_alikes: tuple[tuple[str, str], ...] = ()  # each mark that training lacked, and the one that it had
    full_width: bool = True  # whether full-width letters and digits stay
    margins: tuple[str, str] = ("", "")  # the space with which most lines began and ended

    def cleaned(self, text: str) -> str:
        """The same for all texts that look the same. Line breaks become LF, until `laid_out`."""
        if not (text.isascii() and text.isprintable()):
            text = _ODD_RUN.sub(self._plain, _normalized(text, self.form))
            text = unicodedata.normalize(self.form, text)  # a mark may have lost what parted it from its letter
            for variant in self.variants:
                text = text.replace(unicodedata.normalize(self.form, variant), variant)
            if not self.full_width:
                text = _FULL_WIDTH.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text)
        for lacked, had in self.look_alikes:
            text = text.replace(lacked, had)
        return _SPARE_SPACE.sub("", text).strip()

    def laid_out(self, cleaned: str) -> str:
        """With the training text's line breaks and margins."""
        lines = cleaned.split("\n")
        text = self.line_break.join(filter(None, lines) if self.line_break == " " else lines)
        return text.join(self.margins) if text else ""

    def _plain(self, run: "regex.Match[str]") -> str:
        return "".join(odd if _use(odd, run) in self.kept else _plain_form(odd) for odd in run[0])


def _normalized(text: str, form: Form) -> str:
    return unicodedata.normalize(form, LINE_BREAK.sub("\n", text))


def _plain_form(odd: str) -> str:
    if odd.isspace():
        return " "
    return "" if _INVISIBLE.match(odd) else unicodedata.normalize("NFKC", odd).replace("\u2010", "-")


def _neighbour(odd: str, run: "regex.Match[str]") -> str:
    """What gives an odd character its purpose: the character before it, or the punctuation after a space."""
    before, after = run.string[max(run.start() - 1, 0) : run.start()], run.string[run.end() : run.end() + 1]
    return after if odd.isspace() and _is_punctuation(after) else before


def _is_punctuation(character: str) -> bool:
    return bool(character) and unicodedata.category(character).startswith("P")


def _use(odd: str, run: "regex.Match[str]") -> str:
    """Such as "SINHALA U+200D" or "COLON U+00A0". The first word of a letter's Unicode name is its script."""
    name = unicodedata.name(_neighbour(odd, run) or " ", "SPACE")
    return f"{name.partition(' ')[0]} U+{ord(odd):04X}"


def measured_spelling(lines: Sequence[str], earlier: Spelling, *, keeps_habits: bool = False) -> Spelling:
    """Of a sample of training text. `earlier` is what the model knew before, which holds where the sample is silent.

    With `keeps_habits`, the text is too little to undo the model's full-width letters and margins by lacking them.
    """
    text = "\n".join(lines)
    form = _form(lines) or earlier.form
    unseen = [v for v in earlier.variants if form == earlier.form and unicodedata.normalize(form, v) not in text]
    uses = Counter(use for line in lines for use in _uses(line, form))
    kept = {use for (use, share), count in uses.items() if count >= share * len(lines)}
    breaks = Counter(found[0] for found in map(LINE_BREAK.search, lines) if found)
    line_break = max(breaks, key=breaks.__getitem__) if breaks.total() > _DELIBERATE * len(lines) else " "
    variants = tuple(sorted({*_variants(text, form), *unseen}))
    unused = {mark: other for mark, other in earlier.look_alikes if mark not in text}
    margins = _margins(lines)
    return Spelling(
        form=form,
        variants=variants,
        kept=earlier.kept | kept,
        line_break=line_break,
        look_alikes=tuple(sorted((unused | _look_alikes(text)).items())),
        full_width=bool(_FULL_WIDTH.search(text)) or (keeps_habits and earlier.full_width),
        margins=earlier.margins if keeps_habits and not any(margins) else margins,
    )


def vocabulary_spelling(tokenizer: Tokenizer) -> Spelling:
    """What a vocabulary shows of the text that it was learnt from: only what was frequent became part of a subword."""
    pieces = [piece.replace("▁", " ") for piece in tokenizer.pieces]
    text, form = " ".join(pieces), _form(pieces) or "NFC"
    merged = {use for piece in pieces for use, _ in _uses(piece, form)}
    possible = {use for use in _ORTHOGRAPHIC if chr(int(use.rpartition("+")[2], 16)) in text}
    line_break = next((mark for mark in ("\r\n", "\n") if mark in text), " ")
    lacked = set(_APOSTROPHES) - set(text)  # quotes are too rare for a vocabulary to show which were used
    return Spelling(
        form=form,
        variants=_variants(text, form),
        kept=frozenset(merged | possible),
        line_break=line_break,
        look_alikes=tuple((mark, other) for mark, other in sorted(_look_alikes(text).items()) if mark in lacked),
        full_width=bool(_FULL_WIDTH.search(text)),
    )


# For a model that was pretrained elsewhere, on text of all kinds.
USUAL_SPELLING = Spelling(kept=_ORTHOGRAPHIC, line_break="\n")


def _look_alikes(text: str) -> dict[str, str]:
    """Typographic marks that the text hardly has, each with the one that it writes in their place."""
    usual = max(_APOSTROPHES, key=text.count)
    pairs = dict.fromkeys(_APOSTROPHES, usual) | _PLAIN_MARKS
    return {mark: other for mark, other in pairs.items() if text.count(mark) < _RARE * text.count(other)}


def _margins(lines: Sequence[str]) -> tuple[str, str]:
    """Text that was cut from a table at its commas or bars often has a space before or after every line."""
    margins = Counter((line.removesuffix(line.lstrip(" \t")), line.removeprefix(line.rstrip(" \t"))) for line in lines)
    return next((margin for margin, count in margins.items() if count > len(lines) / 2), ("", ""))


def _form(texts: Iterable[str]) -> Form | None:
    """None if no text differs between the two."""
    votes = Counter((unicodedata.is_normalized("NFC", text), unicodedata.is_normalized("NFD", text)) for text in texts)
    composed, decomposed = votes[True, False], votes[False, True]
    return "NFD" if decomposed > composed else "NFC" if composed else None


def _variants(text: str, form: Form) -> tuple[str, ...]:
    """Characters, and orders of marks, that the normal form would replace though they are the commoner spelling."""
    if unicodedata.is_normalized(form, text):
        return ()
    counts = Counter(_MARKS_OR_CHARACTER.findall(text))
    frequent = (unit for unit, count in counts.items() if count >= _MIN_VARIANT_COUNT)
    unusual = (unit for unit in frequent if not unicodedata.is_normalized(form, unit))
    return tuple(sorted(unit for unit in unusual if counts[unit] > text.count(unicodedata.normalize(form, unit))))


def _uses(text: str, form: Form) -> set[tuple[str, float]]:
    """Each with the share of lines in which it must occur to be deliberate. One beside a space never is."""
    uses = set()
    for run in _ODD_RUN.finditer(_normalized(text, form)):
        for odd in run[0]:
            if (neighbour := _neighbour(odd, run)).strip():
                between_words = odd.isspace() and not _is_punctuation(neighbour)
                uses.add((_use(odd, run), _DELIBERATE_SPACE if between_words else _DELIBERATE))
    return uses
