"""A corpus with nothing left open: its two texts, its direction and how it is used."""

from collections.abc import Sequence
from dataclasses import dataclass

from nmt.config.schema import CorpusConfig
from nmt.config.tasks import TASKS, Task
from nmt.data.sources.text import Text, is_same_text
from nmt.tokenizer.languages import Direction
from nmt.tokenizer.prefix import Prefixes


@dataclass(frozen=True, kw_only=True)
class CorpusSpec:
    source: Text
    target: Text  # monolingual text is both
    direction: Direction
    noise: bool
    prefix: str = ""  # as it leads each source, with its space
    states_prefix: bool = False  # even an empty one, which declines that of the model or of the training corpora
    documents: bool = False
    synthetic: bool = False
    weight: float | None = None

    def __str__(self) -> str:
        return str(self.source) if self.monolingual else f"{self.source} + {self.target}"

    @property
    def texts(self) -> tuple[Text, Text]:
        return self.source, self.target

    @property
    def task(self) -> Task:
        return TASKS[self.direction.task]

    @property
    def monolingual(self) -> bool:
        return is_same_text(self.source, self.target)

    @property
    def has_real_pairs(self) -> bool:
        return not (self.task.auxiliary or self.synthetic)

    @property
    def can_be_augmented(self) -> bool:
        return self.has_real_pairs and self.task.aligns and not self.noise

    def to_config(self) -> CorpusConfig:
        """The settings that resolve to this corpus again."""
        direction, noise, weight = self.direction, self.noise, self.weight
        if self.monolingual and self.task.auxiliary and noise:
            return CorpusConfig(
                text=self.source,
                language=direction.source,
                task=direction.task,
                noise=noise,
                documents=self.documents,
                weight=weight,
            )
        return CorpusConfig(
            source=self.source,
            target=self.target,
            source_language=direction.source,
            target_language=direction.target,
            task=direction.task,
            prefix=self.prefix if self.prefix or self.states_prefix else None,
            noise=noise,
            synthetic=self.synthetic,
            weight=weight,
        )


def directions_of(corpora: Sequence[CorpusSpec]) -> list[Direction]:
    """Without repeats, and auxiliary tasks last."""
    return sorted(dict.fromkeys(corpus.direction for corpus in corpora), key=lambda d: TASKS[d.task].auxiliary)


def languages_of(corpora: Sequence[CorpusSpec]) -> list[str]:
    return list(dict.fromkeys(code for c in corpora for code in (c.direction.source, c.direction.target)))


def prefixes_of(corpora: Sequence[CorpusSpec]) -> Prefixes:
    """Beside real pairs, the prefix of synthetic ones only marks them in training."""
    with_real_pairs = {corpus.direction for corpus in corpora if corpus.has_real_pairs}
    asked = [corpus for corpus in corpora if corpus.has_real_pairs or corpus.direction not in with_real_pairs]
    return {d: list(dict.fromkeys(c.prefix for c in asked if c.direction == d)) for d in directions_of(corpora)}
