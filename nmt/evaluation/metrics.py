"""The table of metrics, and the call that scores detokenized text with them."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, SupportsFloat

from nmt.config.tasks import TASKS, TaskName
from nmt.errors import ConfigError, require_choice
from nmt.evaluation.rouge import rouge
from nmt.evaluation.sacre import bleu, chrf, ter
from nmt.evaluation.significance import Measurement
from nmt.evaluation.texts import (
    Texts,
    comparable,
    looks_tokenized,
    most_words,
    outputs_of,
    references_of,
    require_aligned,
)
from nmt.in_memory import lines_of
from nmt.ragged import Ints
from nmt.tokenizer.languages import primary_language

log = logging.getLogger(__name__)

MetricFunction = Callable[[list[str], list[Any]], float]  # a user's own, of hypotheses and references
MetricChoice = str | Mapping[str, MetricFunction] | Sequence[str | Mapping[str, MetricFunction]]


@dataclass(frozen=True)
class Metric:
    measure: Callable[[Texts], Measurement]
    by_default: bool = True
    higher_is_better: bool = True
    # A metric whose time grows faster than a line's length is a default only while no line has more words than this.
    max_words: float = math.inf


METRICS = {
    "bleu": Metric(bleu),
    "chrf": Metric(chrf),
    "chrf++": Metric(partial(chrf, word_order=2), by_default=False),
    "ter": Metric(ter, higher_is_better=False, max_words=100),
    "rouge1": Metric(partial(rouge, variant="rouge1")),
    "rouge2": Metric(partial(rouge, variant="rouge2")),
    "rougeL": Metric(partial(rouge, variant="rougeL"), max_words=100_000),
    "rougeLsum": Metric(partial(rouge, variant="rougeLsum"), max_words=500),
}


@dataclass(frozen=True)
class Scores:
    """Each dict is keyed by metric. Scores run from 0 to 100, except that TER counts edits: lower is better."""

    values: dict[str, float]
    signatures: dict[str, str]  # how each was computed; scores compare only under equal signatures
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)  # of 95% confidence
    baseline: dict[str, float] = field(default_factory=dict)
    p_values: dict[str, float] = field(default_factory=dict)  # of the difference from the baseline
    notes: list[str] = field(default_factory=list)  # what to know of the texts before quoting the scores


def evaluate(
    hypotheses: Iterable[str],
    references: Iterable[str | Iterable[str]],
    language: str | None = None,
    metrics: MetricChoice | None = None,
    *,
    sources: Iterable[str] | None = None,
    confidence: bool = False,
    baseline: Iterable[str] | None = None,
    task: TaskName | None = None,
    quiet: bool = False,
) -> Scores:
    """Scores each line against its reference, or its list of them. `language` is theirs: de, zh_CN, jpn_Jpan.

    `metrics` holds names, and functions of your own as in ["bleu", {"name": fn}]. `sources` adds `source_bleu`, which
    shows copying. `baseline` is another system's outputs, for a paired test. `quiet` keeps the notes out of the log.
    The default metrics are those of the `task` or, if none is given, all the usual ones.
    """
    if task:
        require_choice("task", task, TASKS)
        metrics = metrics or TASKS[task].metrics or None
    chosen = None if metrics is None else check_metrics(metrics)
    outputs, wanted = list(lines_of(hypotheses, "hypotheses")), references_of(references)
    inputs, rival = outputs_of(sources, "sources"), outputs_of(baseline, "baseline outputs")
    require_aligned(outputs, wanted, {"sources": inputs, "baseline outputs": rival})

    systems, language = [outputs, rival] if rival else [outputs], primary_language(language)
    compared = comparable(systems, wanted, language)
    notes = _notes(compared, wanted)
    if chosen is None:
        chosen = _default_metrics(compared, notes)
    for note in () if quiet else notes:
        log.warning(note)

    # For each metric, a measurement of the hypotheses, and then of the baseline if there is one.
    measured = {name: _measured(metric, compared) for name, metric in chosen.items()}
    if inputs and any(copied := references_of(inputs)):
        measured["source_bleu"] = _measured(METRICS["bleu"], comparable(systems, copied, language))
    ours = {name: measurements[0] for name, measurements in measured.items()}
    theirs = {name: measurements[1] for name, measurements in measured.items() if rival}
    return Scores(
        values={name: measurement.score for name, measurement in ours.items()},
        signatures={name: measurement.signature for name, measurement in ours.items()},
        intervals={name: measurement.interval() for name, measurement in ours.items() if confidence or rival},
        baseline={name: measurement.score for name, measurement in theirs.items()},
        p_values={name: measurement.p_value(ours[name]) for name, measurement in theirs.items()},
        notes=notes,
    )


def check_metrics(metrics: MetricChoice) -> dict[str, Metric]:
    """The chosen metrics by name, in the order given."""
    chosen = {}
    for entry in [metrics] if isinstance(metrics, str | Mapping) or callable(metrics) else metrics:
        if isinstance(entry, str):
            require_choice("metric", entry, METRICS)
            chosen[entry] = METRICS[entry]
        elif isinstance(entry, Mapping):
            chosen |= {name: _own_metric(name, function) for name, function in entry.items()}
        else:
            raise ConfigError(f'Give a metric by its name, or a function as {{"name": function}}, not as {entry!r}.')
    return chosen


def _own_metric(name: str, function: MetricFunction | Metric) -> Metric:
    if isinstance(function, Metric):
        return function
    if not callable(function):
        raise ConfigError(f"The metric {name} must be a function of hypotheses and references, not {function!r}.")
    if name in (*METRICS, "source_bleu"):
        raise ConfigError(f"There is a metric {name} already. Give your function another name.")
    return Metric(partial(_measure_with, function, name))


def _measure_with(function: MetricFunction, name: str, texts: Texts) -> Measurement:
    lines = len(texts.hypotheses)
    several = any(len(references) > 1 for references in texts.references)
    references: list[Any] = texts.references if several else [only for [only] in texts.references]

    def score_of(sample: Ints | range) -> float:
        score = function([texts.hypotheses[line] for line in sample], [references[line] for line in sample])
        if not isinstance(score, SupportsFloat) or not math.isfinite(score):
            raise ConfigError(f"Your metric {name} must return one finite number, but returned {score!r:.60}.")
        return float(score)

    signature = f"function:{getattr(function, '__name__', type(function).__name__)}"
    return Measurement(score_of(range(lines)), signature, lines, score_of)


def _measured(metric: Metric, compared: list[Texts]) -> list[Measurement]:
    measurements = map(metric.measure, compared)
    return [
        replace(measurement, signature=measurement.signature + compared[0].signature) for measurement in measurements
    ]


def _default_metrics(compared: list[Texts], notes: list[str]) -> dict[str, Metric]:
    longest = max(map(most_words, [*(texts.hypotheses for texts in compared), *compared[0].references]))
    defaults = {name: metric for name, metric in METRICS.items() if metric.by_default}
    if slow := [name for name, metric in defaults.items() if longest > metric.max_words]:
        notes.append(f"Left out, as slow on a line of {longest:,} words: {', '.join(slow)}. --metrics asks for any.")
    return {name: metric for name, metric in defaults.items() if name not in slow}


def _notes(compared: list[Texts], references: list[list[str]]) -> list[str]:
    notes = []
    if blank := [line for line, texts in enumerate(references, 1) if not texts]:
        notes.append(
            f"Lines without a reference are not scored: {len(blank):,} of {len(references):,}, from line {blank[0]:,}."
        )
    sides = dict(zip(("hypotheses", "baseline outputs"), (texts.hypotheses for texts in compared), strict=False))
    sides["references"] = [text for texts in references for text in texts]
    if tokenized := [role for role, lines in sides.items() if looks_tokenized(lines)]:
        notes.append(
            f"The {' and the '.join(tokenized)} look tokenized. Scores compare with published ones only on "
            "detokenized text, without subword marks or a space before each period."
        )
    return notes
