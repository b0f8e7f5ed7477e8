"""The training loop: load a batch, step, validate, save. All processes run it in lockstep."""

import logging
import math
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any

import torch

from nmt.checkpoint.checkpoints import Checkpoints, damage_in
from nmt.checkpoint.state import State
from nmt.data.loader import LoadedBatch, load_batches
from nmt.errors import Interrupted, RunError, UserCodeError
from nmt.models.batch import Batch
from nmt.models.factory import create_model, mapped_weights
from nmt.models.transformer import Transformer
from nmt.planning.plan import Plan
from nmt.runtime.distributed import Cluster
from nmt.runtime.randomness import fold_in
from nmt.runtime.seeding import seed_torch
from nmt.training.callbacks.base import CallbackList, Run
from nmt.training.engine import Engine
from nmt.training.saving import Saver, diverged, save_shards
from nmt.training.schedule import MAX_VALIDATION_SHARE, Schedule
from nmt.training.signals import StopRequests
from nmt.training.validation import Validator

log = logging.getLogger(__name__)

MAX_SKIPPED = 10  # non-finite updates in a row
# The starting model may have been trained on pairs that are now held out, so there it must win by a clear margin.
HELD_OUT_HANDICAP = 0.1
CALIBRATION_TRIAL_SHARE = 0.015  # of a budget in minutes, for each of about seven


