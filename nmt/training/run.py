"""A run from start to end: claim the folder, plan, check the machine, train."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from nmt.checkpoint.checkpoints import Checkpoints, optimizer_files
from nmt.checkpoint.publishing import Publisher
from nmt.checkpoint.run_folder import RunLog, claimed, sharing_failures
from nmt.checkpoint.state import State
from nmt.config.request import HOUSEKEEPING, Request, with_settings
from nmt.data.transforms.custom import TextTransform
from nmt.errors import ConfigError, RunError
from nmt.models.factory import create_model, materialize, meta_model
from nmt.models.trainable import choose_trainable, store_frozen_layers_in
from nmt.models.transformer import Transformer
from nmt.paths import user_path
from nmt.planning import resuming
from nmt.planning.budget import sustained_flops
from nmt.planning.description import describe_corpora, describe_run
from nmt.planning.memory import MemoryEstimate, check_disk, needs_sharding
from nmt.planning.plan import Plan, make_plan
from nmt.planning.recipe import Command
from nmt.runtime.devices import DTYPES
from nmt.runtime.distributed import Cluster
from nmt.runtime.seeding import restoring_torch_rng, seed_torch
from nmt.runtime.terminal import progress_bar
from nmt.runtime.tuning import many_open_files, reserved_heap, returning_freed_memory
from nmt.training.callbacks.base import Callback, CallbackList, check_callbacks
from nmt.training.callbacks.display import Display, summary
from nmt.training.callbacks.model_card import ModelCard
from nmt.training.callbacks.trackers import tracker_classes, tracking
from nmt.training.dry_run import find_micro_batch_size
from nmt.training.engine import Engine
from nmt.training.saving import Saver
from nmt.training.schedule import Schedule
from nmt.training.signals import StopRequests
from nmt.training.trainer import Trainer
from nmt.training.validation import Metric, Validator

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Extensions:
    """The user's own code."""

    callbacks: Sequence[Callback] = ()
    transforms: Sequence[TextTransform] = ()
    metrics: Mapping[str, Metric] = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    """A finished run. It can stand wherever its folder's path can, as in `nmt.load(result)`."""

    folder: Path
    step: int
    scores: dict[str, float]  # of the best model on the dev sets; empty without any

    def __fspath__(self) -> str:
        return str(self.folder)


def train(request: Request, command: Command, extensions: Extensions) -> Result:
    check_callbacks(extensions.callbacks)
    request = replace(request, config=replace(request.config, output=request.config.output or f"runs/{command}"))
    folder = user_path(str(request.config.output))
    with ExitStack() as stack:
        cluster = stack.enter_context(closing(Cluster(request.config.device)))
        stack.enter_context(restoring_torch_rng(cluster.device))
        stack.enter_context(many_open_files())
        run_log = stack.enter_context(RunLog(folder))
        with cluster.sync_errors():
            if cluster.is_main:
                stack.enter_context(claimed(folder))
        if cluster.size > 1:
            stack.enter_context(sharing_failures(folder, cluster.rank))

        plan = _shared_plan(request, command, extensions, cluster, folder)
        state, settings = plan.initial_state(), plan.config.train
        schedule = Schedule(plan.recipe, plan.corpora.examples, settings.validate_every or 0, settings.patience or 0)
        if plan.start.resumed and schedule.finished(state) and _is_complete(plan, state, schedule, cluster):
            log.info(f"{folder} holds a finished run, and nothing was changed. Raising its limits would continue it.")
            for line in summary(plan, state):
                log.info(line)
            return Result(folder, state.step, state.best_scores)

        engine, validator, micro_batch_tokens = _prepare(plan, state, extensions, cluster, stack)
        settled = with_settings(plan.config, {"train.micro_batch_tokens": micro_batch_tokens})
        plan = replace(plan, record=replace(plan.record, config=settled))
        with cluster.sync_errors():
            if cluster.is_main:
                _announce(plan, state, cluster, micro_batch_tokens, engine.parallel.is_sharded)
        saver, callbacks = None, CallbackList()
        if cluster.is_main:
            run_log.open()
            saver = stack.enter_context(closing(Saver(plan, engine, state)))
            trackers = stack.enter_context(tracking(folder, plan.config, state.step))
            display = Display(plan, stack.enter_context(progress_bar()))
            callbacks = CallbackList([display, trackers, ModelCard(plan.info)], extensions.callbacks)
        signals = stack.enter_context(StopRequests(cluster.distributed))
        Trainer(plan, state, schedule, engine, validator, cluster, micro_batch_tokens, saver, callbacks, signals).fit()
    return Result(folder, state.step, state.best_scores)


def _shared_plan(request: Request, command: Command, extensions: Extensions, cluster: Cluster, folder: Path) -> Plan:
    """Every process makes the plan, since each needs the corpora."""
    with cluster.sync_errors():
        resumed = Checkpoints(folder).newest_intact() if cluster.is_main else None
        own_flops = sustained_flops(request.config.train, cluster.device)
    resumed, [flops] = cluster.broadcast(resumed), cluster.sum(own_flops)
    with cluster.sync_errors():
        plan = make_plan(request, command, cluster.device, resumed, flops, extensions.transforms)
    inputs = plan.record.identity, plan.info.tokenizer.hash
    if any(other != inputs for other in cluster.gather(inputs)):
        raise RunError("The processes read different files under the same names. Put the data on a shared disk.")
    return replace(plan, recipe=cluster.broadcast(plan.recipe))  # a measured loss may round otherwise on another CPU


