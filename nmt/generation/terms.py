"""A glossary: which of its terms an input calls for, and how the model would spell them."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import regex

from nmt.data.sources.columns import UnexpectedHeader, language_names
from nmt.data.sources.text import read_aligned
from nmt.errors import DataError
from nmt.in_memory import text_of
from nmt.tokenizer.languages import UNSPACED, best_match, is_standard
from nmt.tokenizer.spelling import Spelling
from nmt.tokenizer.wrapper import Tokenizer

Terms: TypeAlias = str | Path | Mapping[str, str | Sequence[str]]  # a file, or each source term's targets

# A character of a word that spaces set off. Korean writes its particles on to a term.
_IN_WORD = regex.compile(rf"(?![{UNSPACED}\p{{Hangul}}])[\p{{L}}\p{{M}}\p{{N}}]")
_UNIT = regex.compile(rf"(?:{_IN_WORD.pattern})+|\S")
_UNSPACED = regex.compile(f"[{UNSPACED}]")
_HEADINGS = {"source", "target", "source term", "target term", "src", "tgt", "term", "translation"}
_ANCHOR = "1"  # stands before a term, so that the tokenizer spells it as within a line


@dataclass(frozen=True)
class Term:
    """One source term's targets. Any of them will do."""

    targets: tuple[str, ...]
    spellings: tuple[tuple[int, ...], ...]  # in ids; none if the tokenizer cannot spell any target
    openings: frozenset[tuple[int, ...]]  # those that open an output, and so begin with the last token before its text

    @property
    def ends_word(self) -> bool:
        return all(_IN_WORD.match(target[-1]) for target in self.targets)

    def is_in(self, text: str) -> bool:
        """As whole words, and as written, but for a capital at the start of the text."""
        units = _UNIT.findall(text)
        return any(
            units[: len(wanted)] == _UNIT.findall(_capitalized(target))
            or any(units[start : start + len(wanted)] == wanted for start in range(len(units)))
            for target in self.targets
            if (wanted := _UNIT.findall(target))
        )


def read_terms(terms: Terms, languages: Sequence[str]) -> list[tuple[str, str]]:
    """Pairs of a source term and a target term. A file's first row may name the columns, as by their `languages`."""
    if isinstance(terms, Mapping):
        rows = [
            (text_of(source, number, "terms"), text_of(target, number, "terms"))
            for number, (source, targets) in enumerate(terms.items(), 1)
            for target in (targets if isinstance(targets, list | tuple) else [targets])
        ]
        name, headings = "the terms", set()
    elif isinstance(terms, str | Path):
        rows = _rows_of(terms, languages)
        name, headings = str(terms), _HEADINGS | set(languages)
    else:
        raise DataError(f"Give the terms as a file's name or as {{source: target}}, not as {type(terms).__name__}.")
    pairs = list[tuple[str, str]]()
    for number, (source, target) in enumerate(((one.strip(), other.strip()) for one, other in rows), 1):
        if bool(source) != bool(target):
            raise DataError(
                f"Row {number:,} of {name} has only {source or target!r:.60}. Give a source term, a tab and its target."
            )
        if source and (pairs or not {source.casefold(), target.casefold()} <= headings or source == target):
            pairs.append((source, target))
    if not (pairs or isinstance(terms, Mapping)):
        raise DataError(f"{name} has no terms. Give a source term, a tab and its target on each line.")
    return pairs


def _rows_of(file: str | Path, languages: Sequence[str]) -> list[tuple[str, str]]:
    """The columns that a header names by the languages, or else the first two."""
    try:
        return list(zip(*read_aligned(f"{file}#1", f"{file}#2"), strict=True))
    except UnexpectedHeader as header:
        names = [name for name in header.names if name]
        by_code = {language_names().get(name.lower(), name): name for name in names}
        fields = [by_code.get(best_match(code, filter(is_standard, by_code)) or "", "") for code in languages]
        fields = fields if all(fields) and len(set(fields)) == 2 else names[:2]
        if len(fields) < 2:
            raise DataError(f"The header of {file} must name two columns: source terms, then target terms.") from None
        return list(zip(*read_aligned(f"{file}#{fields[0]}", f"{file}#{fields[1]}"), strict=True))


