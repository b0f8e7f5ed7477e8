"""Whole runs on one GPU and on two, against the same runs on the CPU."""

import pytest
import torch

import nmt
from tests.helpers import final_weights, last_checkpoint, rows, sample_pair, settings
from tests.training.launching import SMALL_MODEL, job, launch
from tests.training.same_updates import assert_same_updates

pytestmark = pytest.mark.gpu

FAST = "device=cuda", "train.kernels=fast"
SHARDED = *FAST, "train.sharding=fsdp"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("gpu")


@pytest.fixture(scope="module")
def new(folder):
    """The settings of a new model under a teacher, by the run's name."""
    options = f"model.teacher={SMALL_MODEL}", "model.dropout=0", "train.steps=4", "train.validate_every=4"
    dev = [sample_pair(folder, 6, "dev")]
    return lambda name, *more: settings(folder / name, *options, "generate.max_length=3", *more, dev=dev)


@pytest.fixture(scope="module")
def on_cpu(new):
    return nmt.finetune(new("cpu"))


@pytest.fixture(scope="module")
def tuned(folder):
    options = "train.steps=2", "train.lr=0.001", "train.validate_every=2", "train.batch_tokens=64"
    search = "generate.max_length=3", "generate.beam=32"
    model, dev = {"init": SMALL_MODEL, "dropout": 0}, [sample_pair(folder, 10, "test")]
    return lambda name, *more: settings(folder / name, *options, *search, *more, model=model, dev=dev)


@pytest.fixture(scope="module")
def launched(folder, new, tuned):
    """Makes the runs that need processes of their own, on two GPUs if there are two. Returns their names."""
    processes = min(torch.cuda.device_count(), 2)
    overflowing = *FAST, "train.precision=fp16", "train.steps=8", "train.batch_tokens=64"
    jobs = {
        "overflow": job(settings(folder / "overflow", *overflowing), ("overflow", processes - 1, 7)),
        "ddp-bf16": job(new("ddp-bf16", *FAST, "train.precision=bf16")),
        "fsdp-bf16": job(new("fsdp-bf16", *SHARDED, "train.precision=bf16")),
        "fsdp-fp16": job(new("fsdp-fp16", *SHARDED, "train.precision=fp16")),
        # One emulated GPU has so little memory that, left to itself, it would train and decode in smaller batches.
        "fsdp-fp32": job(tuned("fsdp-fp32", *SHARDED), gpu_bytes=[80 * 10**9, 4 * 10**6]),
    }
    unable = ["bf16"] * (not torch.cuda.is_bf16_supported(including_emulation=False)) + ["fsdp"] * (processes < 2)
    possible = {name: each for name, each in jobs.items() if not any(word in name for word in unable)}
    return launch(processes, folder, **possible).keys()


def assert_learns_alike(run, reference):
    for key in ("loss", "dev_loss"):
        assert [row[key] for row in rows(run, key)] == pytest.approx(
            [row[key] for row in rows(reference, key)], abs=0.1
        )
    assert rows(run)[-1]["loss"] < rows(run)[0]["loss"] - 0.1
    if "fp16" not in str(run):  # which may pass over batches while it finds its loss scale
        assert rows(run)[0]["grad_norm"] == pytest.approx(rows(reference)[0]["grad_norm"], rel=0.03)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_gpu_learns_as_the_cpu_does(new, on_cpu, precision):
    assert_learns_alike(nmt.finetune(new(precision, "device=cuda", f"train.precision={precision}")).folder, on_cpu)


@pytest.mark.parametrize("name", ["ddp-bf16", "fsdp-bf16", "fsdp-fp16"])
def test_processes_on_gpus_learn_as_the_cpu_does_with_the_fast_kernels(folder, launched, on_cpu, name):
    if name not in launched:
        pytest.skip("needs two GPUs")
    assert_learns_alike(folder / name, on_cpu)
    assert "aligned loss" in (folder / name / "train.log").read_text().partition("Kernels")[2].partition(";")[0]


def test_sharded_gpus_of_unequal_memory_make_the_cpus_updates_and_dev_scores(folder, launched, tuned):
    if "fsdp-fp32" not in launched:
        pytest.skip("needs two GPUs")
    assert_same_updates(folder / "fsdp-fp32", nmt.finetune(tuned("tuned-on-cpu")))


def test_an_fp16_overflow_on_one_gpu_is_skipped_by_all(folder, launched):
    run = folder / "overflow"
    assert (run / "train.log").read_text().count("Skipped an update") == 1
    assert [row["step"] for row in rows(run)] == list(range(1, 9))
    assert last_checkpoint(run).state.loss_scale["scale"] < 2**16
    assert all(tensor.isfinite().all() for tensor in final_weights(run).values())
