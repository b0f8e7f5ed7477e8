"""AdamW, and Muon for the layers' matrices."""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.optim import AdamW, Optimizer

from nmt.models.shards import assign, sharded_like, whole
from nmt.models.trainable import trained_rows
from nmt.models.transformer import Transformer
from nmt.planning.recipe import Recipe
from nmt.runtime.distributed import Cluster

ADAM_BETAS = (0.9, 0.98)
MUON_MOMENTUM = 0.9
LR_SCALE_BESIDE_MUON = 3.0  # for embeddings and vectors, which would otherwise lag behind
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
_MUON_VALUES_AT_ONCE = 2**25  # each takes up to 24 bytes of workspace


class ModelOptimizer:
    """AdamW for all parameters, or Muon for the linear layers' matrices and AdamW for the rest.

    Only their state is saved and loaded. Hyperparameters always come from the recipe, so a resumed run can change them.
    """

    def __init__(self, model: Transformer, recipe: Recipe, adam_epsilon: float, cluster: Cluster) -> None:
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        linear = {module.weight for module in model.modules() if isinstance(module, torch.nn.Linear)}
        lora_rows = trained_rows(model)
        matrices = [parameter for parameter in self.parameters if parameter in linear]
        rows = [parameter for parameter in self.parameters if parameter in lora_rows]
        others = [parameter for parameter in self.parameters if parameter not in linear and parameter not in lora_rows]
        tables = {parameter for table in model.token_tables().values() for parameter in table.parameters()}
        self._tables = [parameter for parameter in others if parameter in tables]
        self._weight_decay = recipe.weight_decay

        # State is stored by position. LoRA's embedding rows come last, as earlier releases had none.
        adamw = partial(AdamW, betas=ADAM_BETAS, eps=adam_epsilon, weight_decay=0.0, fused=True)
        last: list[dict[str, Any]] = [{"params": rows, "lr_scale": recipe.lora_rows_lr_scale}] if rows else []
        self.parts: list[Optimizer]
        if recipe.optimizer == "adamw" or not matrices:
            groups: list[dict[str, Any]] = [
                {"params": matrices, "weight_decay": recipe.weight_decay},
                {"params": others},
            ]
            self.parts = [adamw(groups + last)]
        else:
            groups = [{"params": others, "lr_scale": LR_SCALE_BESIDE_MUON}, *last]
            self.parts = [adamw(groups)] if others or rows else []
            dtype = torch.bfloat16 if recipe.precision == "bf16" else torch.float32
            self.parts.append(Muon(matrices, recipe.weight_decay, dtype, cluster))

    def step(self, lr: float) -> None:
        for table in self._tables if self._weight_decay else []:  # by `lr`, like the matrices, whatever its lr_scale
            table.detach().mul_(1 - lr * self._weight_decay)
        for optimizer in self.parts:
            for group in optimizer.param_groups:
                group["lr"] = lr * group.get("lr_scale", 1)
            optimizer.step()

    def state_dicts(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict() for optimizer in self.parts]

    def load_state_dicts(self, shards: list[list[dict[str, Any]]]) -> None:
        """`shards` has the `state_dicts` of each process of a sharded run, or those of a run that was not."""
        for optimizer, *saved in zip(reversed(self.parts), *map(reversed, shards), strict=False):
            parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
            state = {
                index: {
                    name: _restored([shard["state"][index][name] for shard in saved], parameters[index])
                    for name in moments
                }
                for index, moments in saved[0]["state"].items()
            }
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


def _restored(pieces: list[Tensor], parameter: Tensor) -> Tensor:
    """A copy of a saved tensor, from each process's rows of it, laid out as `parameter` is.

    An embedding table may have gained rows since, for new language tags.
    """
    if pieces[0].ndim == 0:  # the step count
        return pieces[0].clone()
    return assign(torch.zeros_like(parameter), *pieces)


class Muon(Optimizer):
    """Steps along the orthogonalized momentum, scaled so that AdamW's learning rates suit it.

    torch's own Muon loops over the matrices in bf16. Here those of one shape make one batched product, in a
    precision that the hardware has, and the processes share the work.
    """

    def __init__(self, matrices: Iterable[Tensor], weight_decay: float, dtype: torch.dtype, cluster: Cluster) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        groups = [{"params": alike} for alike in by_shape.values()]
        super().__init__(groups, {"lr": 0.0, "weight_decay": weight_decay})
        self._dtype, self._cluster = dtype, cluster

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            alike = group["params"]
            count = max(_MUON_VALUES_AT_ONCE // alike[0].numel(), self._cluster.size)
            for start in range(0, len(alike), count):
                self._step_alike(alike[start : start + count], group["lr"], group["weight_decay"])

    def _step_alike(self, matrices: list[Any], lr: float, weight_decay: float) -> None:
        gradients = [matrix.grad for matrix in matrices]
        for matrix in matrices:
            if not self.state[matrix]:
                self.state[matrix]["momentum"] = torch.zeros_like(matrix)
        momenta = [self.state[matrix]["momentum"] for matrix in matrices]
        torch._foreach_lerp_(momenta, gradients, 1 - MUON_MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, MUON_MOMENTUM)  # Nesterov's look ahead
        updates = self._orthogonalized(list(map(whole, gradients)))
        if not updates.is_cpu:
            updates = updates.float()  # with mixed dtypes, foreach launches a kernel for each matrix
        torch._foreach_mul_(matrices, 1 - lr * weight_decay)
        steps = [sharded_like(update, matrix) for update, matrix in zip(updates, matrices, strict=True)]
        torch._foreach_add_(matrices, steps, alpha=-lr * 0.2 * max(updates.shape[1:]) ** 0.5)

    def _orthogonalized(self, matrices: list[Tensor]) -> Tensor:
        """[matrices, rows, columns]. Each process does an equal share, and all get all."""
        rank, processes = self._cluster.rank, self._cluster.size
        each = math.ceil(len(matrices) / processes)
        own = [matrices[(rank * each + index) % len(matrices)] for index in range(each)]  # the last shares wrap round
        stacked = own[0].new_empty((each, *own[0].shape), dtype=self._dtype)
        torch._foreach_copy_(stacked.unbind(), own)
        done = orthogonalize(stacked).contiguous()
        if processes == 1:
            return done
        gathered = done.new_empty(processes, *done.shape)
        dist.all_gather(list(gathered.unbind()), done)
        return gathered.flatten(0, 1)[: len(matrices)]


def orthogonalize(matrices: Tensor) -> Tensor:
    """Newton-Schulz iteration on [matrices, rows, columns], which it overwrites."""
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
