"""Runs the worst micro-batch that a run can meet before the first update."""

import logging
from dataclasses import replace

import numpy as np
import torch

from nmt.data.examples import Examples
from nmt.data.loader import shard
from nmt.data.sampler import Cursor
from nmt.models.factory import create_model
from nmt.models.packing import padded_tokens
from nmt.models.shards import own_rows
from nmt.planning.memory import OPTIMIZER_BYTES, USABLE_MEMORY, MemoryEstimate, micro_batch_too_large
from nmt.planning.plan import Plan
from nmt.ragged import Ragged
from nmt.runtime.devices import free_memory
from nmt.runtime.distributed import Cluster
from nmt.training.engine import Engine
from nmt.training.kernel_check import applicable_kernels, choose_kernels

log = logging.getLogger(__name__)

_SAMPLED_UPDATES, _SAMPLED_TOKENS = 64, 2**19  # whichever is reached first
_PADDING_MARGIN = 1.25  # for updates that are worse than any that was sampled


def find_micro_batch_size(engine: Engine, plan: Plan, tokens: int) -> int:
    """Returns `tokens`, lowered until the worst micro-batch fits, unless the user set it."""
    updates = _sample_updates(plan, engine.cluster) if engine.device.type == "cuda" else []
    if updates and plan.config.train.kernels != "plain":
        _check_kernels(engine, plan, updates[0], tokens)
    if engine.parallel.is_sharded:
        return _sharded_micro_batch_size(engine, plan, updates, tokens)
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


def _check_kernels(engine: Engine, plan: Plan, examples: Examples, tokens: int) -> None:
    """A sharded pass that failed could not be left, so there each process tries them on two layers of its own."""
    trial, train = engine, plan.config.train
    if engine.parallel.is_sharded:
        model = create_model(replace(plan.info.config, encoder_layers=1, decoder_layers=1))
        trial = Engine(model, plan.recipe, train, Cluster(plan.config.device, join=False))
    choice = choose_kernels(trial, applicable_kernels(engine), examples, tokens, timed=train.kernels == "auto")
    engine.kernels = trial.kernels
    log.info(f"Kernels  {choice}")


def _sharded_micro_batch_size(engine: Engine, plan: Plan, updates: list[Examples], tokens: int) -> int:
    """No process can try again alone, so the estimate decides, with the padding of real batches, and is tried once."""
    reserved = 0  # a CPU would not report a lack of memory
    if engine.device.type == "cuda":
        estimate = MemoryEstimate(plan, engine.device, engine.cluster.size)
        room = USABLE_MEMORY * (free_memory(engine.device) + torch.cuda.memory_allocated() - estimate.fixed)
        while True:
            padding = _padding_bytes(engine, plan, _worst_micro_batch(plan, tokens), _micro_batches(updates, tokens))
            fits = plan.config.train.micro_batch_tokens or tokens * estimate.per_token + padding <= room
            if fits or tokens == plan.corpora.longest:
                break
            tokens = max(tokens * 3 // 4, plan.corpora.longest)
        if not all(engine.cluster.gather(fits)):
            engine.start_recomputing()
        reserved = _state_bytes(engine) + padding
    _reserved = torch.empty(reserved, dtype=torch.uint8, device=engine.device)
    engine.dry_run(_worst_micro_batch(plan, tokens))
    return tokens


def _worst_micro_batch(plan: Plan, tokens: int) -> Examples:
    """Both sides full, and examples as long as they come."""
    limit, corpora = plan.info.max_length, plan.corpora.train
    # Inserted masks and transforms lengthen an example.
    grows = [2 if corpus.spec.noise or plan.transforms or plan.augmented else 1 for corpus in corpora]
    source = max(min(corpus.report.longest_source * times, limit) for corpus, times in zip(corpora, grows, strict=True))
    count = max(tokens // max(source, *(corpus.report.longest_target for corpus in corpora)), 1)
    target_tokens = min(plan.recipe.batch.tokens or tokens, tokens)
    target = min(target_tokens // count + 1, limit)
    sources, targets = np.full(count, source), np.full(count, target)
    rests = tokens - count * source, target_tokens - count * target
    if max(rests) > 0:  # one more example, with what room is left
        sources = np.append(sources, np.clip(rests[0], 1, source))
        targets = np.append(targets, np.clip(rests[1], 1, target))
    return Examples(*(Ragged(np.zeros(lengths.sum(), np.int64), lengths) for lengths in (sources, targets, targets)))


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


def _state_bytes(engine: Engine) -> int:
    """What real updates hold for the trained parameters, and a dry run does not."""
    accumulated_gradients, ddp_buckets = 4, 4 * (engine.cluster.distributed and not engine.parallel.is_sharded)
    trained = sum(own_rows(parameter).numel() for parameter in engine.optimizer.parameters)
    return (OPTIMIZER_BYTES + accumulated_gradients + ddp_buckets) * trained


def _padding_bytes(engine: Engine, plan: Plan, worst: Examples, real: list[Examples]) -> int:
    """Equal lengths need none, but real ones up to three times as much as their tokens."""
    if not real or engine.kernels.varlen_attention:
        return 0
    most = _PADDING_MARGIN * max(_padded_bytes(engine, plan, part) for part in real)
    return int(max(most - _padded_bytes(engine, plan, worst), 0))


def _fits(engine: Engine, plan: Plan, worst: Examples, real: list[Examples]) -> bool:
    reserved = _state_bytes(engine) + _padding_bytes(engine, plan, worst, real)
    try:
        _reserved = torch.empty(reserved, dtype=torch.uint8, device=engine.device)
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