def _is_complete(plan: Plan, state: State, schedule: Schedule, cluster: Cluster) -> bool:
    """Of a resumed run with no update to make: whether it also got through its last validation and save."""
    resumed = plan.start.resumed
    assert resumed
    limit = "train.patience" if schedule.out_of_patience(state) else "the budget"
    for change in plan.changes:
        if change.setting not in (*HOUSEKEEPING, *plan.record.automatic):
            raise RunError(
                f"{plan.folder} holds a run that has made its {state.step:,} updates with {change.setting} "
                f"{change.before}, not {change.after}, and no update is left for the change to act on. Choose a new "
                f"--output for a new run, or raise {limit} to continue this one."
            )
    is_validated = not (plan.corpora.dev and (schedule.validation_due(state) or state.calibration is None))
    return cluster.broadcast(is_validated and Publisher(plan.folder).holds_step(state.published_step, resumed))


def _prepare(
    plan: Plan, state: State, extensions: Extensions, cluster: Cluster, stack: ExitStack
) -> tuple[Engine, Validator, int]:
    """Checks all that could fail later, from the cheapest check to the dearest. Also returns the micro-batch size."""
    sharded = any(cluster.gather(needs_sharding(plan, cluster.device, cluster.size)))
    with cluster.sync_errors():
        if sharded and plan.config.train.compile:
            raise ConfigError("A sharded model cannot be compiled. Leave out train.compile.")
        tracker_classes(plan.config.train.trackers)
        validator = Validator(plan, cluster, extensions.metrics, sharded=sharded)
        plan.check_transforms()
        memory = MemoryEstimate(plan, cluster.device, cluster.size if sharded else 1)
        tokens = memory.fitting_micro_batch(cluster.size)
        if cluster.is_main:
            check_disk(plan, plan.folder)
    with cluster.sync_errors():
        if cluster.device.type == "cpu":
            stack.enter_context(returning_freed_memory() if sharded else reserved_heap(memory.total(tokens)))
        model, teacher = _create_model(plan, cluster, sharded), _create_teacher(plan)
    engine = Engine(model, plan.recipe, plan.config.train, cluster, sharded=sharded, teacher=teacher)
    if state.loss_scale:
        engine.scaler.load_state_dict(state.loss_scale)
    with cluster.sync_errors():  # a sharded model communicates here, but only before anything can be refused
        tokens = find_micro_batch_size(engine, plan, tokens)
        validator.dry_run(engine.model, tokens)
    if earlier := plan.start.resumed or plan.start.carried:
        is_new = earlier.config.train.optimizer != plan.recipe.optimizer
        engine.load_optimizer(optimizer_files(earlier.folder), adapters_only=is_new)
    engine.connect()
    return engine, validator, min(cluster.gather(tokens))


def _create_model(plan: Plan, cluster: Cluster, sharded: bool) -> Transformer:
    """A model that is to be sharded takes no memory yet."""
    seed_torch(plan.config.seed, cluster.device)
    info, start = plan.info, plan.start.model
    if start:
        model = create_model(info.config, info.dropout, start.state_dict(info.config, info.tokenizer))
    else:
        model = (meta_model if sharded else create_model)(info.config, info.dropout)
    used_ids = torch.from_numpy(plan.corpora.used_ids) if plan.config.model.lora_rank else None
    choose_trainable(model, plan.config.model, used_ids)
    if start and not sharded:
        materialize(model, cluster.device, torch.float32)
        store_frozen_layers_in(model, DTYPES[plan.recipe.precision])
    return model


def _create_teacher(plan: Plan) -> Transformer | None:
    if not (plan.teacher and plan.start.teacher):
        return None
    return create_model(plan.teacher, state_dict=plan.start.teacher.state_dict(plan.teacher, plan.info.tokenizer))


def _announce(plan: Plan, state: State, cluster: Cluster, micro_batch_tokens: int, sharded: bool) -> None:
    lines = list(describe_run(plan, cluster.device, cluster.size, micro_batch_tokens, sharded))
    lines += [line for _, described in describe_corpora(plan) for line in described]
    if not plan.corpora.dev:
        lines.append("Dev      none, so the last model is kept, unscored. Give one, or set data.dev_size.")
    if plan.start.resumed:
        lines += [f"Resuming at step {state.step:,}.", *(f"{change}." for change in plan.changes)]
    if any(change.setting in resuming.BUDGETS for change in plan.changes):
        lines.append(
            "The model and the recipe stay as chosen for the first budget. A new --output would choose afresh."
        )
    if plan.measure_changed and state.kept:
        lines.append(
            f"The dev sets or their measure changed. The best checkpoint, of step {state.kept[-1]:,}, is kept."
        )
    for line in lines:
        log.info(line)
