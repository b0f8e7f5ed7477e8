"""AdamW, and Muon for the layers' matrices."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import Parameter
from torch.optim import AdamW, Optimizer

from nmt.config.schema import TrainConfig
from nmt.models.transformer import Transformer
from nmt.runtime.distributed import Cluster

ADAM_BETAS = (0.9, 0.98)
MUON_MOMENTUM = 0.9
RATE_BESIDE_MUON = 3.0  # times the learning rate, for embeddings and vectors, which would otherwise lag behind
# Odd quintics, applied in turn to the singular values. Each is the closest to 1 on the range that the one before
# leaves: three bring [0.012, 1] to 1 ± 0.23, and four bring [0.004, 1] to 1 ± 0.14. Narrow matrices learn as well
# with three, and on a CPU each step costs them up to a tenth of an update.
_THREE_STEPS = (7.9392, -22.6398, 16.3765), (3.5171, -2.585, 0.5049), (2.5314, -1.8405, 0.4246)
_FOUR_STEPS = (
    (8.2601, -23.8804, 17.3436),
    (3.9443, -2.8831, 0.5377),
    (3.3162, -2.4408, 0.4892),
    (2.3146, -1.6582, 0.4057),
)
_NARROW = 256


def create_optimizers(
    model: Transformer, trained: list[Parameter], config: TrainConfig, cluster: Cluster
) -> list[Optimizer]:
    linear = {module.weight for module in model.modules() if isinstance(module, torch.nn.Linear)}
    matrices = [parameter for parameter in trained if parameter in linear]
    others: dict[str, Any] = {"params": [parameter for parameter in trained if parameter not in linear]}
    adamw = partial(AdamW, betas=ADAM_BETAS, eps=config.adam_epsilon, fused=True)
    if config.optimizer == "adamw" or not matrices:
        return [adamw([{"params": matrices, "decayed": True}, others])]
    dtype = torch.bfloat16 if config.precision == "bf16" else torch.float32
    beside = [adamw([others | {"rate": RATE_BESIDE_MUON}])] if others["params"] else []
    return [*beside, Muon(matrices, dtype, cluster)]


class Muon(Optimizer):
    """Steps along the orthogonalized momentum, scaled so that AdamW's learning rates suit it.

    torch's own Muon loops over the matrices in bf16. Here those of one shape make one batched product, in a
    precision that the hardware has, and the processes share the work.
    """

    def __init__(self, matrices: Iterable[Tensor], dtype: torch.dtype, cluster: Cluster) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        groups = [{"params": alike} for alike in by_shape.values()]
        super().__init__(groups, {"lr": 0.0, "weight_decay": 0.0, "decayed": True})
        self._dtype, self._cluster = dtype, cluster

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices = group["params"]
            gradients = [matrix.grad for matrix in matrices]
            for matrix in matrices:
                if not self.state[matrix]:
                    self.state[matrix]["momentum"] = torch.zeros_like(matrix)
            momenta = [self.state[matrix]["momentum"] for matrix in matrices]
            torch._foreach_lerp_(momenta, gradients, 1 - MUON_MOMENTUM)
            torch._foreach_lerp_(gradients, momenta, MUON_MOMENTUM)  # Nesterov's look ahead
            updates = self._orthogonalized(gradients)
            torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(matrices, updates.unbind(), alpha=-group["lr"] * 0.2 * max(updates.shape[1:]) ** 0.5)

    def _orthogonalized(self, matrices: list[Tensor]) -> Tensor:
        rank, processes = self._cluster.rank, self._cluster.size
        each = -(-len(matrices) // processes)
        own = [matrices[(rank * each + index) % len(matrices)] for index in range(each)]  # the last shares wrap round
        done = orthogonalize(torch.stack([matrix.to(self._dtype) for matrix in own])).contiguous()
        if processes == 1:
            return done
        gathered = done.new_empty(processes, *done.shape)
        dist.all_gather(list(gathered.unbind()), done)
        return gathered.flatten(0, 1)[: len(matrices)]


def orthogonalize(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT.contiguous()).mT
    gram = matrices @ matrices.mT
    # The Gram matrix's norm bounds the largest singular value more tightly than the matrix's own does.
    scale = (1.02 * gram.flatten(1).norm(dim=1)).clamp(min=1e-14).reciprocal()[:, None, None]
    x, gram = matrices.mul_(scale.sqrt()), gram.mul_(scale)
    for step, (a, b, c) in enumerate(_THREE_STEPS if x.shape[1] <= _NARROW else _FOUR_STEPS):
        gram = x @ x.mT if step else gram
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
