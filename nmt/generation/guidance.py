"""From what a user wants in the outputs, a prefix and a glossary, to each sentence's guide."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from nmt.errors import DataError
from nmt.generation.requests import Guide
from nmt.generation.sentences import join_sentences, split_sentences
from nmt.generation.terms import Glossary, Speller


@dataclass(frozen=True)
class Guidance:
    speller: Speller
    language: str  # of the output
    prefixes: str | Sequence[str]  # one for all lines, or one for each
    glossary: Glossary | None

    def applies(self, number: int, line: str) -> bool:
        return bool(self._prefix(number) or (self.glossary and self.glossary.terms_for(line)))

    def guides(self, number: int, segments: Sequence[str]) -> list[Guide]:
        """For the sentences of line `number`. A prefix's sentences go to them one by one; the last takes the rest."""
        prefix, last = self._prefix(number), len(segments) - 1
        parts = split_sentences(prefix, self.language) if prefix and last else [prefix]
        parts = [*parts[:last], join_sentences(parts[last:] or [""])] + [""] * (len(segments) - len(parts))
        return [
            Guide(self._forced(part, number), self.glossary.terms_for(segment) if self.glossary else ())
            for segment, part in zip(segments, parts, strict=False)
        ]

    def _prefix(self, number: int) -> str:
        return self.speller.normalized(self.prefixes if isinstance(self.prefixes, str) else self.prefixes[number - 1])

    def _forced(self, text: str, number: int) -> tuple[int, ...]:
        if not text:
            return ()
        if self.speller.tokenizer.unk_id in (ids := self.speller.opening(text)):
            raise DataError(
                f"The model's tokenizer cannot spell the target prefix {text!r:.60} of line {number:,}. "
                "Leave out its rare characters."
            )
        return *self.speller.before_text[1:], *ids


def one_for_each(rows: Iterable[object], prefixes: Sequence[str]) -> Iterator[object]:
    """The rows, for as long as they are as many as the prefixes."""
    count = 0
    for count, row in enumerate(rows, 1):
        if count > len(prefixes):
            break
        yield row
    if count != len(prefixes):
        raise DataError(
            f"There are {len(prefixes):,} target prefixes for {'more' if count > len(prefixes) else f'{count:,}'} "
            "lines. Give one for each line, which may be empty, or one string for all."
        )
