"""One optimizer update: gradient accumulation over micro-batches, one exchange of gradients, clipping, the step."""

import logging
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils import clip_grads_with_norm_, get_total_norm, parametrize
from torch.utils import serialization
from torch.utils._pytree import tree_map_only

from nmt.config.schema import TrainConfig
from nmt.data.examples import Examples
from nmt.errors import RunError
from nmt.models.batch import Batch
from nmt.models.compilation import compiling
from nmt.models.distillation import soft_targets, teacher_dtype
from nmt.models.kernels import PLAIN_KERNELS
from nmt.models.loss import Loss, Objective
from nmt.models.shards import assign, own_rows, whole
from nmt.models.trainable import unmerged_state_dict
from nmt.models.transformer import Transformer
from nmt.models.weights import read_tensors
from nmt.planning.recipe import Recipe
from nmt.ragged import Ragged
from nmt.runtime.devices import DTYPES, free_memory
from nmt.runtime.distributed import Cluster
from nmt.runtime.tuning import memory_in_use, release_freed_memory
from nmt.training.optimizer import ModelOptimizer
from nmt.training.parallel import Parallel, Replicated, Sharded

log = logging.getLogger(__name__)

_PLACEHOLDER = Examples(*[Ragged.from_lists([[0, 0]])] * 3)


