"""Checks that the machine can hold the run, so that it fails in the first seconds or not at all."""

import logging
import shutil
from pathlib import Path

import numpy as np
import torch

from nmt.checkpoint.checkpoints import Checkpoints
from nmt.data.examples import Examples
from nmt.errors import RunError
from nmt.models.loss import TILE_LOGITS, block_rows
from nmt.models.packing import LENGTH_STEP
from nmt.planning.budget import updates_per_epoch
from nmt.planning.plan import Plan
from nmt.ragged import Ragged
from nmt.runtime.devices import free_memory
from nmt.runtime.distributed import Cluster
from nmt.training.learner import Learner

log = logging.getLogger(__name__)

LARGEST_PASS = {"cpu": 4096, "cuda": 65536}  # tokens; larger passes are no faster
USABLE_MEMORY = 0.85  # the rest is for fragmentation and for what the estimates miss
_OPTIMIZER_BYTES = 8  # per parameter: AdamW's two moments, or Muon's one and its workspace


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.2f} GB"


def fixed_bytes(plan: Plan, device: torch.device) -> int:
    """Weights, gradients and optimizer state, and the loss's block of logits and its gradient for the embeddings."""
    shape, learning = plan.info.config, (4 + _OPTIMIZER_BYTES) * plan.trained_parameters
    logits = block_rows(shape.vocab_size, shape.d_model, device) * shape.vocab_size + 2 * TILE_LOGITS[device.type]
    return 4 * shape.parameters + learning + 8 * shape.vocab_size * shape.d_model + 4 * logits


def bytes_per_token(plan: Plan, device: torch.device) -> int:
    """The activations of one source token and one target token, estimated from above."""
    shape, train, rates = plan.info.config, plan.config.train, plan.info.dropout
    scores = (plan.longest + LENGTH_STEP) * shape.heads * (3 if rates.attention_dropout else 1) * (device.type == "cpu")
    attention = 9 * shape.d_model + scores
    encoder = attention + 3 * shape.d_model + (3 if rates.activation_dropout else 2) * shape.ffn_dim
    layers = shape.encoder_layers * encoder + shape.decoder_layers * (encoder + attention)
    if train.recompute:
        layers = encoder + attention + (shape.encoder_layers + shape.decoder_layers) * shape.d_model
    return (4 if train.precision == "fp32" else 3) * train.copies * (layers + encoder + attention)


def expected_bytes(plan: Plan, device: torch.device, micro_batch_tokens: int) -> int:
    """What a long run adds to its process. On a CPU, the freed memory that it keeps for speed fragments."""
    activations = micro_batch_tokens * bytes_per_token(plan, device)
    return fixed_bytes(plan, device) + activations * (2 if device.type == "cpu" else 1)


def largest_pass(plan: Plan, device: torch.device, processes: int) -> int:
    """The micro-batch size to try first: the one given or used before, but no more than an update can fill."""
    train, before = plan.config.train, plan.continues and plan.continues.config.train.micro_batch_tokens
    updates = updates_per_epoch(train, plan.train)
    usual = sum(max(corpus.report.source_tokens, corpus.report.target_tokens) for corpus in plan.train) / updates
    useful = int(1.25 * usual / processes) + plan.info.max_length
    return max(min(train.micro_batch_tokens or before or LARGEST_PASS[device.type], useful), plan.longest)


def check_memory(plan: Plan, cluster: Cluster) -> int:
    """Refuses what cannot fit, before it is allocated. Returns the largest micro-batch size that should."""
    shape, train, device = plan.info.config, plan.config.train, cluster.device
    fixed, free = fixed_bytes(plan, device), free_memory(device)
    room = int((USABLE_MEMORY * free - fixed) / bytes_per_token(plan, device))
    if room <= 0:
        embeddings_dominate = 2 * shape.vocab_size * shape.d_model > shape.parameters
        culprit = f"the vocabulary of {shape.vocab_size:,} (tokenizer.vocab_size) or " if embeddings_dominate else ""
        raise RunError(
            f"Training {shape.parameters:,} parameters needs {gigabytes(fixed)} of memory per process, but "
            f"{device.type} has {gigabytes(free)} free. Reduce {culprit}model.d_model ({shape.d_model:,}), "
            f"model.ffn_dim ({shape.ffn_dim:,}) or the number of layers."
        )
    wanted = largest_pass(plan, device, cluster.size)
    tokens = wanted if train.micro_batch_tokens else max(min(wanted, room), plan.longest)
    if tokens > room and device.type == "cpu":  # a GPU reports a lack of memory, so there the rehearsal decides
        raise _pass_too_large(tokens)
    return tokens


def _pass_too_large(tokens: int) -> RunError:
    return RunError(
        f"A pass over {tokens:,} tokens does not fit in memory. "
        "Lower train.micro_batch_tokens or data.max_length, or set train.recompute=true."
    )


def check_disk(plan: Plan, run: Path) -> None:
    weights = 4 * plan.info.config.parameters
    checkpoints = max(plan.config.train.keep + 2 - len(Checkpoints(run).steps()), 1)  # the best, and one being written
    needed, free = (3 * checkpoints + 2) * weights, shutil.disk_usage(run).free
    if needed > free:
        raise RunError(
            f"Checkpoints need {gigabytes(needed)}, but the disk of {run} has {gigabytes(free)} free. "
            "Free some space, lower train.keep or choose another --output."
        )


def rehearse(learner: Learner, plan: Plan, tokens: int) -> int:
    """Runs the worst pass that the run can meet. Returns `tokens`, lowered until that fits unless the user set it."""
    while not _fits(learner, _worst_pass(plan, tokens)):
        if plan.config.train.micro_batch_tokens or tokens == plan.longest:
            raise _pass_too_large(tokens)
        tokens = max(tokens * 3 // 4, plan.longest)
    return tokens


def _worst_pass(plan: Plan, tokens: int) -> Examples:
    """Both sides full, and examples as long as they come."""
    limit = plan.info.max_length
    source = max(min(c.report.longest_source * (2 if c.spec.noise else 1), limit) for c in plan.train)  # masks add
    count = max(tokens // max(source, *(corpus.report.longest_target for corpus in plan.train)), 1)
    target = min(min(plan.config.train.batch_tokens or tokens, tokens) // count + 1, limit)
    return Examples(*(Ragged(np.zeros(count * n, np.int64), np.full(count, n)) for n in (source, target, target)))


def _fits(learner: Learner, examples: Examples) -> bool:
    model = learner.model
    try:
        # Stands in for the optimizer's state and the gradients of earlier passes, which do not exist yet.
        trained = sum(parameter.numel() for parameter in learner.trained)
        _ballast = torch.empty((_OPTIMIZER_BYTES + 4) * trained, dtype=torch.uint8, device=model.device)
        learner.rehearse(examples)
    except torch.OutOfMemoryError:
        model.zero_grad()
        return False
    except torch._dynamo.exc.BackendCompilerFailed as error:
        log.warning(f"Going on uncompiled: {str(error).strip().splitlines()[0]}")
        learner.compiled = False
        model.zero_grad()
        return _fits(learner, examples)
    return True
