"""Accounts of what befell which lines, so that nothing is dropped or cut in silence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from nmt.ragged import Ints

LINES_NAMED = 5


@dataclass
class Incidents:
    counts: dict[str, int] = field(default_factory=dict)
    first_lines: dict[str, list[int]] = field(default_factory=dict)

    def note(self, reason: str, numbers: Sequence[int] | Ints) -> None:
        if len(numbers):
            self._add(reason, len(numbers), [int(number) for number in numbers[:LINES_NAMED]])

    def merge(self, other: "Incidents") -> None:
        for reason, count in other.counts.items():
            self._add(reason, count, other.first_lines[reason])

    def _add(self, reason: str, count: int, numbers: list[int]) -> None:
        self.counts[reason] = self.counts.get(reason, 0) + count
        self.first_lines[reason] = sorted([*self.first_lines.get(reason, []), *numbers])[:LINES_NAMED]

    def __iter__(self) -> Iterator[str]:
        for reason, count in self.counts.items():
            yield f"{count:,} line{'s' * (count > 1)} {reason} ({named_lines(self.first_lines[reason], count)})"


def named_lines(numbers: Sequence[int], count: int) -> str:
    """The first few of `count` lines, as in "lines 3, 8, 9, 12, 20, ..."."""
    named = ", ".join(map(str, numbers[:LINES_NAMED])) + (", ..." if count > LINES_NAMED else "")
    return f"line{'s' * (count > 1)} {named}"
