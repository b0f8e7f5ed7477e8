"""The dry run, and what happens when memory runs out all the same."""

import itertools
from unittest import mock

import pytest
import torch

import nmt
from benchmarks.emulated import Meter
from nmt.errors import RunError
from nmt.models.transformer import Transformer
from nmt.training.engine import Engine
from nmt.training.optimizer import ModelOptimizer
from tests.helpers import own_pair, settings
from tests.training.same_updates import assert_same_updates


@pytest.mark.gpu
@pytest.mark.parametrize("setting", ["train.kernels=plain", "train.kernels=fast", "train.micro_batch_tokens=900"])
def test_the_dry_run_peaks_above_real_updates_of_very_uneven_lengths(emulated, tmp_path, setting):
    emulated.computes, emulated.major = False, 9 if "fast" in setting else 7
    lines = [" ".join(["cook"] * (60 if number % 50 == 0 else 1 + number % 9)) for number in range(3000)]
    options = "device=cuda", "train.precision=auto", "train.batch_tokens=2048", "train.steps=100", "model.d_model=128"
    corpus = own_pair(tmp_path, lines, [line.replace("cook", "Koch") for line in lines])
    more = "data.augment=[]", "train.kernels=fast", setting
    peaks = Meter(8).measure(settings(tmp_path / "run", *options, *more, train=[corpus]))
    assert peaks["updates, GB"] <= peaks["dry run, GB"] < 2 * peaks["updates, GB"]


class Squeeze(nmt.Callback):
    """After the first update, another program takes all but a share of what updates need."""

    def __init__(self, gpu, share):
        self.gpu, self.share = gpu, share

    def on_start(self, run):
        self.gpu.reset_counters()

    def on_update(self, run):
        if run.step == 1:
            self.gpu.total_memory = self.gpu.used + self.share * (self.gpu.peak - self.gpu.used)


@pytest.mark.gpu
def test_when_the_gpu_fills_up_in_mid_run_the_updates_stay_the_same(emulated, tmp_path, caplog):
    reference = nmt.finetune(settings(tmp_path / "reference", "model.dropout=0"))
    config = settings(tmp_path / "run", "model.dropout=0", "device=cuda", "train.kernels=plain")
    assert_same_updates(nmt.finetune(config, callbacks=[Squeeze(emulated, 0.6)]), reference)
    assert "Memory ran out. Going on" in caplog.text


def running_out(monkeypatch, in_passes):
    """Memory runs out half way through those backward passes of the updates, counted from 1."""
    update, count = Engine.update, itertools.count(1)

    def fail(gradient):
        if next(count) in in_passes:
            raise torch.OutOfMemoryError

    def squeezed(self, *arguments):
        with self.model.encoder.layers[0].fc1.weight.register_hook(fail):
            return update(self, *arguments)

    monkeypatch.setattr(Engine, "update", squeezed)


def test_half_made_gradients_are_not_counted_twice(tmp_path, monkeypatch):
    reference = nmt.finetune(settings(tmp_path / "reference", "model.dropout=0"))
    running_out(monkeypatch, {2, 4})
    assert_same_updates(nmt.finetune(settings(tmp_path / "run", "model.dropout=0")), reference)


def test_if_not_even_one_example_fits_the_run_stops_with_the_cause(tmp_path, monkeypatch):
    running_out(monkeypatch, range(2, 1000))
    with pytest.raises(RunError, match="Memory ran out on one example"):
        nmt.finetune(settings(tmp_path))


def test_memory_that_runs_out_in_the_optimizer_is_an_error_that_says_how_to_go_on(tmp_path, monkeypatch):
    monkeypatch.setattr(ModelOptimizer, "step", mock.Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(RunError, match="the same command resumes"):
        nmt.finetune(settings(tmp_path))


def test_a_model_that_fits_only_with_activation_checkpointing_gets_it(tmp_path, monkeypatch):
    forward = Transformer.forward

    def needs_recompute(self, *arguments):
        if not self.encoder.recompute:
            raise torch.OutOfMemoryError
        return forward(self, *arguments)

    monkeypatch.setattr(Transformer, "forward", needs_recompute)
    assert nmt.finetune(settings(tmp_path)).step == 3
