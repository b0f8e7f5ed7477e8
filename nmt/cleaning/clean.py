"""`nmt.clean`: judges every pair of a corpus, and writes those that pass to a new folder."""

import logging
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nmt.cleaning.misalignment import Evidence
from nmt.cleaning.search import mark_misaligned
from nmt.cleaning.writing import write_cleaned
from nmt.config.schema import CorpusConfig, DataConfig, TokenizerConfig
from nmt.config.tasks import TaskName
from nmt.data.alignment.model1 import Pairs
from nmt.data.cache import Cache
from nmt.data.checks.arrays import Floats
from nmt.data.checks.scan import Scan, Verdict
from nmt.data.checks.shifts import MAX_OFFSET
from nmt.data.checks.subwords import Side
from nmt.data.directions import resolve_corpora
from nmt.data.sources.lines import is_blank
from nmt.data.sources.text import Text, paired_shards, read_lines, require_equal_lines, shards_of
from nmt.data.spec import CorpusSpec
from nmt.data.store import TokenStore
from nmt.data.twins import NO_TEXT
from nmt.errors import ConfigError, DataError
from nmt.runtime.files import new_folder
from nmt.runtime.randomness import Keys
from nmt.runtime.terminal import progress_bar, showing_logs
from nmt.tokenizer.languages import UNNAMED, Direction
from nmt.tokenizer.training import balanced_sample, train_tokenizer
from nmt.tokenizer.wrapper import Tokenizer

if TYPE_CHECKING:
    from nmt.generation.model import Model

log = logging.getLogger(__name__)

TOKENIZER_CHARACTERS = 5_000_000  # of each side


@dataclass(frozen=True)
class Cleaned:
    source: str  # the names under which to train on the kept pairs
    target: str
    lines: int  # of the source that was read
    removed: dict[str, int]  # by reason
    account: list[str]

    @property
    def kept(self) -> int:
        return self.lines - sum(self.removed.values())

    def __str__(self) -> str:
        heading = f"Kept {self.kept:,} of {self.lines:,} pairs in {self.source} and {self.target}."
        return "\n  ".join([heading, *self.account])


@showing_logs()
def clean(
    source: Any,
    target: Any,
    output: str | Path,
    *,
    source_language: str | None = None,
    target_language: str | None = None,
    task: TaskName | None = None,
    exclude: Sequence[str | Path] | str | Path = (),
    model: "Model | None" = None,
    prefix: str | None = None,
) -> Cleaned:
    """Writes the sound pairs, and each removed line's number and reason, to the new folder `output`.

    `source` and `target` are as in a corpus of a config. Pairs that share a side with a file in `exclude` are removed.
    A `model` from `nmt.load` judges misalignment in place of the aligner; `prefix` leads the sources that it reads.
    """
    corpus = CorpusConfig(
        source=source, target=target, source_language=source_language, target_language=target_language, task=task
    )
    [spec], _ = resolve_corpora(DataConfig(train=[corpus]), [])
    if spec.monolingual:
        raise ConfigError(f"{spec.source} is given as both sides. Cleaning needs pairs: name the other side's file.")
    if isinstance(model, str | Path):
        raise ConfigError(f"Give the model loaded: model=nmt.load({str(model)!r}).")
    if prefix and not model:
        raise ConfigError("A prefix leads the sources that a model reads. Name one with --model, or leave it out.")
    excluded = [exclude] if isinstance(exclude, str | Path) else list(exclude)

    with new_folder(output) as folder, tempfile.TemporaryDirectory(dir=folder) as scratch:
        cache = Cache(scratch)
        for text in (*spec.texts, *excluded):
            cache.text_hash(text)  # refuses a missing file, and a pipe before it is drained
            if all(map(is_blank, read_lines(text))):
                raise DataError(f"{text} holds no text. Check its name.")
        tokenizer = _tokenizer(spec)
        evidence = model_evidence(model, tokenizer, spec.direction, prefix) if model else None
        shards = list(zip(*paired_shards(*spec.texts), strict=True))
        sides = Side(TokenStore.of(shards[0], tokenizer, cache)), Side(TokenStore.of(shards[1], tokenizer, cache))
        scan = _scan(spec, sides, Path(scratch))
        if excluded:
            _mark_excluded(scan, _hashes(excluded, tokenizer, cache))
        notes = [scan.swapped, *(f"Realigned, having been {shift}." for shift in scan.shifts)]
        notes.append(mark_misaligned(scan, sides, evidence))
        names, more_notes = write_cleaned(folder, shards, scan, spec.direction)
        incidents, removed = scan.incidents(), scan.counts()
    account = [*(f"Removed {incident}." for incident in incidents), *filter(None, notes), *more_notes]
    return Cleaned(str(Path(output, names[0])), str(Path(output, names[1])), sides[0].lines, removed, account)


def _tokenizer(spec: CorpusSpec) -> Tokenizer:
    """From a bounded sample, so that its subwords are frequent enough to be aligned."""
    with progress_bar() as bar:
        bar.add_task("learning subwords", total=None)
        samples = {str(side): balanced_sample([read_lines(spec.texts[side])], TOKENIZER_CHARACTERS) for side in (0, 1)}
        return train_tokenizer(samples, [UNNAMED], TokenizerConfig())


def _scan(spec: CorpusSpec, sides: tuple[Side, Side], scratch: Path) -> Scan:
    """Two files may differ in length if shifts explain that."""
    source, target = sides
    shard_lines = zip(paired_shards(*spec.texts), source.store.summary.shards, target.store.summary.shards, strict=True)
    for (one, other), lines, other_lines in shard_lines:
        if len(shards_of(spec.source)) > 1 or abs(lines - other_lines) > MAX_OFFSET:
            require_equal_lines(one, lines, other, other_lines)
    scan = Scan(source, target, spec.direction, scratch)
    if not scan.stretches or scan.stretches[-1].offset != target.lines - source.lines:
        require_equal_lines(spec.source, source.lines, spec.target, target.lines)
    return scan


def _hashes(texts: Iterable[Text], tokenizer: Tokenizer, cache: Cache) -> Keys:
    sides = (Side(TokenStore.of(text, tokenizer, cache)) for text in texts)
    hashes = [side.subwords.hasher.hashes(lines) for side in sides for lines in side.chunks()]
    return np.setdiff1d(np.concatenate(hashes), np.array([NO_TEXT], np.uint64))


def _mark_excluded(scan: Scan, hashes: Keys) -> None:
    for chunk in scan.chunks(2**16):
        source, target = scan.rows(chunk)
        scan.mark(
            chunk.first + np.flatnonzero(np.isin([source["hash"], target["hash"]], hashes).any(0)), Verdict.EXCLUDED
        )


def model_evidence(model: "Model", tokenizer: Tokenizer, direction: Direction, prefix: str | None) -> Evidence:
    source, target = (None if code == UNNAMED else code for code in (direction.source, direction.target))

    def log_probabilities(pairs: Pairs) -> Floats:
        sources, targets = tokenizer.decode(pairs.source), tokenizer.decode(pairs.target)
        scores = model.score(zip(sources, targets, strict=True), source, target, prefix=prefix)
        return np.array([[score.log_probability] for score in scores])

    model.direction(source, target, prefix)  # so that a model without these languages is refused at once
    return log_probabilities
