"""What the cheap checks find in a run's corpora, worked out once and kept in the cache."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from nmt.data.cache import CACHE_FORMAT, Cache
from nmt.data.checks.scan import WORDING, Scan, Verdict, has_two_languages
from nmt.data.checks.subwords import Side
from nmt.data.checks.swaps import is_swapped_against
from nmt.data.corpus import Corpus
from nmt.data.report import Incidents

VERSION = 1  # of the checks, so that better ones do not meet the cached findings of earlier ones
# Sound corpora have a few odd lines, which do no harm. Of the checks that can err, still fewer are not even named.
MIN_LINES, MIN_SHARE, MIN_NAMED_SHARE = 5, 0.015, 0.002
_CERTAIN = {WORDING[Verdict.DUPLICATE], WORDING[Verdict.COPY]}
_TOLD_ELSEWHERE = {WORDING[Verdict.BLANK], WORDING[Verdict.UNPAIRED]}


@dataclass
class Findings(Incidents):
    lines: int = 0
    shifts: list[str] = field(default_factory=list)
    swapped: str = ""  # why the two texts seem to be swapped, if they do
    signatures: list[dict[str, float]] = field(default_factory=list)  # of the source and the target

    @property
    def faults(self) -> list[str]:
        """Those that cleaning would mend."""
        return [*self.shifts, *self._only(self._reaching(MIN_SHARE))]

    @property
    def trifles(self) -> list[str]:
        """Those that are too few to matter."""
        return list(self._only((self._reaching(MIN_NAMED_SHARE) | _CERTAIN) - self._reaching(MIN_SHARE)))

    def _reaching(self, share: float) -> set[str]:
        least = max(MIN_LINES, share * self.lines)
        return {reason for reason, count in self.counts.items() if count >= least} - _TOLD_ELSEWHERE

    def _only(self, reasons: set[str]) -> Incidents:
        return Incidents({reason: n for reason, n in self.counts.items() if reason in reasons}, self.first_lines)


def findings_of(corpora: Sequence[Corpus], cache: Cache, limit: int | None = None) -> Iterator[Findings]:
    """In at most `limit` lines of each corpus, which is also compared with the first that has its languages."""
    known: dict[str, dict[str, float]] = {}
    for corpus in corpora:
        findings, direction = (
            _cached(corpus, cache, min(corpus.source.lines, limit or corpus.source.lines)),
            corpus.direction,
        )
        if has_two_languages(direction) and not findings.swapped:
            source, target = findings.signatures
            if is_swapped_against(source, target, direction, known):
                findings.swapped = "The source and the target seem to be swapped, either here or in a corpus above."
        if not findings.swapped:
            known = dict(zip((direction.source, direction.target), findings.signatures, strict=True)) | known
        yield findings


def _cached(corpus: Corpus, cache: Cache, lines: int) -> Findings:
    def write(folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            CACHE_FORMAT.write(folder / "findings.json", asdict(_found(corpus, lines, Path(scratch))))

    inputs = [VERSION, corpus.source.folder.name, corpus.target.folder.name, asdict(corpus.direction), lines]
    return Findings(**CACHE_FORMAT.read(cache.entry("checks", inputs, write) / "findings.json"))


def _found(corpus: Corpus, lines: int, scratch: Path) -> Findings:
    scan = Scan(
        Side(corpus.source, corpus.spec.prefix, lines), Side(corpus.target, limit=lines), corpus.direction, scratch
    )
    findings = Findings(
        lines=lines,
        shifts=[str(shift) for shift in scan.shifts],
        swapped=scan.swapped,
        signatures=[scan.source.signature, scan.target.signature],
    )
    findings.merge(scan.incidents())
    return findings
