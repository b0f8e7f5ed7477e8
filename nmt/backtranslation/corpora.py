"""Which text is back-translated into which language, and the corpora of the two runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nmt.config.schema import CorpusConfig, DataConfig
from nmt.data.directions import resolve_corpora
from nmt.data.sources.lines import is_blank
from nmt.data.sources.text import Text, joined, read_lines, read_rows
from nmt.data.spec import CorpusSpec, directions_of, prefixes_of
from nmt.errors import ConfigError, DataError
from nmt.tokenizer.languages import Direction
from nmt.tokenizer.prefix import may_be

TAG = "<bt>"
# Real pairs are repeated (synthetic pairs / real pairs)^BALANCE times: 0 mixes by size, and 1 half and half.
BALANCE = 0.5


@dataclass(frozen=True)
class Job:
    """One monolingual text, to be translated for one direction of the real pairs."""

    text: CorpusSpec
    lines: int  # that are not blank
    direction: Direction  # of the pairs to make, so the text is in its target language
    prefix: str
    length_ratio: float  # of the real pairs: source characters per target character
    folder: Path

    @property
    def source(self) -> Path:
        return self.folder / f"source.{self.direction.source}"

    @property
    def target(self) -> Path:
        return self.folder / f"target.{self.direction.target}"

    def corpus(self) -> CorpusSpec:
        return CorpusSpec(
            source=str(self.source),
            target=str(self.target),
            direction=self.direction,
            noise=False,
            prefix=self.prefix,
            synthetic=True,
            weight=self.text.weight,
        )


def is_to_translate(corpus: CorpusConfig) -> bool:
    """Monolingual text that states its task is denoised, as in any run."""
    return bool(corpus.text) and corpus.task is None


def plan_jobs(texts: Sequence[CorpusConfig], train: Sequence[CorpusSpec], folder: Path) -> list[Job]:
    """Reads every text through, so that a fault in one is found before any training."""
    pairs = [spec for spec in train if _is_reversible(spec)]
    if not pairs:
        raise ConfigError(
            "Back-translation needs real pairs to translate or paraphrase. Give --source and --target, or data.train."
        )
    directions = directions_of(pairs)
    ratios = {direction: _length_ratio([s for s in pairs if s.direction == direction]) for direction in directions}
    targets = list(dict.fromkeys(direction.target for direction in directions))
    jobs: list[Job] = []
    for text in resolve_corpora(DataConfig(train=list(texts)), targets)[0]:
        language = text.direction.target
        served = [d for d in directions if d.target == language or (len(targets) == 1 and may_be(d.target, language))]
        if not served:
            raise ConfigError(
                f"{text} is in {language}, but back-translation needs text in the target language, "
                f"{' or '.join(targets)}. Give such text, or state its language (--to, or its `language`)."
            )
        if not (lines := _count_lines(text.source)):
            raise DataError(f"{text} holds no text. Check its name.")
        for direction in served:
            own = prefixes_of(pairs)[direction]  # a T5 task must stay, but of several domains none is the text's
            prefix = f"{TAG} {own[0] if len(own) == 1 else ''}"
            name = f"{len(jobs) + 1}.{direction.source}-{direction.target}"
            jobs.append(Job(text, lines, direction, prefix, ratios[direction], folder / name))
    return jobs


def reverse_corpora(corpora: Sequence[CorpusSpec]) -> list[CorpusConfig]:
    """The real pairs the other way round, without their prefixes. Text to denoise stays."""
    swapped = [
        replace(s, source=s.target, target=s.source, direction=reverse_of(s.direction), prefix="", states_prefix=False)
        for s in corpora
        if _is_reversible(s)
    ]
    return [spec.to_config() for spec in (*swapped, *(spec for spec in corpora if spec.task.auxiliary))]


def reverse_of(direction: Direction) -> Direction:
    return Direction(direction.target, direction.source, direction.task)


def balanced(corpora: Sequence[CorpusSpec]) -> list[CorpusSpec]:
    """With weights that keep the real pairs from being drowned out. 1,000 beside 9,000 are drawn 3 times as often."""
    sized = [(spec, _count_lines(spec.target)) for spec in corpora]
    real = sum(size for spec, size in sized if spec.has_real_pairs)
    synthetic = sum(size for spec, size in sized if spec.synthetic)
    repeats = max(synthetic / real, 1) ** BALANCE
    return [replace(spec, weight=math.ceil(size * repeats) if spec.has_real_pairs else size) for spec, size in sized]


def _is_reversible(spec: CorpusSpec) -> bool:
    return spec.has_real_pairs and spec.task.reversible


def _count_lines(text: Text) -> int:
    return sum(not is_blank(line) for line in read_lines(text))


def _length_ratio(pairs: Sequence[CorpusSpec]) -> float:
    source_characters = target_characters = 1
    for spec in pairs:
        for source, target in joined(read_rows(*spec.texts)):
            source_characters += len(source)
            target_characters += len(target)
    return source_characters / target_characters
