"""The training loop. All processes run it in step; only the first has a monitor and writes."""

import logging
import math
import time
from contextlib import closing
from pathlib import Path

import torch

from nmt.checkpoint.checkpoints import OPTIMIZER, Checkpoints, damage_in
from nmt.errors import Interrupted, RunError
from nmt.models.factory import create_model, load_weights
from nmt.models.folder import generation_config, save_model
from nmt.models.trainable import merged_weights
from nmt.planning.plan import Plan
from nmt.runtime.distributed import Cluster
from nmt.runtime.randomness import fold_in
from nmt.training.card import model_card
from nmt.training.feed import Update, updates
from nmt.training.learner import Learner
from nmt.training.monitor import Monitor
from nmt.training.schedule import MAX_VALIDATION_SHARE, Schedule
from nmt.training.signals import StopRequests
from nmt.training.validation import Validator

log = logging.getLogger(__name__)

MAX_SKIPPED = 10  # non-finite updates in a row


class Loop:
    def __init__(
        self, plan: Plan, learner: Learner, validator: Validator, cluster: Cluster, run: Path, monitor: Monitor | None
    ) -> None:
        self.plan, self.learner, self.validator, self.cluster, self.monitor = plan, learner, validator, cluster, monitor
        self.config, self.state = plan.config.train, plan.state
        self.micro_batch_tokens = self.config.micro_batch_tokens or plan.info.max_length
        self.schedule = Schedule(self.config, sum(map(len, plan.train)))
        self.checkpoints = Checkpoints(run)
        self.saved_step, self.saved_seconds = self.state.step, self.state.seconds
        self.started = time.monotonic() - self.state.seconds
        self.state.validated_progress = min(self.state.validated_progress, self.schedule.progress(self.state))

    def run(self, requests: StopRequests) -> None:
        self.rescore_best()
        with closing(updates(self.plan, self.schedule, self.learner, self.cluster, self.micro_batch_tokens)) as feed:
            while True:
                if self.validator.sets and self.schedule.validation_due(self.state):
                    self.save()  # first, so that neither a slow validation nor a failed one can cost an update
                    self.validate()
                if self.schedule.finished(self.state):
                    return self.save()
                if self.save_due():
                    self.save()
                if stop := self.learn(next(feed), requests):
                    self.save()
                    raise Interrupted(stop, self.state.step)

    def learn(self, update: Update, requests: StopRequests) -> int:
        """Returns the signal by which any process was asked to stop, or 0."""
        state, cluster = self.state, self.cluster
        tokens, rate, position = update.tokens, self.schedule.rate(state), sum(state.cursor.taken)
        torch.manual_seed(int(fold_in(fold_in(self.plan.config.seed, -position), cluster.rank + 1)[0]))  # for dropout
        loss, norm = self.learner.update(update.micro_batches, tokens, rate)

        stop = requests.signal
        loss, state.seconds, stop_signals, stopping = cluster.sum(loss, self.clock(), stop, bool(stop))
        state.cursor, state.examples = update.cursor, state.examples + update.examples
        if math.isfinite(norm):
            self.count(loss, tokens, rate, norm)
        else:
            self.skip()
        return round(stop_signals / stopping) if stopping else 0

    def clock(self) -> float:
        """Zero on all processes but the first, so that the sum is one time for all."""
        return time.monotonic() - self.started if self.cluster.is_main else 0

    def count(self, loss: float, tokens: int, rate: float, norm: float) -> None:
        state = self.state
        state.step, state.tokens, state.skipped = state.step + 1, state.tokens + tokens, 0
        state.unlogged_loss, state.unlogged_tokens = state.unlogged_loss + loss, state.unlogged_tokens + tokens
        progress = self.schedule.progress(state)
        if self.monitor:
            self.monitor.advance(progress)
        if state.step % self.config.log_every == 0 or progress == 1:
            if self.monitor:
                self.monitor.record_training(state, state.unlogged_loss / state.unlogged_tokens, rate, norm, progress)
            state.unlogged_loss, state.unlogged_tokens = 0.0, 0

    def skip(self) -> None:
        state, scaler = self.state, self.learner.scaler
        if scaler.is_enabled() and not state.tokens and scaler.get_scale() >= 1:
            return  # fp16 starts with too large a loss scale on purpose, and halves it until an update fits
        state.skipped += 1
        log.warning(f"Skipped an update after step {state.step:,}: its gradient was not finite.")
        if state.skipped >= MAX_SKIPPED or (self.schedule.finished(state) and not state.tokens):
            raise self.diverged(f"{state.skipped} updates in a row had non-finite gradients")

    def diverged(self, sign: str) -> RunError:
        remedy = "Lower train.lr" + (" or leave fp16" if self.config.precision == "fp16" else "")
        return RunError(
            f"Training diverged at step {self.state.step:,}: {sign}. {self.checkpoints.last_good()} {remedy}."
        )

    def validate(self) -> None:
        validation = self.validator(self.learner.model, self.micro_batch_tokens)
        taken = self.cluster.sum(self.clock())[0] - self.state.seconds
        self.state.next_validation_seconds = self.state.seconds + taken / MAX_VALIDATION_SHARE
        is_best = self.state.record_validation(validation.figure, validation.scores, self.schedule.progress(self.state))
        if self.monitor:
            self.monitor.record_validation(self.state, validation, is_best)
        self.save()

    def rescore_best(self) -> None:
        """After a change of dev sets or measure, the best model so far competes under the new ones."""
        state, shape = self.state, self.plan.info.config
        if (
            state.best_step
            and not state.best_figure
            and not damage_in(folder := self.checkpoints.path(state.best_step))
        ):
            model = create_model(shape, weights=load_weights(folder, shape)).to(self.cluster.device)
            validation = self.validator(model, self.micro_batch_tokens)
            state.best_figure, state.best_scores = validation.figure, validation.scores

    def save_due(self) -> bool:
        state = self.state
        by_steps = any(every and state.step % every == 0 for every in (self.config.save_every, self.config.keep_every))
        by_time = state.seconds - self.saved_seconds >= 60 * self.config.save_minutes
        return state.step > self.saved_step and (by_steps or by_time)

    def save(self) -> None:
        state, every = self.state, self.config.keep_every
        if every and state.step % every == 0 and state.step not in state.kept:
            state.kept = [*state.kept, state.step]
        with self.cluster.sync_errors():
            if self.monitor:
                state.metrics_bytes, state.loss_scale = self.monitor.sync(), self.learner.scaler.state_dict()
                self.checkpoints.save(self.plan.config, self.plan.identity, state, self.write_tensors)
                self.checkpoints.publish(
                    state.best_step or state.step, model_card(self.plan), generation_config(self.plan.info)
                )
                self.checkpoints.prune(self.config.keep, [state.best_step, *state.kept])
        self.saved_step, self.saved_seconds = state.step, state.seconds

    def write_tensors(self, folder: Path) -> None:
        if not torch.nn.utils.get_total_norm(self.learner.model.parameters()).isfinite():
            raise self.diverged("its weights are not finite")
        save_model(folder, merged_weights(self.learner.model), self.plan.info)
        self.learner.save_optimizers(folder / OPTIMIZER)
