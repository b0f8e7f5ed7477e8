"""What is plainly wrong with outputs, whatever they score."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from nmt.data.checks.languages import OWN, Alphabet, LanguageModel, code_points
from nmt.data.twins import folded
from nmt.evaluation.texts import PIECE, outputs_of, references_of, require_aligned
from nmt.generation.repeats import count_repeats
from nmt.in_memory import lines_of

MIN_REFERENCE_CHARACTERS = 2000  # from which their language can be learnt
# A loop has so many more repeated trigrams of words than its reference: a number, and a share of its own.
MIN_REPEATS, MIN_REPEATED_SHARE = 3, 0.25
LONGEST_WORD = 40


@dataclass(frozen=True)
class Diagnosis:
    """`faults` has the line numbers, from 1, of the outputs that are empty, copied, looping, truncated or in the
    wrong_language. A kind that could not be checked is left out."""

    lines: int
    length_ratio: float  # the outputs' characters over the references', spaces aside
    faults: dict[str, list[int]]

    @property
    def shares(self) -> dict[str, float]:
        """In percent."""
        return {kind: 100 * len(lines) / self.lines for kind, lines in self.faults.items()}


def diagnose(
    hypotheses: Iterable[str],
    references: Iterable[str | Iterable[str]],
    *,
    sources: Iterable[str] | None = None,
    truncated: Iterable[bool] | None = None,
) -> Diagnosis:
    """The texts are as for `evaluate`. `truncated` has the flag of each of a model's outputs."""
    outputs, wanted = list(lines_of(hypotheses, "hypotheses")), references_of(references)
    inputs, flags = outputs_of(sources, "sources"), None if truncated is None else list(truncated)
    require_aligned(outputs, wanted, {"sources": inputs, "truncated flags": flags})
    pairs = list(zip(outputs, wanted, strict=True))
    looping = [is_loop(*pair) for pair in pairs]
    prose = ["" if loops else output for output, loops in zip(outputs, looping, strict=True)]  # a loop is no language
    found = {
        "empty": [bool(texts) and not output.strip() for output, texts in pairs],
        "copied": list(map(_is_copy, inputs, outputs, wanted)) if inputs else None,
        "looping": looping,
        "truncated": flags,
        "wrong_language": _in_another_language(prose, [texts[0] for texts in wanted if texts], inputs),
    }
    written = sum(_characters(output) for output, texts in pairs if texts)
    expected = sum(np.mean(list(map(_characters, texts))) for texts in wanted if texts)
    faults = {kind: (1 + np.flatnonzero(lines)).tolist() for kind, lines in found.items() if lines}
    return Diagnosis(len(outputs), float(written / expected), faults)


def _characters(text: str) -> int:
    return len("".join(text.split()))


def _is_copy(source: str, output: str, references: Sequence[str]) -> bool:
    """Some lines are right as they are."""
    copy = folded(source)
    return bool(copy) and folded(output) == copy and copy not in map(folded, references)


def is_loop(output: str, references: Sequence[str]) -> bool:
    repeated, total = _repeats(output)
    allowed = max((_repeats(text)[0] for text in references), default=0)
    return repeated - allowed >= max(MIN_REPEATS, MIN_REPEATED_SHARE * total)


def _repeats(text: str) -> tuple[int, int]:
    """The trigrams that repeat an earlier one, and all. A loop may lie within one long word, so that is spelled out."""
    units = [unit for piece in PIECE.findall(text) for unit in (piece if len(piece) > LONGEST_WORD else [piece])]
    return count_repeats(units)


def _in_another_language(outputs: list[str], references: list[str], sources: list[str] | None) -> list[bool] | None:
    if sum(map(len, references)) < MIN_REFERENCE_CHARACTERS:
        return None
    text, opposite = code_points([*references, *outputs]), code_points(sources or [])
    model = LanguageModel.fit(Alphabet([text, opposite]), text, opposite, trusted=len(references))
    return (model(code_points(outputs)) != OWN).tolist()
