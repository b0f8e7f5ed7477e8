"""The tasks. All that differs between them is in this table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

TaskName = Literal["denoise", "translate", "summarize", "paraphrase"]


@dataclass(frozen=True, kw_only=True)
class Task:
    metrics: tuple[str, ...] = ()  # scored on dev sets. The first picks the best model; with none, the loss does
    auxiliary: bool = False  # beside another task it only helps that one to be learnt
    noised: bool = False  # the source is corrupted, unless the corpus says otherwise
    reversible: bool = False  # target to source is the same task, so `both_directions` applies
    compresses: bool = False  # targets are far shorter than sources, so a long source is cut instead of dropped
    rewards_copying: bool = False  # a copy of the source scores well, so selection must guard against it
    by_sentence: bool = False  # each sentence of an input can be done alone, and one without letters is copied
    aligns: bool = False  # the target says what the source does, phrase for phrase, in other words
    search: Mapping[str, Any] = field(default_factory=dict)  # where it departs from SearchConfig's defaults


TASKS: dict[TaskName, Task] = {
    "denoise": Task(auxiliary=True, noised=True),
    "translate": Task(metrics=("bleu", "chrf"), reversible=True, by_sentence=True, aligns=True),
    "summarize": Task(metrics=("rouge1", "rouge2", "rougeL"), compresses=True, search={"retry_loops": True}),
    "paraphrase": Task(metrics=("bleu", "chrf"), reversible=True, rewards_copying=True, by_sentence=True),
}
