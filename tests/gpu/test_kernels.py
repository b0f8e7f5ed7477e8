"""The fast kernels, the start-up check that guards them, and what they save."""

import logging
import time
from functools import partial
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import nmt
from benchmarks.emulated import Meter
from nmt.models import casts, loss, transformer, varlen
from nmt.models.batch import Batch
from nmt.models.config import TransformerConfig
from nmt.models.factory import create_model
from nmt.models.kernels import Kernels
from nmt.ragged import Ragged
from tests.family_models import random_sides
from tests.helpers import rows, settings
from tests.training.launching import SMALL_MODEL

pytestmark = pytest.mark.gpu

SIZES = {"vocab_size": 50, "d_model": 32, "heads": 2, "ffn_dim": 24, "encoder_layers": 1, "decoder_layers": 2}
CASTS = (casts, "_concatenated_copies"), (transformer, "cast_table")
ALL = "pinned batches, varlen attention, layer casts, aligned loss"


def relative_errors(model, sides, objective, kernels, dtype):
    """Of the loss and of the whole gradient, against the same model's on the CPU in fp32."""
    results = []
    for device, used in (("cpu", Kernels()), ("cuda", kernels)):
        batch = Batch.build(*map(Ragged.from_lists, sides), torch.device(device), bool(objective.r_drop), used)
        with torch.autocast(device, dtype, enabled=device == "cuda"):
            total = model.to(device)(batch, objective).total
        gradients = torch.autograd.grad(total, [*model.parameters()])
        results.append((total.detach().cpu(), torch.cat([gradient.flatten() for gradient in gradients]).cpu()))
    return [float((actual - expected).norm() / expected.norm()) for expected, actual in zip(*results, strict=True)]


@pytest.mark.parametrize(
    ("architecture", "r_drop", "recompute"), [("mbart", 0, False), ("bart", 2, True), ("t5", 0, False)]
)
def test_the_fast_kernels_in_fp16_give_the_cpus_loss_and_gradients(monkeypatch, architecture, r_drop, recompute):
    monkeypatch.setattr(loss, "TILE_LOGITS", {"cpu": 1, "cuda": 2000})  # several blocks and tiles
    monkeypatch.setattr(loss, "block_rows", lambda *sizes: 90)
    torch.manual_seed(0)
    model = create_model(TransformerConfig(**SIZES, architecture=architecture, activation="gelu"))
    model.final_logits_bias.normal_()
    model.encoder.recompute = model.decoder.recompute = recompute
    kernels = Kernels(True, architecture != "t5" and torch.cuda.get_device_capability()[0] >= 8, True, True)
    sides = random_sides([(70, 9), (7, 80), (1, 1), (3, 6), (8, 2)])
    errors = relative_errors(model, sides, loss.Objective(0.1, r_drop), kernels, torch.float16)
    assert max(errors) < 0.005


@pytest.fixture
def choice(tmp_path, caplog):
    """Makes a run, and returns what it says of its kernels."""

    def train(*overrides, name="run", callbacks=()):
        caplog.clear()
        with caplog.at_level(logging.INFO, "nmt"):
            defaults = "device=cuda", "train.precision=auto", "train.steps=1", "train.batch_tokens=128"
            nmt.finetune(settings(tmp_path / name, *defaults, *overrides), callbacks=callbacks)
        return "".join(line.removeprefix("Kernels  ") for line in caplog.messages if line.startswith("Kernels"))

    return train


def test_a_bf16_run_keeps_all_kernels_and_learns_as_a_plain_one(choice, tmp_path):
    assert choice("train.kernels=fast", "model.dropout=0", "train.steps=3", "train.micro_batch_tokens=48") == ALL
    assert choice("train.kernels=plain", "model.dropout=0", "train.steps=3", name="plain") == ""
    fast, plain = ([row["loss"] for row in rows(tmp_path / name)] for name in ("run", "plain"))
    assert fast == pytest.approx(plain, abs=0.02)