class Glossary:
    def __init__(self, pairs: Iterable[tuple[str, str]], spelling: Spelling, speller: "Speller") -> None:
        """`spelling` is the source's."""
        self._speller = speller
        # By the words of a source term without case, then as they are written: its targets.
        self._entries: dict[tuple[str, ...], dict[tuple[str, ...], list[str]]] = defaultdict(lambda: defaultdict(list))
        self._lengths: dict[str, set[int]] = defaultdict(set)  # of the terms that begin with each word
        for source, target in pairs:
            if written := tuple(_UNIT.findall(spelling.cleaned(source))):
                folded = tuple(map(str.casefold, written))
                self._entries[folded][written].append(target)
                self._lengths[folded[0]].add(len(folded))
        self._terms: dict[tuple[str, ...], Term] = {}

    def terms_for(self, text: str) -> tuple[Term, ...]:
        """Each once, however often its source term occurs."""
        found = dict.fromkeys(self._matches(tuple(_UNIT.findall(text))))
        self._terms |= {targets: self._speller.term(targets) for targets in found if targets not in self._terms}
        return tuple(self._terms[targets] for targets in found)

    def _matches(self, units: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        """The targets of each source term, from the left. Where terms overlap, the longest wins."""
        folded, start = tuple(map(str.casefold, units)), 0
        while start < len(units):
            for length in sorted(self._lengths.get(folded[start], ()), reverse=True):
                seen, entries = units[start : start + length], self._entries.get(folded[start : start + length], {})
                fitting = [target for written in entries if _has_capitals(seen, written) for target in entries[written]]
                if targets := entries.get(seen) or fitting:
                    yield tuple(dict.fromkeys(targets))
                    start += len(seen) - 1
                    break
            start += 1


def _has_capitals(seen: Sequence[str], written: Sequence[str]) -> bool:
    """So that "dog" is found in "Dog" and "DOG", but "US" not in "us"."""
    return all(word == term or term.islower() or word.isupper() for word, term in zip(seen, written, strict=True))


def _capitalized(text: str) -> str:
    """A word such as iPhone stays as it is."""
    return text[0].upper() + text[1:] if text.split()[0].islower() else text


@dataclass(frozen=True)
class Speller:
    """Turns what a user wants to see in an output into ids. Of the training text's spelling it takes only the Unicode
    form and the margin, so that quotes and the like stay the user's own.
    """

    tokenizer: Tokenizer  # the target's
    spelling: Spelling
    before_text: tuple[int, ...]  # the special tokens, from the start token on

    def normalized(self, text: str) -> str:
        return " ".join(unicodedata.normalize(self.spelling.form, text).split())

    def opening(self, text: str) -> tuple[int, ...]:
        """The ids of an output that begins with `text`, without special tokens."""
        return tuple(self.tokenizer.encode([self.spelling.margins[0] + self.normalized(text)]).ids.tolist())

    def term(self, targets: Sequence[str]) -> Term:
        texts = tuple(map(self.normalized, targets))
        forms = [form for text in texts for form in (text, _capitalized(text))]
        unknown = self.tokenizer.unk_id
        openings = [(self.before_text[-1], *ids) for ids in map(self.opening, forms) if ids and unknown not in ids]
        within = [ids for ids in map(self._within_line, texts) if ids and unknown not in ids]
        return Term(texts, tuple(dict.fromkeys(within + openings)), frozenset(openings))

    def _within_line(self, text: str) -> tuple[int, ...]:
        gap = "" if _UNSPACED.match(text) else " "
        anchor, both, alone = self.tokenizer.encode([_ANCHOR, _ANCHOR + gap + text, text])
        return tuple(both[len(anchor) :] if both[: len(anchor)] == anchor else alone)
