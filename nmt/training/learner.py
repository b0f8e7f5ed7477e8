"""One optimizer update: passes over micro-batches, one exchange of gradients, clipping, the step."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import clip_grads_with_norm_, get_total_norm
from torch.utils import serialization

from nmt.config.schema import TrainConfig
from nmt.data.examples import Examples
from nmt.models.batch import Batch
from nmt.models.compilation import compiling
from nmt.models.loss import Loss, Objective
from nmt.models.trainable import unmerged_weights
from nmt.models.transformer import Transformer
from nmt.models.weights import read_tensors
from nmt.ragged import Ragged
from nmt.runtime.devices import DTYPES, free_memory, memory_in_use, release_freed_memory
from nmt.runtime.distributed import Cluster
from nmt.training.optimizer import create_optimizers

_PLACEHOLDER = Examples(*[Ragged.from_lists([[0, 0]])] * 3)


def to_batch(examples: Examples, model: Transformer, twice: bool = False) -> Batch:
    return Batch.build(examples.source, examples.target, examples.labels, model.device, twice)


class Learner:
    def __init__(self, model: Transformer, config: TrainConfig, cluster: Cluster) -> None:
        self.model, self._config, self._cluster = model, config, cluster
        self._comfortable_bytes = memory_in_use() + free_memory(torch.device("cpu")) / 2
        self.compiled = config.compile
        self._objective = Objective(config.label_smoothing or 0, config.r_drop or 0)
        self._replica: torch.nn.Module = model
        model.encoder.recompute = model.decoder.recompute = config.recompute
        self.trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._optimizers = create_optimizers(model, self.trained, config, cluster)
        self.scaler = torch.amp.GradScaler(model.device.type, enabled=config.precision == "fp16")

    def join(self) -> None:
        """From here on, gradients are averaged over all processes."""
        if self._cluster.distributed:
            devices = [self.model.device] if self.model.device.type == "cuda" else None
            self._replica = DistributedDataParallel(self.model, devices, gradient_as_bucket_view=True)
            # DDP regroups gradients after its first exchange, which reorders sums. A resumed run must not notice.
            self.rehearse(_PLACEHOLDER)

    def batch(self, examples: Examples) -> Batch:
        return to_batch(examples, self.model, twice=self._config.copies == 2)

    def rehearse(self, examples: Examples) -> None:
        """A pass that changes nothing."""
        self._backward(self.batch(examples), 0.0)
        self.model.zero_grad()

    def update(self, passes: Sequence[Batch], tokens: int, rate: float) -> tuple[float, float]:
        """Returns this process's summed loss and the gradient's norm. If that is not finite, no step was made.

        `tokens` counts the whole update's targets on all processes, so how they are split cannot change the result.
        """
        # DDP averages, and an idle process joins in with zeros.
        weight = self._cluster.size / tokens / self._config.copies if passes else 0.0
        *early, last = passes or [self.batch(_PLACEHOLDER)]
        with self._replica.no_sync() if isinstance(self._replica, DistributedDataParallel) else nullcontext():
            losses = [self._backward(batch, weight) for batch in early]
        losses.append(self._backward(last, weight))

        for optimizer in self._optimizers:
            self.scaler.unscale_(optimizer)
        total = get_total_norm([p.grad for p in self.trained if p.grad is not None], foreach=True)
        loss, norm = torch.stack([torch.stack(losses).sum(), total]).tolist()  # the update's one wait for the device
        if math.isfinite(norm):  # the same on all processes, as their gradients are
            if norm > self._config.clip_norm > 0:
                clip_grads_with_norm_(self.trained, self._config.clip_norm, total, foreach=True)
            self._step(rate)
        self.scaler.update()
        self.model.zero_grad()
        release_freed_memory(above=self._comfortable_bytes)
        return loss / self._config.copies if passes else 0.0, norm

    def _step(self, rate: float) -> None:
        decay, table = self._config.weight_decay or 0, self.model.shared.weight
        if table.requires_grad and decay:  # by `rate`, like the other matrices, whatever rate it learns at
            table.detach().mul_(1 - rate * decay)
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"], group["weight_decay"] = rate * group.get("rate", 1), decay * group.get("decayed", False)
            optimizer.step()

    def _backward(self, batch: Batch, weight: float) -> Tensor:
        device, dtype = self.model.device, DTYPES[self._config.precision]
        scaled = self.scaler.scale(torch.full((), weight, device=device))
        with compiling(self.compiled):
            with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                loss: Loss = self._replica(batch, self._objective, scaled if weight else 1.0)
            (loss.total * scaled).backward()
        return loss.cross_entropy

    def save_optimizers(self, path: Path) -> None:
        unchecked = serialization.config.patch({"save.compute_crc32": False})  # type: ignore[attr-defined]
        with path.open("wb") as file, unchecked:  # the checkpoint records a SHA-256 of it
            optimizers = [optimizer.state_dict() for optimizer in self._optimizers]
            torch.save({"optimizers": optimizers, "unmerged": unmerged_weights(self.model)}, file)

    def load_optimizers(self, path: Path, *, weights_only: bool = False) -> None:
        saved = read_tensors(path)
        self.model.load_state_dict(saved["unmerged"], strict=False)
        if weights_only:
            return
        for optimizer, state in zip(self._optimizers, saved["optimizers"], strict=True):
            optimizer.load_state_dict(state)
        table = self.model.shared.weight
        moments = self._optimizers[0].state.get(table, {})
        for name, moment in moments.items():
            if moment.ndim:  # the run may have added language tags
                moments[name] = torch.nn.functional.pad(moment, (0, 0, 0, len(table) - len(moment)))
