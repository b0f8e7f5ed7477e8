"""Scores the dev sets. The processes share the work, and each line counts once."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from pathlib import Path
from statistics import fmean
from typing import Any, cast

import numpy as np
import torch

from nmt.checkpoint.scores import label_of
from nmt.data.corpus import TARGET_LENGTH, Corpus
from nmt.data.loader import shard
from nmt.data.sampler import Draw
from nmt.data.sources.lines import is_blank
from nmt.data.sources.text import read_aligned
from nmt.errors import ConfigError, UserCodeError, require_choice, user_code
from nmt.evaluation.metrics import METRICS, evaluate
from nmt.generation.model import Model, generate_for_validation
from nmt.models.batch import Batch
from nmt.models.inference import optimize_for_inference
from nmt.models.tensor_parallel import SplitTransformer
from nmt.models.trainable import merged_state_dict, merged_tensors
from nmt.models.transformer import Transformer
from nmt.planning.plan import Plan
from nmt.runtime.distributed import Cluster
from nmt.training.calibration import CHOSEN, Options, Trial, candidates

Metric = Callable[[list[str], list[str]], float]  # of hypotheses and references; higher is better

SAMPLES = 2
_NOISE_SEED = 0  # every validation, and every run, corrupts the dev text alike
_PROBE_LINES, _RAMBLING = 16, 3  # outputs this many times as long as their references are no attempt at the task
_CALIBRATION_LINES, _ENOUGH_TO_CALIBRATE = 400, 8000  # the latter in characters
_COPY_ADJUSTED = "copy_adjusted_bleu"


@dataclass(frozen=True)
class Validation:
    scores: dict[str, float]  # as in metrics.jsonl
    metric: list[float]  # what picks the best model: higher is better, and the second number breaks ties
    notes: list[str] = field(default_factory=list)  # signatures, and lines that met a limit
    samples: list[tuple[str, str]] = field(default_factory=list)  # a few sources, with their outputs


class DevSet:
    def __init__(self, corpus: Corpus, name: str, select_by: str | None) -> None:
        self.corpus, self.name, task = corpus, name, corpus.spec.task
        self.direction, self.prefix = corpus.direction, corpus.spec.prefix
        self.has_outputs, self.translates = bool(task.metrics), self.direction.task == "translate"
        self.sources, self.references = read_aligned(*corpus.spec.texts) if self.has_outputs else ([], [])
        asked = [select_by] if select_by in METRICS and self.has_outputs else []
        self.metrics = list(dict.fromkeys([*map(str, asked), *task.metrics]))
        self.select_by = select_by or (_COPY_ADJUSTED if task.rewards_copying else [*task.metrics, "loss"][0])
        self.signed = False  # whether the log has said how its leading metric is computed

    @cached_property
    def references_source_bleu(self) -> float:
        """How close the references themselves are to their sources."""
        return evaluate(self.references, self.sources, self.direction.target, ["bleu"], quiet=True).values["bleu"]


class Validator:
    def __init__(
        self, plan: Plan, cluster: Cluster, custom_metrics: Mapping[str, Metric] = {}, *, sharded: bool = False
    ) -> None:
        self._plan, self._cluster, self._custom_metrics = plan, cluster, custom_metrics
        self._alone, self._sharded = Cluster(plan.config.device, join=False), sharded
        self._sharing = self._alone if sharded else cluster  # a sharded model's processes each take every line
        corpora, train = plan.corpora.dev, plan.config.train
        self.sets = [DevSet(corpus, name, train.select_by) for corpus, name in zip(corpora, _names(plan), strict=True)]
        _check_metrics(custom_metrics, train.select_by)
        has_outputs = any(dev.has_outputs for dev in self.sets)
        needs = {
            "train.patience needs a dev set to watch": train.patience and not self.sets,
            "train.schedule: plateau needs a dev set to watch": plan.recipe.schedule == "plateau" and not self.sets,
            f"train.select_by: {train.select_by} needs a dev set with outputs to score": (
                train.select_by not in (None, "loss") and not has_outputs
            ),
            "Your metrics need a dev set with outputs to score": custom_metrics and not has_outputs,
        }
        for need in filter(needs.get, needs):
            raise ConfigError(f"{need}. Add one, or hold one out with data.dev_size.")

    def __call__(self, model: Transformer, micro_batch_tokens: int, calibration: Mapping[str, Any] = {}) -> Validation:
        loaded = self._for_inference(model, self._sharing)
        result, by_set = Validation({}, []), []
        for index, dev in enumerate(self.sets):
            with self._cluster.sync_errors():
                own_sums = self._loss(loaded, index, len(dev.corpus), micro_batch_tokens)
            loss, tokens = self._sharing.sum(*own_sums)
            by_set.append({"loss": loss / tokens})
            if dev.has_outputs:
                by_set[-1] |= self._score_outputs(loaded, dev, result, calibration if dev.translates else {})

        pairs = list(zip(self.sets, by_set, strict=True))
        result.scores.update(_means(by_set))
        labels = [label_of(dev.corpus.direction) for dev in self.sets]
        for label in dict.fromkeys(labels) if len(set(labels)) > 1 else []:
            result.scores.update(_means([v for own, v in zip(labels, by_set, strict=True) if own == label], label))
        for dev, values in pairs if len(pairs) > 1 else []:
            result.scores.update(_means([values], dev.name))
        leading = [
            _oriented(dev.select_by, values) for dev, values in pairs if dev.has_outputs and dev.select_by != "loss"
        ]
        result.metric.extend([fmean(leading or [0]), -result.scores["dev_loss"]])
        return result

    @property
    def can_calibrate(self) -> bool:
        """Not against the user's own search or measure, nor on too little text."""
        config, search = self._plan.config, self._plan.info.search_for("translate")
        is_open = search.beam > 1 and not search.sample and not config.generate.keys() & {*CHOSEN}
        is_open &= self._plan.info.directions[0].task == "translate"  # transformers gets the first task's search alone
        characters = sum(len(line) for dev in self.sets if dev.translates for line in dev.references)
        return is_open and config.train.select_by in (None, "bleu", "chrf") and characters >= _ENOUGH_TO_CALIBRATE

    def calibrations(self, model: Transformer, share: float, before_trial: Callable[[], None]) -> list[Options]:
        """On lines from all over the dev sets of translation: at most that share of them."""
        sets = [dev for dev in self.sets if dev.translates]
        stride = math.ceil(max(sum(len(dev.sources) for dev in sets) / _CALIBRATION_LINES, 1 / share))
        if sum(len(line) for dev in sets for line in dev.references[::stride]) < _ENOUGH_TO_CALIBRATE:
            return []
        loaded = self._for_inference(model, self._sharing)

        def try_out(options: Options) -> Trial:
            before_trial()
            figures = []
            for dev in sets:
                pairs = [pair for pair in zip(dev.sources, dev.references, strict=True) if not is_blank(pair[1])]
                sources, references = zip(*pairs[::stride], strict=True)
                outputs, _ = generate_for_validation(loaded, sources, dev.direction, dev.prefix, **options)
                trial = Trial.of(options, outputs, references, dev.direction.target)
                figures.append([trial.bleu, trial.chrf, trial.length_ratio])
            return Trial(options, *np.mean(figures, axis=0).tolist())

        return candidates(try_out)

    def attempts_the_task(self, model: Transformer) -> bool:
        """False for a model that rambles on, as one that is only pretrained does. To score that could take an age."""
        loaded = self._for_inference(model, self._sharing)
        for dev in (dev for dev in self.sets if dev.has_outputs):
            sources, references = dev.sources[:_PROBE_LINES], dev.references[:_PROBE_LINES]
            longest = int(loaded.info.tokenizer.target_side.encode(references).lengths.max())
            limit = min(2 * _RAMBLING * longest + 4, loaded.info.search_for(dev.corpus.direction.task).max_length)
            outputs, _ = generate_for_validation(loaded, sources, dev.direction, dev.prefix, beam=1, max_length=limit)
            if sum(map(len, outputs)) <= _RAMBLING * sum(map(len, references)):
                return True
        return not any(dev.has_outputs for dev in self.sets)

    def dry_run(self, model: Transformer, micro_batch_tokens: int) -> None:
        """Takes each dev set's longest lines through every stage. Only a sharded model's decoding communicates."""
        if not self.sets:
            return
        loaded = self._for_inference(model, self._alone)
        for index, dev in enumerate(self.sets):
            self._loss(loaded, index, self._sharing.size, micro_batch_tokens)
            if dev.has_outputs:
                generate_for_validation(
                    loaded, sorted(dev.sources, key=len)[-4:], dev.direction, dev.prefix, max_length=3
                )
        for dev in (dev for dev in self.sets if dev.has_outputs):
            references = sorted(dev.references, key=len)[-4:]
            evaluate(references, references, dev.corpus.direction.target, dev.metrics, quiet=True)
            if self._cluster.is_main:
                self._custom_scores(dev.references, dev.references)

    def _for_inference(self, model: Transformer, cluster: Cluster) -> Model:
        if self._sharded:
            return Model(SplitTransformer(model.config, merged_tensors(model), self._cluster), self._plan.info, cluster)
        return Model(optimize_for_inference(model.config, merged_state_dict(model)), self._plan.info, cluster)

    def _examples(self, index: int, count: int) -> Draw:
        """This process's share of a dev set's `count` longest examples."""
        spans = self.sets[index].corpus.spans
        everything = Draw(np.full(len(spans), index), np.arange(len(spans)), spans)
        longest = everything[np.argsort(spans[:, TARGET_LENGTH], kind="stable")[-count:]]
        return shard(longest, self._sharing.rank, self._sharing.size)

    @torch.no_grad()
    def _loss(self, model: Model, index: int, count: int, micro_batch_tokens: int) -> tuple[float, int]:
        """This process's part of the summed loss, in fp32 and unsmoothed, and of the tokens that it is summed over."""
        # Denoising is measured on corrupted text, so there the user's transforms apply. Elsewhere they only augment.
        builder = self._plan.example_builder(
            self._plan.corpora.dev, _NOISE_SEED, custom=not self.sets[index].has_outputs
        )
        transformer, loss, tokens = cast(Transformer, model.transformer), 0.0, 0
        for part in builder.micro_batches(self._examples(index, count), micro_batch_tokens):
            batch = Batch.build(part.source, part.target, part.labels, self._cluster.device)
            loss, tokens = loss - float(transformer.log_probabilities(batch).sum()), tokens + len(part.labels.ids)
        return loss, tokens

    def _score_outputs(
        self, model: Model, dev: DevSet, result: Validation, search: Mapping[str, Any]
    ) -> dict[str, float]:
        direction, language = dev.corpus.direction, dev.corpus.direction.target
        outputs, incidents = generate_for_validation(model, dev.sources, direction, dev.prefix, **search)
        result.notes.extend(f"{dev.name}: {incident}" for incident in incidents)
        result.samples.extend(zip(dev.sources[:SAMPLES], outputs, strict=False))
        copying = dev.corpus.spec.task.rewards_copying
        sources = dev.sources if copying else None
        scores = evaluate(outputs, dev.references, language, dev.metrics, sources=sources, quiet=True)
        if not dev.signed:
            result.notes.append(f"{dev.name}: {dev.metrics[0]} is {scores.signatures[dev.metrics[0]]}")
            result.notes.extend(f"{dev.name}: {note}" for note in scores.notes)
            dev.signed = True
        values = dict(scores.values)
        if copying:  # BLEU loses the share by which the outputs are closer to their sources than the references are
            excess = max(values["source_bleu"] - dev.references_source_bleu, 0)
            values[_COPY_ADJUSTED] = values["bleu"] * (1 - excess / 100)
        if self._custom_metrics:
            with self._cluster.sync_errors():
                custom = self._custom_scores(outputs, dev.references) if self._cluster.is_main else {}
            values |= self._cluster.broadcast(custom)
        return values

    def _custom_scores(self, outputs: Sequence[str], references: Sequence[str]) -> dict[str, float]:
        scores: dict[str, float] = {}
        for name, metric in self._custom_metrics.items():
            with user_code(f"metric {name}"):
                value = metric(list(outputs), list(references))
            number = value.item() if isinstance(value, torch.Tensor) and value.numel() == 1 else value
            if not (isinstance(number, Real) and math.isfinite(number)):
                raise UserCodeError(f"Your metric {name} returned {value!r:.100}. It must return one finite number.")
            scores[name] = float(number)
        return scores