class Trainer:
    def __init__(
        self,
        plan: Plan,
        state: State,
        schedule: Schedule,
        engine: Engine,
        validator: Validator,
        cluster: Cluster,
        micro_batch_tokens: int,
        saver: Saver | None,
        callbacks: CallbackList,
        signals: StopRequests,
    ) -> None:
        """On all processes but the first, there is no saver and there are no callbacks."""
        self.plan, self.state, self.schedule, self.engine, self.validator = plan, state, schedule, engine, validator
        self.cluster, self.micro_batch_tokens, self.saver, self.callbacks = (
            cluster,
            micro_batch_tokens,
            saver,
            callbacks,
        )
        self.signals = signals
        self.run = Run(plan.folder, plan.config, engine.model, state, schedule.progress(state))
        self._resumed_step = state.step if plan.start.resumed else None
        self._saved_step, self._saved_seconds = state.step, state.seconds
        self._last_update: dict[str, float] = {}  # its lr and grad_norm
        self._clock_zero = 0.0
        self._failure: UserCodeError | None = None  # of this process, until the others can be told
        state.validated_progress = min(state.validated_progress, self.run.progress)

    def fit(self) -> None:
        try:
            self._fit()
        except torch.OutOfMemoryError:  # outside the passes of an update, which the engine tries again
            if self.cluster.size > 1:
                raise  # the others must be told
            raise RunError(
                f"The device ran out of memory after step {self.state.step:,}. Free it of other programs, and the "
                f"same command resumes. {Checkpoints(self.plan.folder).last_good()}"
            ) from None

    def _fit(self) -> None:
        self.notify("on_start")
        self.raise_failure()
        self.validate_earlier_weights()
        self._clock_zero = time.monotonic() - self.state.seconds
        try:
            with closing(self.load_batches()) as batches:
                self.validate_and_save()  # a resumed run may have been interrupted with a validation due
                while not self.schedule.finished(self.state):
                    if loaded := self.next_batch(batches):
                        self.train_step(*loaded)
                    self.validate_and_save()
        except (UserCodeError, Interrupted):
            if self.state.step > self._saved_step:
                self.save()
            raise
        self.log_training()
        self.calibrate_search()
        self.save()
        self.notify("on_end")
        self.raise_failure()
        self.raise_if_signalled()

    def load_batches(self) -> Generator[LoadedBatch[Batch], None, None]:
        plan = self.plan
        return load_batches(
            plan.sampler(self.state.cursor),
            plan.example_builder(plan.corpora.train, plan.config.seed),
            self.engine.collate,
            self.cluster,
            batch_tokens=plan.recipe.batch.tokens,
            batch_examples=plan.recipe.batch.examples,
            micro_batch_tokens=self.micro_batch_tokens,
            examples_left=self.schedule.examples_left(self.state),
        )

    def next_batch(self, batches: Iterator[LoadedBatch[Batch]]) -> tuple[LoadedBatch[Batch], int] | None:
        """This process's part, and the target tokens on all processes. None if a callback has stopped the run."""
        batch = None
        with self.deferring_failure():
            batch = next(batches)
        stops = bool(self._failure or self.run.stop_requested)
        global_tokens, any_stops = self.cluster.sum(batch.local_tokens if batch else 0, stops)
        if any_stops or batch is None:
            self.raise_failure()
            self.state.stopped = True
            return None
        return batch, int(global_tokens)

    def train_step(self, batch: LoadedBatch[Batch], global_tokens: int) -> None:
        """Makes one update."""
        state, lr = self.state, self.schedule.lr(self.state)
        self.seed_dropout()
        local_loss, grad_norm = self.engine.update(batch.micro_batches, global_tokens, lr)

        loss, state.seconds, signalled = self.cluster.sum(local_loss, self.clock(), self.signals.signal)
        state.cursor, state.examples = batch.cursor, state.examples + batch.global_examples
        if math.isfinite(grad_norm):
            state.step, state.tokens, state.skipped = state.step + 1, state.tokens + global_tokens, 0
            state.unlogged_loss += loss
            state.unlogged_tokens += global_tokens
            self._last_update = {"lr": lr, "grad_norm": grad_norm}
            self.run.progress = self.schedule.progress(state)
            self.notify("on_update")
            if state.step % self.plan.config.train.log_every == 0 or self.run.progress == 1:
                self.log_training()
        else:
            self.count_skipped_update()
        if signalled:
            self.raise_if_signalled()

    def raise_if_signalled(self) -> None:
        if signal := max(self.cluster.gather(self.signals.signal)):
            raise Interrupted(signal, self.state.step)

    def seed_dropout(self) -> None:
        """From the position in the data and the rank, so that a checkpoint needs no random state."""
        position = sum(self.state.cursor.taken)
        [seed] = fold_in(fold_in(self.plan.config.seed, -position), self.cluster.rank + 1).tolist()
        seed_torch(seed, self.cluster.device)

    def clock(self) -> float:
        """Zero on all processes but the first, so that the sum is one time for all."""
        return time.monotonic() - self._clock_zero if self.cluster.is_main else 0

    def count_skipped_update(self) -> None:
        state, scaler = self.state, self.engine.scaler
        if scaler.is_enabled() and not state.tokens and scaler.get_scale() >= 1:
            return  # fp16 starts with too large a loss scale on purpose, and halves it until an update fits
        state.skipped += 1
        log.warning(f"Skipped an update after step {state.step:,}: its gradient was not finite.")
        if state.skipped >= MAX_SKIPPED or (self.schedule.finished(state) and not state.tokens):
            raise diverged(self.plan, state, f"{state.skipped} updates in a row had non-finite gradients")

    def log_training(self) -> None:
        state = self.state
        if state.unlogged_tokens and self._last_update:
            loss, seconds = state.unlogged_loss / state.unlogged_tokens, round(state.seconds, 3)
            state.unlogged_loss, state.unlogged_tokens = 0.0, 0
            self.log_row({"loss": loss, **self._last_update, "tokens": state.tokens, "seconds": seconds})

    def log_row(self, values: dict[str, float]) -> None:
        row = {"step": self.state.step, **values}
        if self.saver:
            self.saver.metrics.write(row)
        self.notify("on_log", row)

    def validate_and_save(self) -> None:
        """Does whichever is due."""
        state, train = self.state, self.plan.config.train
        if self.validator.sets and self.schedule.validation_due(state):
            if state.step > self._saved_step:
                self.save()  # first, so that neither a slow validation nor a failed one can cost an update
            self.validate()
            [now] = self.cluster.sum(self.clock())
            state.validation_seconds = now - state.seconds
            state.next_validation_seconds = state.seconds + state.validation_seconds / MAX_VALIDATION_SHARE
            state.seconds = now
            self.save()
        by_steps = any(every and state.step % every == 0 for every in (train.save_every, train.keep_every))
        by_time = state.seconds - self._saved_seconds >= 60 * train.save_minutes
        if state.step > self._saved_step and (by_steps or by_time):
            self.save()

    def validate(self) -> None:
        validation = self.validator(self.engine.model, self.micro_batch_tokens)
        self.state.record_validation(validation.metric, validation.scores, self.schedule.progress(self.state))
        self.log_row(validation.scores)
        self.notify("on_validation", validation)

    def validate_earlier_weights(self) -> None:
        """The starting weights compete for best. So does the best so far, after a change of dev sets or measure."""
        state, start = self.state, self.plan.start
        if start.resumed:
            if not state.best_metric and (model := self.saved_best_model()):
                validation = self.validator(model, self.micro_batch_tokens)
                state.best_metric, state.best_scores = validation.metric, validation.scores
        elif start.model and self.validator.sets:
            if self.validator.attempts_the_task(self.engine.model):
                self.validate()
                state.start_scores = state.best_scores
                if not start.dev:
                    state.best_metric = [value - HELD_OUT_HANDICAP * abs(value) for value in state.best_metric]
                self.save()
            else:
                log.info("The starting weights are not scored: their outputs run on to several times the references.")

    def saved_best_model(self) -> Transformer | None:
        step, sizes = self.state.best_step, self.plan.info.config
        if step is None:
            return None
        folder = Checkpoints(self.plan.folder).path(step)
        if self.cluster.broadcast(self.cluster.is_main and damage_in(folder)):
            return None
        model = create_model(sizes, state_dict=mapped_weights(folder, sizes))
        # Of a sharded one, the validator takes only this process's share.
        return model if self.engine.parallel.is_sharded else model.to(self.cluster.device)

    def calibrate_search(self) -> None:
        """For the best weights. What a sample of the dev sets suggests must hold on the whole."""
        state, minutes = self.state, self.plan.recipe.budget.minutes
        if state.calibration is None and self.validator.can_calibrate:
            if state.step > self._saved_step:
                self.save()
            share = CALIBRATION_TRIAL_SHARE * 60 * minutes / max(state.validation_seconds, 1e-3) if minutes else 1
            if model := (self.engine.model if state.best_step == state.step else self.saved_best_model()):
                for options in self.validator.calibrations(model, share, self.raise_if_signalled):
                    scores = self.validator(model, self.micro_batch_tokens, options).scores
                    if all(scores[name] >= state.best_scores[name] for name in ("dev_bleu", "dev_chrf")):
                        state.record_calibration(options, scores)
                        break
        state.calibration = state.calibration or {}

    def save(self) -> None:
        state = self.state
        if state.step == self._resumed_step and self.plan.measure_changed:
            return  # that checkpoint keeps its settings, and scores under the new measure would not fit them
        shards = save_shards(self.engine, self.plan, state)
        with self.cluster.sync_errors():
            if self.saver:
                new_checkpoint = self.saver.save(shards)
                self.saver.publish(lambda folder, provenance: self.notify("on_publish", folder, provenance))
                if new_checkpoint:
                    self.notify("on_save", new_checkpoint)
        self._saved_step, self._saved_seconds = state.step, state.seconds

    def notify(self, hook: str, *arguments: Any) -> None:
        with self.deferring_failure():
            self.callbacks.call(hook, self.run, *arguments)
        if not self.engine.model.training:  # a callback has used it for inference
            self.engine.model.train()

    @contextmanager
    def deferring_failure(self) -> Iterator[None]:
        """An error in the user's code waits for the next exchange between the processes, which then all save."""
        try:
            yield
        except UserCodeError as error:
            self._failure = self._failure or error

    def raise_failure(self) -> None:
        with self.cluster.sync_errors():
            if self._failure:
                raise self._failure
