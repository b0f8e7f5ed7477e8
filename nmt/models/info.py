"""All that a model folder holds but the weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from nmt.config.search import SearchConfig
from nmt.config.tasks import TASKS, TaskName
from nmt.models.config import TransformerConfig
from nmt.models.training_text import TrainingText, has_letters
from nmt.models.transformer import DropoutConfig
from nmt.tokenizer.directions import known_directions
from nmt.tokenizer.languages import UNNAMED, Direction
from nmt.tokenizer.prefix import Prefixes
from nmt.tokenizer.spelling import USUAL_SPELLING, Spelling, vocabulary_spelling
from nmt.tokenizer.wrapper import Tokenizer

# By transformers' key, where a model departs from its template: sequences of pieces, as trimming changes the ids.
TokenRules = Mapping[str, list[list[str]]]


@dataclass(frozen=True)
class ModelInfo:
    config: TransformerConfig
    tokenizer: Tokenizer
    directions: list[Direction]  # as trained here; plain transformers gets the first
    max_length: int  # the limit in training
    search: SearchConfig  # of the first direction's task
    dropout: DropoutConfig = DropoutConfig(0.1)  # noqa: RUF009
    imported: bool = False  # it descends from a model pretrained elsewhere, which calls for gentler training
    base_model: str | None = None  # the hub name of that model, where it is known
    task_search: Mapping[TaskName, Mapping[str, Any]] = field(default_factory=dict)  # other tasks' changes to `search`
    token_rules: TokenRules = field(default_factory=dict)
    unsupported: Mapping[str, Any] = field(default_factory=dict)  # entries of its generation config that nmt refuses
    measured_text: Mapping[Direction, TrainingText] = field(default_factory=dict)
    prefixes: Prefixes = field(default_factory=dict)  # also of earlier training, for a run that takes it up again

    @property
    def first_languages(self) -> tuple[str, str]:
        if known := known_directions(self.tokenizer, self.directions):
            return known[0].source, known[0].target
        language = self.tokenizer.find_language("en") or [*self.tokenizer.languages, UNNAMED][0]
        return language, language

    @property
    def prefixes_in_use(self) -> Prefixes:
        """Of the directions that it can be asked for and that have any."""
        return {d: self.prefixes[d] for d in self.directions or self.prefixes if any(self.prefixes.get(d, ()))}

    def search_for(self, task: TaskName) -> SearchConfig:
        return replace(self.search, **self.task_search.get(task, {}))

    def with_search(self, task: TaskName, options: Mapping[str, Any]) -> "ModelInfo":
        """With these options for one task, and the others' as they were."""
        tasks = [direction.task for direction in self.directions]
        return self.with_searches({t: replace(self.search_for(t), **(options if t == task else {})) for t in tasks})

    def with_searches(self, searches: Mapping[TaskName, SearchConfig]) -> "ModelInfo":
        first = searches[self.directions[0].task]
        changes = {task: dict(sorted(vars(search).items() - vars(first).items())) for task, search in searches.items()}
        return replace(self, search=first, task_search={task: changed for task, changed in changes.items() if changed})

    def output_limit_grows(self, task: TaskName) -> bool:
        """Whether `max_length` merely reflects the training text, so that a longer input deserves a higher one."""
        is_training_limit = bool(self.directions) and self.search_for(task).max_length == self.max_length
        return is_training_limit and not TASKS[task].compresses

    def training_text(self, direction: Direction) -> TrainingText:
        """As it was measured or else, for a model of an earlier release or from elsewhere, as it is likely to be."""
        if direction in self.measured_text:
            return self.measured_text[direction]
        # Of a direction that was not trained here, only two different languages show that it is translation.
        has_task = direction in self.directions or direction.source != direction.target
        by_sentence = has_task and TASKS[direction.task].by_sentence
        return TrainingText(
            source=self._spelling(direction.source),
            target=self._spelling(direction.target),
            single_sentences=by_sentence,
            copies_letterless=by_sentence and self._knows_words,
            literals=("links", "emoji") if by_sentence and TASKS[direction.task].aligns and self._knows_words else (),
        )

    def _spelling(self, language: str) -> Spelling:
        for direction, text in self.measured_text.items():
            if language in (direction.source, direction.target):
                return text.source if language == direction.source else text.target
        return self._likely_spelling

    @cached_property
    def _likely_spelling(self) -> Spelling:
        return USUAL_SPELLING if self.imported else vocabulary_spelling(self.tokenizer)

    @cached_property
    def _knows_words(self) -> bool:
        """A model of numbers or symbols must not copy its input. Pieces in angle brackets are bytes and tags."""
        return any(has_letters(piece) for piece in self.tokenizer.pieces if not piece.startswith("<"))