class Engine:
    def __init__(
        self,
        model: Transformer,
        recipe: Recipe,
        config: TrainConfig,
        cluster: Cluster,
        *,
        sharded: bool = False,
        teacher: Transformer | None = None,
    ) -> None:
        self.model, self.device, self.compiled = model, cluster.device, config.compile
        self.dtype, self.kernels, self.cluster = DTYPES[recipe.precision], PLAIN_KERNELS, cluster
        self.parallel: Parallel = Sharded(model, cluster, self.dtype) if sharded else Replicated(model, cluster)
        self.teacher = teacher
        if teacher:
            self.parallel.place_teacher(teacher.requires_grad_(False).eval(), teacher_dtype(teacher.config, self.dtype))
        self.optimizer = ModelOptimizer(model, recipe, config.adam_epsilon, cluster)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=recipe.precision == "fp16")
        self._recipe, self._clip_norm = recipe, config.clip_norm
        self._objective = Objective(
            recipe.label_smoothing, recipe.r_drop, config.distillation_weight, config.distillation_temperature
        )
        self._is_exchanging = False
        self._token_limit: int | None = None  # of a micro-batch, once memory has run out
        self._comfortable_bytes = memory_in_use() + free_memory(torch.device("cpu")) / 2
        model.encoder.recompute = model.decoder.recompute = config.recompute

    def connect(self) -> None:
        """From here on, gradients are averaged over all processes."""
        if self.parallel.connect():
            # DDP regroups gradients after its first exchange, which reorders sums. A resumed run must not notice.
            self.dry_run(_PLACEHOLDER)

    def collate(self, examples: Examples) -> Batch:
        twice = bool(self._recipe.r_drop)
        return Batch.build(examples.source, examples.target, examples.labels, self.device, twice, self.kernels)

    def dry_run(self, examples: Examples) -> None:
        """A forward and a backward pass that change nothing."""
        with self._keeping_casts():
            self.forward_backward(self.collate(examples), 0.0)
        self.model.zero_grad()

    def start_recomputing(self) -> bool:
        """The last resort when one example does not fit. False if it has been taken already."""
        if self.model.encoder.recompute:
            return False
        log.warning("One example alone does not fit in memory, so activations are recomputed, as by train.recompute.")
        self.model.encoder.recompute = self.model.decoder.recompute = True
        return True

    def update(self, micro_batches: Sequence[Batch], global_tokens: int, lr: float) -> tuple[float, float]:
        """Returns this process's summed loss and the gradient's norm. If that is not finite, no step was made.

        The loss is divided by `global_tokens`, the target tokens of all micro-batches on all processes, so how they
        are split cannot change the update.
        """
        loss_weight = self.cluster.size / global_tokens / self._recipe.forward_passes  # the processes are averaged
        summed_loss = self._accumulate_within_memory(micro_batches, loss_weight)

        for optimizer in self.optimizer.parts:
            self.scaler.unscale_(optimizer)
        parameters = self.optimizer.parameters
        total_norm = whole(get_total_norm([p.grad for p in parameters if p.grad is not None], foreach=True))
        loss, grad_norm = torch.stack([summed_loss, total_norm]).tolist()  # the one wait for the device
        if math.isfinite(grad_norm):  # the same on all processes, as their gradients are
            if grad_norm > self._clip_norm > 0:
                clip_grads_with_norm_(parameters, self._clip_norm, total_norm, foreach=True)
            self.optimizer.step(lr)
        self.scaler.update()
        self.model.zero_grad()
        release_freed_memory(above=self._comfortable_bytes)
        return loss / self._recipe.forward_passes, grad_norm

    def _accumulate_within_memory(self, micro_batches: Sequence[Batch], loss_weight: float) -> Tensor:
        """If memory runs out, the gradients are half made, so the update starts again in smaller micro-batches."""
        while True:
            micro_batches = [part for batch in micro_batches for part in self._within_limit(batch)]
            try:
                return self._accumulate(micro_batches, loss_weight)
            except torch.OutOfMemoryError:
                # The other processes cannot be called back from an exchange.
                if self._is_exchanging or self.parallel.is_sharded or not micro_batches:
                    raise
            self.model.zero_grad()
            largest = max(micro_batches, key=_tokens)
            if len(largest.sides[0]) > 1:
                self._token_limit = _tokens(largest) * 3 // 4
                log.warning(f"Memory ran out. Going on with micro-batches of at most {self._token_limit:,} tokens.")
            elif not self.start_recomputing():
                raise RunError(
                    f"Memory ran out on one example of {_tokens(largest):,} tokens. Free the device of other "
                    "programs, and the same command resumes from the last checkpoint."
                )

    def _within_limit(self, batch: Batch) -> list[Batch]:
        if self._token_limit is None or _tokens(batch) <= self._token_limit:
            return [batch]
        return list(map(self.collate, Examples(*batch.sides).micro_batches(self._token_limit)))

    def _accumulate(self, micro_batches: Sequence[Batch], loss_weight: float) -> Tensor:
        """Returns the summed cross-entropy. A process with too few micro-batches joins in with zeros."""
        idle = self.parallel.passes(len(micro_batches)) - len(micro_batches)
        passes = [(batch, loss_weight) for batch in micro_batches]
        *early, last = passes + [(self.collate(_PLACEHOLDER), 0.0) for _ in range(idle)]
        with self._keeping_casts():
            with self.parallel.accumulating():
                losses = [self.forward_backward(*arguments) for arguments in early]
            losses.append(self.forward_backward(*last))
        return torch.stack(losses)[: len(micro_batches)].sum()

    def _keeping_casts(self) -> AbstractContextManager[None]:
        """A pass holds them all at its peak anyway, unless it recomputes."""
        keeps = self.kernels.layer_casts and not self.model.encoder.recompute
        return self.model.keeping_casts() if keeps else nullcontext()

    def forward_backward(self, batch: Batch, loss_weight: float) -> Tensor:
        """Adds to the gradients, and returns the summed cross-entropy."""
        scaled_weight = self.scaler.scale(torch.full((), loss_weight, device=self.device))
        # The loss makes its gradient in the forward pass, where it must already be scaled so as not to underflow.
        expected_grad = scaled_weight if loss_weight else torch.ones_like(scaled_weight)
        targets = soft_targets(self.teacher, batch) if self.teacher else None
        with compiling(self.compiled), parametrize.cached():
            with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
                loss: Loss = self.parallel.module(batch, self._objective, expected_grad, targets)
            self._is_exchanging = self.parallel.backward_communicates()
            (loss.total * scaled_weight).backward()
            self._is_exchanging = False
        return loss.cross_entropy

    def save_optimizer(self, path: Path) -> None:
        """Of a sharded model, this process's rows."""
        state = {"optimizers": self.optimizer.state_dicts(), "unmerged": unmerged_state_dict(self.model)}
        unchecked = serialization.config.patch({"save.compute_crc32": False})  # type: ignore[attr-defined]
        with path.open("wb") as file, unchecked:  # the checkpoint records a SHA-256 of it
            torch.save(tree_map_only(Tensor, own_rows, state), file)

    def load_optimizer(self, paths: Sequence[Path], *, adapters_only: bool = False) -> None:
        """From the file of each process that saved a shard, however many they were."""
        shards, present = [read_tensors(path, mmap=True) for path in paths], self.model.state_dict()
        for name in shards[0]["unmerged"]:
            if name in present:
                assign(present[name], *(shard["unmerged"][name] for shard in shards))
        if not adapters_only:
            self.optimizer.load_state_dicts([shard["optimizers"] for shard in shards])


def _tokens(batch: Batch) -> int:
    """On its fuller side."""
    return max(len(side.ids) for side in batch.sides)
