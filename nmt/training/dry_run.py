"""Runs the worst micro-batch that a run can meet, and the user's transforms, before the first update."""

import logging

import numpy as np
import torch

from nmt.data.examples import Examples
from nmt.data.sampler import Cursor
from nmt.errors import UserCodeError
from nmt.planning.memory import OPTIMIZER_BYTES, micro_batch_too_large
from nmt.planning.plan import Plan
from nmt.ragged import Ragged
from nmt.training.engine import Engine

log = logging.getLogger(__name__)

_TRIAL_EXAMPLES = 64  # from each corpus


def find_micro_batch_size(engine: Engine, plan: Plan, tokens: int) -> int:
    """Returns `tokens`, lowered until the worst micro-batch fits, unless the user set it."""
    while not _fits(engine, _worst_micro_batch(plan, tokens)):
        if plan.config.train.micro_batch_tokens or tokens == plan.corpora.longest:
            raise micro_batch_too_large(tokens)
        tokens = max(tokens * 3 // 4, plan.corpora.longest)
    return tokens


def check_transforms(plan: Plan) -> None:
    """They must run, and give the same result twice, or resuming and several processes would change the run."""
    if not plan.transforms:
        return
    corpora = plan.corpora.train
    draw = plan.sampler(Cursor.start([1 / len(corpora)] * len(corpora))).draw(examples=_TRIAL_EXAMPLES * len(corpora))
    first, second = (plan.example_builder(corpora, plan.config.seed)(draw) for _ in range(2))
    if not all(np.array_equal(a.ids, b.ids) for a, b in ((first.source, second.source), (first.labels, second.labels))):
        raise UserCodeError(
            f"Your transforms ({', '.join(plan.record.transforms)}) gave two results for one example. "
            "Draw all random numbers from their second argument, and keep no state between calls."
        )


def _worst_micro_batch(plan: Plan, tokens: int) -> Examples:
    """Both sides full, and examples as long as they come."""
    limit, corpora = plan.info.max_length, plan.corpora.train
    # Inserted masks and users' transforms lengthen an example.
    source = max(min(c.report.longest_source * (2 if c.spec.noise or plan.transforms else 1), limit) for c in corpora)
    count = max(tokens // max(source, *(corpus.report.longest_target for corpus in corpora)), 1)
    target = min(min(plan.recipe.batch.tokens or tokens, tokens) // count + 1, limit)
    return Examples(*(Ragged(np.zeros(count * n, np.int64), np.full(count, n)) for n in (source, target, target)))


def _fits(engine: Engine, examples: Examples) -> bool:
    try:
        # Stands in for the optimizer's state and the accumulated gradients, which do not exist yet.
        trained = sum(parameter.numel() for parameter in engine.optimizer.parameters)
        _reserved = torch.empty((OPTIMIZER_BYTES + 4) * trained, dtype=torch.uint8, device=engine.device)
        engine.dry_run(examples)
    except torch.OutOfMemoryError:
        engine.model.zero_grad()
        return False
    except torch._dynamo.exc.ShortenTraceback as error:  # the compiler failed, or Triton is missing or lacks this GPU
        cause = getattr(error, "inner_exception", error)
        log.warning(f"Going on uncompiled: {type(cause).__name__}: {str(cause).strip().splitlines()[0]}")
        engine.compiled = False
        engine.model.zero_grad()
        return _fits(engine, examples)
    return True
