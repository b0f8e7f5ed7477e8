"""The output layer fused with the cross-entropy, in chunks, so that a batch's logits never exist at once in fp32.

Matmuls take a block of rows: enough to repay reading the embedding table and adding to its gradient. The softmax
takes a tile of that block in fp32: on a CPU, few enough rows to stay in cache.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nmt.models.packing import rounded

NO_LABEL = -1
TILE_LOGITS = {"cpu": 2**19, "cuda": 2**26}
_BLOCK_LOGITS, _MIN_BLOCK_ROWS = {"cpu": 2**23, "cuda": 2**28}, 512
_ALIGNMENT = 64


def block_rows(vocab_size: int, width: int, device: torch.device) -> int:
    """As many rows as the table has columns make logits no larger than the table itself."""
    return max(_BLOCK_LOGITS[device.type] // vocab_size // 64 * 64, _MIN_BLOCK_ROWS, width // 2 * 2)


@dataclass(frozen=True)
class Objective:
    smoothing: float = 0.0  # label smoothing
    r_drop: float = 0.0  # above 0, rows 2n and 2n + 1 predict one token, and are also trained to agree
    distillation: float = 0.0  # with a teacher: its share of the loss
    temperature: float = 1.0  # of distillation


PLAIN = Objective()


@dataclass(frozen=True)
class OutputLayer:
    """`aligned` is for half precision on a GPU: the table is padded with zeros to a size that suits tensor cores, the
    bias is added by the matmul, and the logits take fewer passes in fp32.
    """

    table: Tensor  # [vocabulary, width]; the gradient goes to it
    bias: Tensor | None
    cast: Tensor  # what is computed with, from `cast_table`
    aligned: bool


@dataclass(frozen=True)
class SoftTargets:
    """A teacher's predictions. Its logits, too, are made only a block at a time."""

    hidden: Tensor  # [tokens, the teacher's width], a row for each of the student's
    logits_of: Callable[[Tensor], Tensor]  # -> [tokens, vocabulary]


class Loss(NamedTuple):
    """Both are sums over the batch's target tokens."""

    total: Tensor  # what is trained: the cross-entropy, mixed with distillation's term, plus R-Drop's
    cross_entropy: Tensor  # with label smoothing; it has no gradient


def cross_entropy(
    hidden: Tensor,
    output: OutputLayer,
    labels: Tensor,
    objective: Objective,
    expected_grad: Tensor | float = 1.0,
    teacher: SoftTargets | None = None,
) -> Loss:
    """The loss of the logits `hidden @ output.table.T + output.bias`, for hidden [tokens, width].

    With a `teacher` it is (1 - w) * cross-entropy + w * T^2 * KL(teacher || student), where w is
    `objective.distillation`, and both distributions in the KL divergence are at the temperature T.

    The gradient is made block by block in the forward pass, already multiplied by `expected_grad`, and the backward
    pass corrects it to the real upstream gradient. Any non-zero value thus gives the same result. The right one
    saves a pass over the table, and in fp16 lets the loss scale protect small gradients from underflow.
    """
    expected_grad = torch.as_tensor(expected_grad, dtype=torch.float32, device=hidden.device)
    return Loss(*_BlockedCrossEntropy.apply(hidden, output.table, output, labels, objective, expected_grad, teacher))


def cast_table(table: Tensor, dtype: torch.dtype, *, aligned: bool) -> Tensor:
    return _aligned(table.detach(), dtype) if aligned else table.detach().to(dtype)


