"""A run from start to end: claim the folder, plan, check the machine, loop."""

import logging
from collections.abc import Iterable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from nmt.checkpoint.checkpoints import OPTIMIZER, Checkpoint, Checkpoints
from nmt.checkpoint.run_folder import claimed, sharing_failures
from nmt.config.loading import ConfigSource, load_config, to_yaml, with_defaults
from nmt.config.schema import Config
from nmt.errors import RunError
from nmt.models.factory import create_model, load_weights, with_vocab_size
from nmt.models.trainable import choose_trainable
from nmt.planning.budget import sustained_flops
from nmt.planning.defaults import Command
from nmt.planning.plan import Plan, make_plan
from nmt.runtime.devices import keep_freed_memory
from nmt.runtime.distributed import Cluster
from nmt.runtime.files import write_text
from nmt.runtime.terminal import showing_logs
from nmt.training import preflight
from nmt.training.description import describe_corpora, describe_end, describe_run
from nmt.training.learner import Learner
from nmt.training.loop import Loop
from nmt.training.monitor import monitoring
from nmt.training.signals import StopRequests
from nmt.training.trackers import tracker_classes
from nmt.training.validation import Validator

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    """A finished run. It can stand wherever its folder's path can, as in `nmt.load(result)`."""

    folder: Path
    step: int
    scores: dict[str, float]  # of the best model on the dev sets; empty without any

    def __fspath__(self) -> str:
        return str(self.folder)


def pretrain(config: ConfigSource, overrides: Iterable[str] = ()) -> Result:
    """Trains, or resumes, with the defaults for denoising. `config` is a YAML file, a mapping or a Config."""
    return train(load_config(config, overrides=overrides), "pretrain")


def finetune(config: ConfigSource, overrides: Iterable[str] = ()) -> Result:
    """Trains, or resumes, with the defaults for pairs. `config` is a YAML file, a mapping or a Config."""
    return train(load_config(config, overrides=overrides), "finetune")


@showing_logs()
def train(config: Config, command: Command) -> Result:
    config = with_defaults(config, output=f"runs/{command}")
    run, cluster = Path(str(config.output)).expanduser(), Cluster(config.device)
    with ExitStack() as stack:
        stack.callback(keep_freed_memory)  # back to the limit that suits a program which goes on
        resumed = None
        with cluster.sync_errors():
            if cluster.is_main:
                stack.enter_context(claimed(run))
                resumed = Checkpoints(run).newest_intact()
        stack.enter_context(sharing_failures(run, cluster.rank) if cluster.size > 1 else nullcontext())
        plan, learner, validator = _prepare(config, command, cluster, run, cluster.gather(resumed)[0])
        monitor = stack.enter_context(monitoring(run, plan.config, plan.state)) if cluster.is_main else None
        loop = Loop(plan, learner, validator, cluster, run, monitor)
        loop.run(stack.enter_context(StopRequests(cluster.launched)))
        for line in describe_end(plan, loop.schedule.out_of_patience(plan.state), run, cluster.device):
            log.info(line)
    return Result(run, plan.state.step, plan.state.best_scores)


def _prepare(
    config: Config, command: Command, cluster: Cluster, run: Path, resumed: Checkpoint | None
) -> tuple[Plan, Learner, Validator]:
    with cluster.sync_errors():
        tracker_classes(config.train.trackers)
        flops = sustained_flops(config.train, cluster.device)
    [flops] = cluster.sum(flops)
    with cluster.sync_errors():
        plan = make_plan(config, command, cluster.device, resumed, flops)
        validator = Validator(plan, cluster)
        micro_batch_tokens = preflight.check_memory(plan, cluster)
        if cluster.is_main:
            preflight.check_disk(plan, run)
    inputs = plan.identity, plan.info.tokenizer.hash
    if any(other != inputs for other in cluster.gather(inputs)):
        raise RunError("The processes read different files under the same names. Put the data on a shared disk.")
    with cluster.sync_errors():
        keep_freed_memory(
            preflight.expected_bytes(plan, cluster.device, micro_batch_tokens) * (cluster.device.type == "cpu")
        )
        learner = _create_learner(plan, cluster)
        micro_batch_tokens = preflight.rehearse(learner, plan, micro_batch_tokens)
        validator.rehearse(learner.model, micro_batch_tokens)
    micro_batch_tokens = min(cluster.gather(micro_batch_tokens))
    plan = replace(
        plan, config=replace(plan.config, train=replace(plan.config.train, micro_batch_tokens=micro_batch_tokens))
    )
    if plan.continues:
        changed = plan.continues.config.train.optimizer != plan.config.train.optimizer
        learner.load_optimizers(plan.continues.folder / OPTIMIZER, weights_only=changed)
    learner.join()

    corpora = (line for _, lines in describe_corpora(plan) for line in lines)
    for line in (*describe_run(plan, cluster.device, cluster.size, micro_batch_tokens), *corpora):
        log.info(line)
    if resumed:
        log.info(f"Resuming at step {plan.state.step:,}.")
    if cluster.is_main:
        Checkpoints(run).set_aside_after(plan.state.step)
        write_text(run / "config.yaml", to_yaml(plan.config))
    return plan, learner, validator


def _create_learner(plan: Plan, cluster: Cluster) -> Learner:
    torch.manual_seed(plan.config.seed)
    shape, weights = plan.info.config, None
    if plan.weights and plan.saved_config:
        weights = with_vocab_size(load_weights(plan.weights, plan.saved_config), shape.vocab_size)
    model = create_model(shape, plan.info.dropout, weights)
    choose_trainable(model, plan.config.model)
    learner = Learner(model.to(cluster.device), plan.config.train, cluster)
    if plan.state.loss_scale:
        learner.scaler.load_state_dict(plan.state.loss_scale)
    return learner