def _check_metrics(custom: Mapping[str, Metric], select_by: str | None) -> None:
    if not isinstance(custom, Mapping):
        raise ConfigError('Give metrics by name, as in metrics={"exact": exact_match}.')
    for name, metric in custom.items():
        if not (callable(metric) and re.fullmatch(r"[\w.+@-]+", str(name))):
            raise ConfigError(f"The metric {name!r} needs a name without spaces or /, and a function as its value.")
        if name in ("loss", "source_bleu", _COPY_ADJUSTED, *METRICS):
            raise ConfigError(f"nmt has a metric {name} of its own. Give yours another name.")
    if select_by:
        require_choice("metric", select_by, ["loss", *METRICS, *custom])


def _oriented(name: str, values: dict[str, float]) -> float:
    return values[name] if name not in METRICS or METRICS[name].higher_is_better else -values[name]


def _means(by_set: Sequence[dict[str, float]], suffix: str = "") -> dict[str, float]:
    """Each metric's mean over the sets that have it, under its key in metrics.jsonl."""
    names = dict.fromkeys(name for values in by_set for name in values)
    ending = f"/{suffix}" if suffix else ""
    return {f"dev_{name}{ending}": fmean(values[name] for values in by_set if name in values) for name in names}


def _names(plan: Plan) -> list[str]:
    """Each set's target file, or for text in memory its direction. Sets of one name are numbered."""
    names = [
        Path(c.spec.target).name if isinstance(c.spec.target, str) else label_of(c.direction) for c in plan.corpora.dev
    ]
    return [name if names.count(name) == 1 else f"{index}:{name}" for index, name in enumerate(names)]
