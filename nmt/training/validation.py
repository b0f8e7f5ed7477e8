"""Scores the dev sets. The processes share the work, and each line counts once."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from nmt.data.corpus import TARGET_LENGTH, Corpus
from nmt.data.examples import share_of
from nmt.data.sampler import Draw
from nmt.data.sources.text import read_aligned
from nmt.errors import ConfigError
from nmt.evaluation.metrics import evaluate
from nmt.generation.model import Model, generate_for_validation
from nmt.models.inference import optimize_for_inference
from nmt.models.trainable import merged_weights
from nmt.models.transformer import Transformer
from nmt.planning.plan import Plan
from nmt.runtime.distributed import Cluster
from nmt.training.learner import to_batch

# The first of each picks the best model. Denoising is judged by its loss.
TASK_METRICS = {
    "translate": ["bleu", "chrf"],
    "paraphrase": ["bleu", "chrf"],
    "summarize": ["rouge1", "rouge2", "rougeL"],
    "denoise": [],
}
SAMPLES = 2
_NOISE_SEED = 0  # every validation, and every run, masks the dev text alike


@dataclass(frozen=True)
class Validation:
    scores: dict[str, float]  # as in metrics.jsonl
    figure: list[float]  # higher is better; the second number breaks ties
    notes: list[str]


class DevSet:
    def __init__(self, corpus: Corpus, name: str, select_by: str | None) -> None:
        self.corpus, self.name = corpus, name
        self.signed = False  # whether the log has said how its leading metric is computed
        self.metrics = TASK_METRICS[corpus.direction.task]
        if self.metrics and select_by not in (None, "loss"):
            self.metrics = list(dict.fromkeys([str(select_by), *self.metrics]))
        self.sources, self.references = read_aligned(*corpus.spec.texts) if self.metrics else ([], [])


class Validator:
    def __init__(self, plan: Plan, cluster: Cluster) -> None:
        self._plan, self._cluster, self._select_by = plan, cluster, plan.config.train.select_by
        self._maker = plan.example_maker(plan.dev or plan.train, _NOISE_SEED)
        self.sets = [DevSet(c, name, self._select_by) for c, name in zip(plan.dev, _names(plan.dev), strict=True)]
        if plan.config.train.patience and not self.sets:
            raise ConfigError("train.patience needs a dev set to watch. Add one, or leave the setting out.")
        if plan.config.train.schedule == "plateau" and not self.sets:
            raise ConfigError("train.schedule: plateau needs a dev set to watch. Add one, or choose another schedule.")
        if self._select_by not in (None, "loss") and not any(dev.metrics for dev in self.sets):
            raise ConfigError(
                f"train.select_by: {self._select_by} needs a dev set with outputs to score, not denoising."
            )

    def __call__(self, model: Transformer, micro_batch_tokens: int) -> Validation:
        model = optimize_for_inference(model.config, merged_weights(model))
        by_set, notes = [], list[str]()
        for index, dev in enumerate(self.sets):
            loss = self._cluster.sum(self._loss(model, index, len(dev.corpus), micro_batch_tokens))[0]
            by_set.append({"loss": loss / dev.corpus.report.target_tokens} | self._metrics(model, dev, notes))

        names = dict.fromkeys(name for values in by_set for name in values)
        scores = {f"dev_{name}": fmean(values[name] for values in by_set if name in values) for name in names}
        pairs = list(zip(self.sets, by_set, strict=True))
        if len(pairs) > 1:
            scores |= {f"dev_{name}/{dev.name}": value for dev, values in pairs for name, value in values.items()}
        leading = [values[dev.metrics[0]] for dev, values in pairs if dev.metrics and self._select_by != "loss"]
        return Validation(scores, [fmean(leading or [0]), -scores["dev_loss"]], notes)

    def rehearse(self, model: Transformer, micro_batch_tokens: int) -> None:
        """Takes each dev set's longest lines through every stage, without waiting for the other processes."""
        model = optimize_for_inference(model.config, merged_weights(model)) if self.sets else model
        for index, dev in enumerate(self.sets):
            self._loss(model, index, self._cluster.size, micro_batch_tokens)
            if dev.metrics:
                alone = Model(model, self._plan.info, Cluster(self._plan.config.device, join=False))
                longest = sorted(dev.sources, key=len)[-4:]
                outputs, _ = generate_for_validation(alone, longest, dev.corpus.direction, max_length=3)
                evaluate(outputs, dev.references[: len(outputs)], dev.corpus.direction.target, dev.metrics)

    @torch.no_grad()
    def _loss(self, model: Transformer, index: int, count: int, micro_batch_tokens: int) -> float:
        """This process's part of the summed loss on a dev set's `count` longest examples, in fp32, unsmoothed."""
        spans = self.sets[index].corpus.spans
        everything = Draw(np.full(len(spans), index), np.arange(len(spans)), spans)
        longest = everything[np.argsort(spans[:, TARGET_LENGTH], kind="stable")[-count:]]
        own = share_of(longest, self._cluster.rank, self._cluster.size)
        batches = (to_batch(examples, model) for examples in self._maker.micro_batches(own, micro_batch_tokens))
        return -sum(float(model.log_probabilities(batch).sum()) for batch in batches)

    def _metrics(self, model: Transformer, dev: DevSet, notes: list[str]) -> dict[str, float]:
        if not dev.metrics:
            return {}
        direction, loaded = dev.corpus.direction, Model(model, self._plan.info, self._cluster)
        outputs, incidents = generate_for_validation(loaded, dev.sources, direction)
        notes.extend(f"{dev.name}: {incident}" for incident in incidents)
        shown = 0 if self._plan.config.train.trackers else SAMPLES  # many trackers record the terminal
        for source, output in zip(dev.sources[:shown], outputs, strict=False):
            notes.append(f"{_shortened(source)} => {_shortened(output)}")
        sources = dev.sources if direction.task == "paraphrase" else None
        scores = evaluate(outputs, dev.references, direction.target, dev.metrics, sources=sources)
        if not dev.signed:
            notes.append(f"{dev.name}: {dev.metrics[0]} is {scores.signatures[dev.metrics[0]]}")
        dev.signed = True
        return scores.values


def _names(corpora: Sequence[Corpus]) -> list[str]:
    """Each set's target file, numbered if two have one name."""
    names = [Path(str(corpus.spec.target)).name for corpus in corpora]
    return [name if names.count(name) == 1 else f"{index}:{name}" for index, name in enumerate(names)]


def _shortened(text: str, characters: int = 100) -> str:
    return text if len(text) <= characters else text[: characters - 1] + "…"