@pytest.mark.parametrize(
    ("major", "setting", "expected"),
    [
        (7, "model.freeze=[encoder]", "pinned batches, layer casts, aligned loss"),
        (8, "model.dropout=0.3", ALL),
        (9, "model.architecture=t5", "pinned batches, layer casts, aligned loss"),
        (9, "model.attention_dropout=0.1", "pinned batches, layer casts, aligned loss"),
        (9, "train.precision=fp32", "pinned batches"),
    ],
)
def test_only_the_kernels_that_suit_the_run_are_tried(emulated, choice, major, setting, expected):
    emulated.major = major
    assert choice("train.kernels=fast", setting) == expected


def test_weights_are_cast_to_bf16_once_for_all_micro_batches_of_an_update(choice, monkeypatch):
    spies = {name: mock.Mock(wraps=getattr(owner, name)) for owner, name in CASTS}
    for owner, name in CASTS:
        monkeypatch.setattr(owner, name, spies[name])
    forgets_the_check = SimpleNamespace(on_start=lambda run: [spy.reset_mock() for spy in spies.values()])
    options = "train.kernels=fast", "train.steps=2", "train.micro_batch_tokens=48"
    choice(*options, callbacks=[forgets_the_check])
    assert [spy.call_count for spy in spies.values()] == [2 * 2, 2]  # two layers and one table, in two updates


def test_lora_in_bf16_keeps_all_kernels(choice):
    assert choice("train.kernels=fast", f"model.init={SMALL_MODEL}", "model.lora_rank=2") == ALL


def not_causal(attend, *arguments, **options):
    return attend(*arguments, **options | {"causal": False})


def no_gradient_for_keys(attend, queries, keys, *arguments, **options):
    return attend(queries, keys.detach() + 0 * keys, *arguments, **options)


def nan_gradient(attend, queries, *arguments, **options):
    queries.register_hook(lambda gradient: gradient * torch.nan)
    return attend(queries, *arguments, **options)


def renamed_argument(attend, *arguments, **options):
    return attend(*arguments, is_causal=True)


def slow(attend, *arguments, **options):
    time.sleep(0.1)
    return attend(*arguments, **options)


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        (not_causal, "gave other results"),
        (no_gradient_for_keys, "gave other results"),
        (nan_gradient, "gave other results"),
        (renamed_argument, "failed (TypeError"),
        (slow, "took"),
    ],
)
def test_a_bf16_kernel_made_wrong_or_slow_is_dropped(choice, monkeypatch, fault, verdict):
    faulty = mock.Mock(wraps=partial(fault, varlen.flash_attention))
    monkeypatch.setattr(varlen, "flash_attention", faulty)
    forgets_the_check = SimpleNamespace(on_start=lambda run: faulty.reset_mock())
    said = choice(f"train.kernels={'auto' if fault is slow else 'fast'}", callbacks=[forgets_the_check])
    assert f"; not varlen attention, which {verdict}" in said
    assert not faulty.called


def test_a_loss_kernel_that_forgets_label_smoothing_is_dropped(choice, monkeypatch):
    right = loss._half_logits_to_gradient
    monkeypatch.setattr(loss, "_half_logits_to_gradient", lambda *given: right(*given[:-1], loss.PLAIN))
    assert "not aligned loss, which gave other results" in choice("train.kernels=fast")


@pytest.mark.parametrize(("optimizer", "precision", "most"), [("adamw", "fp16", 800), ("muon", "bf16", 900)])
def test_an_update_of_twelve_layers_takes_few_launches_and_one_sync(emulated, tmp_path, optimizer, precision, most):
    emulated.computes = False
    sizes = "model.d_model=128", "model.ffn_dim=512", "model.encoder_layers=6", "model.decoder_layers=6"
    train = f"train.optimizer={optimizer}", f"train.precision={precision}", "train.kernels=fast", "train.r_drop=0"
    counts = Meter(2).measure(settings(tmp_path, "device=cuda", *sizes, *train))
    assert counts["launches"] <= most
    assert counts["syncs"] == 1
