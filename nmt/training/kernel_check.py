"""The start-up check: a fast kernel is used only if, on this GPU and a real batch, it agrees with the plain one."""

import math
import time
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from nmt.data.examples import Examples
from nmt.models.attention import Attention
from nmt.models.kernels import PLAIN_KERNELS, Kernels
from nmt.training.engine import Engine

_MAX_TOKENS, _TIMED_PASSES = 8192, 3
# Two right kernels differ by rounding. A parameter's gradient may be off by a share of its own norm and, since some
# gradients are nothing but rounding noise, by a smaller share of the norm of all.
_LOSS_TOLERANCE, _GRADIENT_TOLERANCE, _GRADIENT_FLOOR = 0.005, 0.1, 0.002


@dataclass(frozen=True)
class _Outcome:
    loss: float
    gradients: list[Tensor]

    def agrees_with(self, plain: "_Outcome") -> bool:
        """Overwrites its own gradients. A NaN agrees with nothing."""
        torch._foreach_sub_(self.gradients, plain.gradients)
        errors, norms = _norms(self.gradients), _norms(plain.gradients)
        allowed = _GRADIENT_TOLERANCE * norms + _GRADIENT_FLOOR * norms.norm()
        return math.isclose(self.loss, plain.loss, rel_tol=_LOSS_TOLERANCE) and bool((errors <= allowed).all())


def choose_kernels(engine: Engine, candidates: list[str], examples: Examples, tokens: int, *, timed: bool) -> str:
    """Sets `engine.kernels`, and returns a description of the choice. If `timed`, a kernel must also be quicker."""
    compiled = engine.compiled
    tokens, engine.compiled = min(tokens, _MAX_TOKENS), False
    engine.model.eval()  # dropout would fall on other values in another layout
    try:
        while True:
            part = next(examples.micro_batches(tokens))
            try:
                verdicts = _Check(engine, part).run(candidates, timed)
                break
            except torch.OutOfMemoryError:
                engine.kernels, tokens = PLAIN_KERNELS, tokens // 2
                if len(part.source) == 1:
                    return "plain, for lack of memory to check the fast ones"
    finally:
        engine.compiled = compiled
        engine.model.train().zero_grad()
    described = {name.replace("_", " "): verdict for name, verdict in verdicts.items()}
    kept = ", ".join(name for name, verdict in described.items() if not verdict) or "plain"
    return "; ".join([kept, *(f"not {name}, which {verdict}" for name, verdict in described.items() if verdict)])


def applicable_kernels(engine: Engine) -> list[str]:
    half, configs = engine.dtype != torch.float32, [model.config for model in (engine.model, engine.teacher) if model]
    has_flash = half and torch.cuda.get_device_capability(engine.device)[0] >= 8
    has_dropout = any(module.dropout_p for module in engine.model.modules() if isinstance(module, Attention))
    suits_flash = all(c.head_dim in range(8, 257, 8) and not c.family.relative_positions for c in configs)
    kernels = Kernels(
        pinned_batches=True,
        varlen_attention=has_flash and suits_flash and not has_dropout,
        layer_casts=half and not (engine.compiled or engine.parallel.is_sharded),  # those cast by themselves
        aligned_loss=half,
    )
    return [field.name for field in fields(kernels) if getattr(kernels, field.name)]


class _Check:
    def __init__(self, engine: Engine, examples: Examples) -> None:
        self._engine, self._examples = engine, examples
        self._loss_weight = 1 / len(examples.labels.ids)

    def run(self, candidates: list[str], timed: bool) -> dict[str, str]:
        """Adds the kernels one by one. Returns why each was dropped, or "" if it was kept."""
        engine = self._engine
        if not (plain := self._finite_plain_outcome()):
            return dict.fromkeys(candidates, "has no finite gradient to be checked against")
        verdicts, best_seconds = {}, self._seconds() if timed else math.inf
        for name in candidates:
            chosen, verdicts[name] = engine.kernels, ""
            engine.kernels = replace(chosen, **{name: True})
            try:
                if not self._outcome().agrees_with(plain):
                    verdicts[name] = "gave other results"
                elif timed and name != "pinned_batches":  # that gains only while the next batch is being made
                    if (seconds := self._seconds()) >= best_seconds:
                        verdicts[name] = f"took {seconds / best_seconds:.2f} times as long"
                    best_seconds = min(seconds, best_seconds)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # torch's interfaces change, and a kernel may not be built for this GPU
                first_line = str(error).strip().partition("\n")[0]
                verdicts[name] = f"failed ({type(error).__name__}: {first_line})"
            if verdicts[name]:
                engine.kernels = chosen
        return verdicts

    def _finite_plain_outcome(self) -> _Outcome | None:
        """fp16's first loss scale is too large on purpose. The others are compared at one with room to spare."""
        for _ in range(5):
            self._loss_weight /= 16
            plain = self._outcome()
            if _norms(plain.gradients).isfinite().all():
                return plain
        return None

    def _outcome(self) -> _Outcome:
        engine = self._engine
        engine.model.zero_grad()
        loss = engine.forward_backward(engine.collate(self._examples), self._loss_weight)
        return _Outcome(loss.item(), [p.grad for p in engine.optimizer.parameters if p.grad is not None])

    def _seconds(self) -> float:
        engine, times = self._engine, []
        batch = engine.collate(self._examples)
        for _ in range(_TIMED_PASSES):
            engine.model.zero_grad()
            torch.cuda.synchronize(engine.device)
            started = time.perf_counter()
            engine.forward_backward(batch, self._loss_weight)
            torch.cuda.synchronize(engine.device)
            times.append(time.perf_counter() - started)
        return min(times)


def _norms(tensors: list[Tensor]) -> Tensor:
    return torch.stack(torch._foreach_norm(tensors))
