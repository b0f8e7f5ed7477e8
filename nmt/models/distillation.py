"""The teacher's side of token-level distillation. The loss itself is in `loss`."""

import torch

from nmt.models.batch import Batch
from nmt.models.config import TransformerConfig
from nmt.models.loss import SoftTargets
from nmt.models.transformer import Transformer


def teacher_dtype(config: TransformerConfig, run_dtype: torch.dtype) -> torch.dtype:
    """A teacher is never updated, so its weights are kept in the dtype that it computes in."""
    return torch.float32 if run_dtype == torch.float16 and config.family.overflows_in_fp16 else run_dtype


@torch.no_grad()
def soft_targets(teacher: Transformer, batch: Batch) -> SoftTargets:
    """For the rows of the student's loss. Under R-Drop the teacher reads each example once, for both its copies."""
    if batch.r_drop_order is None:
        return SoftTargets(teacher.hidden_states(batch), teacher.logits)
    once = Batch.build(*batch.sides, batch.labels.device, kernels=batch.source.kernels)
    originals = batch.r_drop_order % len(batch.sides[2].ids)  # for 3 tokens: 0 3 1 4 2 5 -> 0 0 1 1 2 2
    return SoftTargets(teacher.hidden_states(once).index_select(0, originals), teacher.logits)
