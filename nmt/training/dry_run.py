"""Runs the worst micro-batch that a run can meet before the first update."""

import logging

import numpy as np
import torch

from nmt.data.examples import Examples
from nmt.data.loader import shard
from nmt.data.sampler import Cursor
from nmt.models.packing import padded_tokens
from nmt.planning.memory import OPTIMIZER_BYTES, micro_batch_too_large
from nmt.planning.plan import Plan
from nmt.ragged import Ragged
from nmt.runtime.distributed import Cluster
from nmt.training.engine import Engine
from nmt.training.kernel_check import choose_kernels

log = logging.getLogger(__name__)

_SAMPLED_UPDATES, _SAMPLED_TOKENS = 64, 2**19  # whichever is reached first
_PADDING_MARGIN = 1.25  # for updates that are worse than any that was sampled


def find_micro_batch_size(engine: Engine, plan: Plan, tokens: int) -> int:
    """Returns `tokens`, lowered until the worst micro-batch fits, unless the user set it."""
    if engine.parallel.is_sharded:  # no process can try again alone, so the estimate must hold
        engine.dry_run(_worst_micro_batch(plan, tokens))
        return tokens
    updates = _sample_updates(plan, engine.cluster) if engine.device.type == "cuda" else []
    if updates and plan.config.train.kernels != "plain":
        log.info(f"Kernels  {choose_kernels(engine, updates[0], tokens, timed=plan.config.train.kernels == 'auto')}")
    wanted = tokens
    while not _fits(engine, plan, _worst_micro_batch(plan, tokens), _micro_batches(updates, tokens)):
        if plan.config.train.micro_batch_tokens:
            raise micro_batch_too_large(tokens)
        if tokens > plan.corpora.longest:
            tokens = max(tokens * 3 // 4, plan.corpora.longest)
        elif engine.start_recomputing():
            tokens = wanted
        else:
            raise micro_batch_too_large(tokens)
    return tokens


def _worst_micro_batch(plan: Plan, tokens: int) -> Examples:
    """Both sides full, and examples as long as they come."""
    limit, corpora = plan.info.max_length, plan.corpora.train
    # Inserted masks and users' transforms lengthen an example.
    source = max(min(c.report.longest_source * (2 if c.spec.noise or plan.transforms else 1), limit) for c in corpora)
    count = max(tokens // max(source, *(corpus.report.longest_target for corpus in corpora)), 1)
    target = min(min(plan.recipe.batch.tokens or tokens, tokens) // count + 1, limit)
    return Examples(*(Ragged(np.zeros(count * n, np.int64), np.full(count, n)) for n in (source, target, target)))


def _sample_updates(plan: Plan, cluster: Cluster) -> list[Examples]:
    """The largest share that a process gets of each of some real updates."""
    sampler, batch = plan.sampler(Cursor.start(plan.shares)), plan.recipe.batch
    build, updates, tokens = plan.example_builder(plan.corpora.train, plan.config.seed), list[Examples](), 0
    while len(updates) < _SAMPLED_UPDATES and tokens < _SAMPLED_TOKENS:
        updates.append(build(shard(sampler.draw(batch.tokens, batch.examples), 0, cluster.size)))
        tokens += len(updates[-1].source.ids)
    return updates


def _micro_batches(updates: list[Examples], tokens: int) -> list[Examples]:
    return [part for update in updates for part in update.micro_batches(tokens)]


def _padded_bytes(engine: Engine, plan: Plan, examples: Examples) -> int:
    """What attention keeps in length buckets: each query with its output, and each key with its value."""
    model, copies = plan.info.config, plan.recipe.forward_passes
    source, target = (np.tile(side.lengths, copies) for side in (examples.source, examples.target))
    encoder = padded_tokens(source, source, engine.device)
    decoder = padded_tokens(target, target, engine.device) + padded_tokens(target, source, engine.device)
    kept = 0 if engine.model.encoder.recompute else model.encoder_layers * encoder + model.decoder_layers * decoder
    at_work = 2 * max(encoder, decoder)  # one layer's, with their gradients
    return 2 * (kept + at_work) * model.attention_dim * engine.dtype.itemsize


def _reserved_bytes(engine: Engine, plan: Plan, worst: Examples, real: list[Examples]) -> int:
    """What real updates hold, and a dry run does not."""
    accumulated_gradients, ddp_buckets = 4, 4 * engine.cluster.distributed
    trained = sum(parameter.numel() for parameter in engine.optimizer.parameters)
    padding = 0.0
    if real and not engine.kernels.varlen_attention:  # equal lengths need none, but real ones up to three times as much
        most = _PADDING_MARGIN * max(_padded_bytes(engine, plan, part) for part in real)
        padding = max(most - _padded_bytes(engine, plan, worst), 0)
    return (OPTIMIZER_BYTES + accumulated_gradients + ddp_buckets) * trained + int(padding)


def _fits(engine: Engine, plan: Plan, worst: Examples, real: list[Examples]) -> bool:
    try:
        _reserved = torch.empty(_reserved_bytes(engine, plan, worst, real), dtype=torch.uint8, device=engine.device)
        engine.dry_run(worst)
    except torch.OutOfMemoryError:
        engine.model.zero_grad()
        return False
    except torch._dynamo.exc.ShortenTraceback as error:  # the compiler failed, or Triton is missing or lacks this GPU
        cause = getattr(error, "inner_exception", error)
        log.warning(f"Going on uncompiled: {type(cause).__name__}: {str(cause).strip().splitlines()[0]}")
        engine.compiled = False
        engine.model.zero_grad()
    else:
        return True
    del _reserved
    return _fits(engine, plan, worst, real)
