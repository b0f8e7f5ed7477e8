from dataclasses import replace

import pytest
import torch
import transformers

from nmt.checkpoint.state import State
from nmt.data.sampler import Cursor
from nmt.planning.budget import BatchSize, Budget
from nmt.planning.recipe import Recipe
from nmt.runtime.distributed import Cluster
from nmt.training.optimizer import MUON_MOMENTUM, Muon, orthogonalize
from nmt.training.schedule import Schedule


def schedule_of(name="linear", **budget):
    unused = dict.fromkeys(
        ("lora_rows_lr_scale", "weight_decay", "warmup_steps", "label_smoothing", "dropout", "r_drop"), 0
    )
    fixed = {"batch": BatchSize(examples=1), "precision": "fp32", "optimizer": "adamw", "timed_warmup": False}
    return Schedule(Recipe(budget=Budget(**budget), lr=1.0, schedule=name, augment=[], **fixed, **unused), 1)


@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        ("linear", "linear", {}),
        ("cosine", "cosine", {}),
        ("inverse_sqrt", "inverse_sqrt", {}),
        ("constant", "constant_with_warmup", {}),
        ("wsd", "warmup_stable_decay", {"num_decay_steps": 20, "decay_type": "linear"}),
    ],
)
def test_rates_follow_the_schedules_of_transformers(ours, theirs, options):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    [expected] = transformers.get_scheduler(theirs, optimizer, 10, 110, options).lr_lambdas
    schedule = schedule_of(ours, steps=110)
    rates = [schedule.lr(State(Cursor.start([1]), step=step, warmup_steps=10)) for step in range(110)]
    # Their first update has a rate of 0, and ours wastes none.
    assert rates[:10] == pytest.approx([expected(step) for step in range(1, 11)])
    assert rates[10:] == pytest.approx([expected(step + (ours == "inverse_sqrt")) for step in range(10, 110)])


def test_a_plateau_halves_the_rate_after_two_validations_without_a_best():
    schedule, state = schedule_of("plateau", steps=99), State(Cursor.start([1]), step=5)
    state.warmup_steps, rates = 1, []
    for figure in (1, 2, 2, 1, 3, 0, 0):
        state.record_validation([figure], {}, 0.1)
        rates.append(schedule.lr(state))
    assert rates == [1, 1, 1, 0.5, 0.5, 0.5, 0.25]


@pytest.mark.parametrize("shape", [(16, 48), (48, 16), (300, 400)])
def test_orthogonalizing_keeps_the_singular_vectors_and_levels_the_values(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    matrix = left * torch.logspace(-3, -4.5, min(shape)) @ right
    values = left.T @ orthogonalize(matrix[None])[0] @ right.T
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-3, rtol=0)
    assert (values.diag() - 1).abs().max() < 0.25


def test_muon_steps_as_torchs_own_does():
    torch.manual_seed(0)
    start = [torch.randn(shape) for shape in [(16, 48), (48, 16), (16, 48)]]
    ours, theirs = ([matrix.clone().requires_grad_() for matrix in start] for _ in range(2))
    muon = Muon(ours, 0.1, torch.float32, Cluster("cpu"))
    for group in muon.param_groups:
        group.update(lr=0.1)
    exact = {"ns_coefficients": (1.5, -0.5, 0), "ns_steps": 12}  # converges, where the usual quintic does not
    reference = torch.optim.Muon(theirs, 0.1, 0.1, MUON_MOMENTUM, adjust_lr_fn="match_rms_adamw", **exact)
    for _ in range(3):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        muon.step()
        reference.step()
    for a, b, before in zip(ours, theirs, start, strict=True):
        assert (a - b).norm() < 0.15 * (b - before).norm()


def test_slow_validations_do_not_eat_a_budget_in_minutes():
    schedule, state = (
        schedule_of(minutes=10),
        State(Cursor.start([1.0]), step=5, next_validation_seconds=400),
    )
    due = [schedule.validation_due(replace(state, seconds=seconds)) for seconds in (310, 410)]
    assert due == [False, True]
    assert schedule.validation_due(replace(state, seconds=600, next_validation_seconds=900))
