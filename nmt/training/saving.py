"""All that a run writes to its folder. Only the first process has a Saver."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from nmt.checkpoint.checkpoints import OPTIMIZER, Checkpoint, Checkpoints, damage_in, optimizer_shard
from nmt.checkpoint.metrics_file import MetricsFile
from nmt.checkpoint.provenance import Provenance
from nmt.checkpoint.publishing import Publisher
from nmt.checkpoint.scores import by_direction, label_of
from nmt.checkpoint.state import State
from nmt.config.loading import to_yaml
from nmt.errors import RunError
from nmt.in_memory import InMemoryText
from nmt.models.folder import stream_model
from nmt.models.shards import whole
from nmt.models.trainable import merged_tensors
from nmt.models.transformer import DropoutConfig
from nmt.planning.plan import Plan
from nmt.runtime.files import PARTIAL, write_text
from nmt.training.engine import Engine

HELD_OUT = "held_out.jsonl"


def save_shards(engine: Engine, plan: Plan, state: State) -> Path | None:
    """Every process calls it before a save. Returns a folder with a sharded model's tensors, if they are needed."""
    cluster, checkpoints = engine.cluster, Checkpoints(plan.folder)
    if not engine.parallel.is_sharded or cluster.broadcast(checkpoints.path(state.step).exists()):
        return None
    scratch, tensors = checkpoints.folder / f".shards-{state.step}{PARTIAL}", merged_tensors(engine.model)
    with cluster.sync_errors():  # the processes refuse together, and gather every tensor even if a write fails
        _require_finite(engine, plan, state)
        try:
            scratch.mkdir(parents=True, exist_ok=True)
            engine.save_optimizer(scratch / optimizer_shard(cluster.rank, cluster.size))
            if cluster.is_main:
                stream_model(scratch, tensors, plan.info)
        except (OSError, RuntimeError) as error:
            raise checkpoints.write_failure(state.step, error) from None
        finally:
            for _ in tensors:
                pass
    return scratch


def _require_finite(engine: Engine, plan: Plan, state: State) -> None:
    if not whole(torch.nn.utils.get_total_norm(engine.optimizer.parameters)).isfinite():
        raise diverged(plan, state, "its weights are not finite")


class Saver:
    def __init__(self, plan: Plan, engine: Engine, state: State) -> None:
        self._plan, self._engine, self._state = plan, engine, state
        self._checkpoints, self._publisher = Checkpoints(plan.folder), Publisher(plan.folder)
        self._written_steps: set[int] = set()
        self._checkpoints.set_aside_after(state.step)
        self.metrics = MetricsFile(plan.folder, state.metrics_bytes)
        if not plan.start.resumed:  # otherwise the old settings stay until weights are saved under the new ones
            self._write_config()
            self._write_held_out()

    def save(self, shards: Path | None) -> Path | None:
        """Returns the checkpoint's folder, unless only the state of an existing one was brought up to date."""
        state, every = self._state, self._plan.config.train.keep_every
        if every and state.step % every == 0 and state.step not in state.kept and state.step:
            state.kept = [*state.kept, state.step]
        state.metrics_bytes, state.loss_scale = self.metrics.sync(), self._engine.scaler.state_dict()
        folder, resumed = self._checkpoints.path(state.step), self._plan.start.resumed
        is_new, write_tensors = not folder.exists(), partial(self._write_tensors, shards)
        if resumed and state.step == resumed.state.step:  # no update has been made under the present settings
            self._checkpoints.save(resumed.run, state, write_tensors)
        else:
            self._checkpoints.save(self._plan.record, state, write_tensors)
            self._write_config()
        return folder if is_new else None

    def publish(self, annotate: Callable[[Path, Provenance], None]) -> None:
        """Brings `model/` up to date, with the settings that were in force for its weights, and prunes checkpoints."""
        plan, state = self._plan, self._state
        folder = self._checkpoints.path(state.published_step)
        if state.published_step in self._written_steps or not damage_in(folder, [OPTIMIZER]):
            self._written_steps.add(state.published_step)
            record, directions = Checkpoint.read(folder).run, [corpus.direction for corpus in plan.corpora.dev]
            calibration = state.calibration or {}
            # The scores and the saved search settings are always those of the present `generate`.
            record = replace(record, config=replace(record.config, generate=plan.config.generate | calibration))
            data = [
                {"direction": label_of(c.direction), "examples": len(c), "target_tokens": c.report.target_tokens}
                for c in plan.corpora.train
            ]
            scores = (by_direction(scores, directions) for scores in (state.best_scores, state.start_scores))
            provenance = Provenance.of(record, state.published_step, data, *scores)
            if not self._publisher.holds(provenance):
                then = record.config.model
                dropout = DropoutConfig(then.dropout or 0, then.attention_dropout, then.activation_dropout)
                info = replace(plan.info, dropout=dropout).with_search("translate", calibration)
                self._publisher.publish(folder, info, provenance, lambda scratch: annotate(scratch, provenance))
        self._checkpoints.prune(plan.config.train.keep, [state.best_step, *state.kept])

    def close(self) -> None:
        self.metrics.close()

    def _write_tensors(self, shards: Path | None, folder: Path) -> None:
        if shards:
            for file in list(shards.iterdir()):
                file.rename(folder / file.name)
            shards.rmdir()
        else:
            _require_finite(self._engine, self._plan, self._state)
            stream_model(folder, merged_tensors(self._engine.model), self._plan.info)
            self._engine.save_optimizer(folder / OPTIMIZER)
        self._written_steps.add(self._state.step)

    def _write_config(self) -> None:
        write_text(self._plan.folder / "config.yaml", to_yaml(self._plan.config))

    def _write_held_out(self) -> None:
        held_out, rows = self._plan.corpora.held_out, []
        for spec, numbers in zip(held_out.dev, held_out.dev_lines, strict=True):
            assert isinstance(spec.source, InMemoryText) and isinstance(spec.target, InMemoryText)
            for number, source, target in zip(numbers, spec.source.lines, spec.target.lines, strict=True):
                rows.append({"direction": label_of(spec.direction), "line": number, "source": source, "target": target})
        if rows:
            write_text(
                self._plan.folder / HELD_OUT, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
            )


def diverged(plan: Plan, state: State, sign: str) -> RunError:
    remedy = "Lower train.lr" + (" or leave fp16" if plan.recipe.precision == "fp16" else "")
    return RunError(
        f"Training diverged at step {state.step:,}: {sign}. {Checkpoints(plan.folder).last_good()} {remedy}."
    )