def log_probabilities(hidden: Tensor, logits_of: Callable[[Tensor], Tensor], vocab_size: int, labels: Tensor) -> Tensor:
    """Of each label [tokens], and 0 where there is none, for hidden [tokens, width]."""
    rows = max(TILE_LOGITS[hidden.device.type] // vocab_size, 128)
    parts = [
        logits_of(states).log_softmax(-1, dtype=torch.float32).gather(1, gold.clamp(min=0)[:, None])
        for states, gold in zip(hidden.split(rows), labels.split(rows), strict=True)
    ]
    return torch.cat(parts)[:, 0] * (labels != NO_LABEL)


class _BlockedCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        table: Tensor,
        output: OutputLayer,
        labels: Tensor,
        objective: Objective,
        expected_grad: Tensor,
        teacher: SoftTargets | None,
    ) -> tuple[Tensor, Tensor]:
        device, (vocab_size, width) = hidden.device, table.shape
        table, bias, aligned, dtype = output.cast, output.bias, output.aligned, output.cast.dtype
        has_label, gold = (labels != NO_LABEL)[:, None], labels.clamp(min=0)[:, None]
        row_scale = has_label * expected_grad
        losses = torch.zeros(len(labels), 2, device=device)
        hidden_gradient, table_gradient = torch.empty_like(hidden), None
        hidden = hidden.to(dtype)
        matmul: Callable[..., Tensor] = torch.mm
        if aligned and bias is not None:
            matmul, bias = partial(torch.addmm, _aligned(bias, dtype)), None
        block_size = block_rows(vocab_size, width, device)
        tile_size = max(TILE_LOGITS[device.type] // vocab_size // 8 * 8, 8)
        buffer = hidden.new_empty(min(block_size, len(hidden)), len(table))
        for start in range(0, len(hidden), block_size):
            block = slice(start, start + block_size)
            logits = matmul(hidden[block], table.T, out=buffer[: len(hidden) - start])
            teacher_logits = teacher.logits_of(teacher.hidden[block]) if teacher else None
            for first in range(0, len(logits), tile_size):
                tile = slice(first, first + tile_size)
                # Logits of padding are 0, and stay as their gradient.
                arguments = logits[tile, :vocab_size], gold[block][tile], row_scale[block][tile], objective
                if teacher_logits is not None:
                    losses[block][tile] = _logits_to_gradient(*arguments, bias, teacher_logits[tile])
                elif aligned and not objective.r_drop:
                    losses[block][tile, :1] = _half_logits_to_gradient(*arguments)
                else:
                    losses[block][tile] = _logits_to_gradient(*arguments, bias)
            del teacher_logits
            logits_gradient = logits  # overwritten by now
            hidden_gradient[block] = logits_gradient @ table
            if not ctx.needs_input_grad[1]:
                continue
            if table_gradient is None:
                table_gradient = (logits_gradient.T @ hidden[block])[:vocab_size].float()
            else:
                _accumulate(table_gradient, (logits_gradient.T @ hidden[block])[:vocab_size])
        ctx.save_for_backward(hidden_gradient, table_gradient, expected_grad)
        plain, other_terms = (losses * has_label).sum(0)
        plain = plain.clone()
        ctx.mark_non_differentiable(plain)
        return plain + other_terms, plain

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        *gradients, expected_grad = ctx.saved_tensors
        correction = upstream / expected_grad
        if not (correction.is_cpu and correction == 1):  # on a GPU, looking would cost more than multiplying
            gradients = [None if gradient is None else gradient.mul_(correction) for gradient in gradients]
        return *gradients, None, None, None, None, None


def _aligned(rows: Tensor, dtype: torch.dtype) -> Tensor:
    padded = rows.new_empty((rounded(len(rows), _ALIGNMENT), *rows.shape[1:]), dtype=dtype)
    padded[: len(rows)] = rows
    padded[len(rows) :].zero_()
    return padded


def _half_logits_to_gradient(logits: Tensor, gold: Tensor, row_scale: Tensor, objective: Objective) -> Tensor:
    """As `_logits_to_gradient`, for the cross-entropy alone, so it returns [rows, 1]. Only probabilities are fp32."""
    probabilities, smoothing = logits.softmax(-1, dtype=torch.float32), objective.smoothing
    of_gold = probabilities.gather(1, gold)
    losses = -of_gold.clamp(min=1e-37).log()
    if smoothing:
        losses.add_(logits.gather(1, gold) - logits.mean(-1, keepdim=True, dtype=torch.float32), alpha=smoothing)
    probabilities.scatter_(1, gold, of_gold - (1 - smoothing))
    torch.addcmul(row_scale * (-smoothing / logits.shape[1]), probabilities, row_scale, out=logits)
    return losses


def _logits_to_gradient(
    logits: Tensor,
    gold: Tensor,
    row_scale: Tensor,
    objective: Objective,
    bias: Tensor | None,
    teacher_logits: Tensor | None = None,
) -> Tensor:
    """Overwrites a tile of logits with their gradient.

    Returns [rows, 2]: the cross-entropy, and what distillation and R-Drop add to it.
    """
    fp32_logits, smoothing = logits.float(), objective.smoothing
    if bias is not None:
        fp32_logits.add_(bias)
    gradient = fp32_logits.softmax(-1)  # the probabilities, from which the targets are yet to be subtracted
    losses = -gradient.gather(1, gold).clamp(min=1e-37).log()
    if smoothing:
        losses += smoothing * (fp32_logits.gather(1, gold) - fp32_logits.mean(-1, keepdim=True))
    other_terms, gold_share, soft_targets = torch.zeros_like(losses), 1.0, None
    if teacher_logits is not None:
        divergences, soft_targets = _distil(gradient, fp32_logits, teacher_logits.float(), objective.temperature)
        other_terms += objective.distillation * (divergences - losses)
        gold_share -= objective.distillation
    if objective.r_drop:
        other_terms += _add_r_drop(gradient, fp32_logits, objective.r_drop)
    if soft_targets is not None:
        gradient.sub_(soft_targets, alpha=objective.distillation)
    if smoothing:
        gradient -= gold_share * smoothing / logits.shape[1]
    gradient.scatter_(1, gold, gradient.gather(1, gold) - gold_share * (1 - smoothing))
    logits.copy_(gradient.mul_(row_scale))
    return torch.cat([losses, other_terms], dim=1)


def _distil(probabilities: Tensor, logits: Tensor, teacher_logits: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """T^2 * KL(q || p) as [rows, 1], for the teacher's q and the student's p at the temperature T.

    Also returns the targets t for which its gradient, T * (p - q), is `probabilities` - t. At T = 1 they are q.
    """
    p = probabilities
    if temperature != 1:
        logits, teacher_logits = logits / temperature, teacher_logits / temperature
        p = logits.softmax(-1)
    q = teacher_logits.softmax(-1)
    offset = _log_normalizer(logits, p) - _log_normalizer(teacher_logits, q)
    divergences = teacher_logits.sub_(logits).mul_(q).sum(-1, keepdim=True) + offset
    targets = q if temperature == 1 else torch.add(probabilities, q.sub_(p), alpha=temperature)
    return temperature**2 * divergences, targets


def _log_normalizer(logits: Tensor, probabilities: Tensor) -> Tensor:
    """logsumexp as [rows, 1], read off the likeliest token so that no exponential is taken again."""
    return logits.amax(-1, keepdim=True) - probabilities.amax(-1, keepdim=True).log()


def _add_r_drop(probabilities: Tensor, logits: Tensor, weight: float) -> Tensor:
    """R-Drop's term is `weight` times the mean of KL(p || q) and KL(q || p), for each pair of rows p and q.

    Adds its gradient to `probabilities`, and returns [rows, 1] values that sum to it.
    """
    p, q = probabilities[::2], probabilities[1::2]
    ratio, gap = logits[::2].sub_(logits[1::2]), p - q  # log(p / q), but for a constant that cancels out
    terms = []
    for own, step in ((p, weight / 2), (q, -weight / 2)):
        weighted = own * ratio
        terms.append(step * weighted.sum(-1, keepdim=True))
        own.mul_(1 - terms[-1]).add_(weighted.add_(gap), alpha=step)
    return torch.stack(terms, dim=1).flatten(0, 1)


def _accumulate(total: Tensor, part: Tensor) -> None:
    """A CPU first converts all of `part`, so it is given pieces that stay in cache."""
    rows = max(TILE_LOGITS[total.device.type] // total.shape[1], 1)
    for piece, addend in zip(total.split(rows), part.split(rows), strict=True):
        piece += addend
