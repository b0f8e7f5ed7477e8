"""FSDP2 in real processes, on gloo, against runs in one process."""

from pathlib import Path

import pytest

import nmt
from nmt.checkpoint.checkpoints import Checkpoints
from nmt.config.request import Request
from nmt.errors import RunError
from nmt.interop.yanmtt.commands import translated
from nmt.planning import memory
from nmt.planning.plan import make_plan
from nmt.runtime.devices import choose_device
from tests.helpers import (
    assert_same_bits,
    config_file,
    final_weights,
    last_checkpoint,
    pair,
    rows,
    run,
    sample_pair,
    settings,
    transformers_outputs,
)
from tests.training.same_updates import assert_same_updates

FAULTY, SHARDED = Path(__file__).with_name("faulty.py"), "train.sharding=fsdp"


def shard_files(folder):
    return sorted(path.name for path in last_checkpoint(folder).folder.glob("optimizer*"))


@pytest.mark.slow
@pytest.mark.parametrize("options", [["train.optimizer=muon"], ["model.lora_rank=2", "train.recompute=true"]], ids=str)
def test_a_run_goes_from_one_process_to_three_shards_to_two_and_back_with_the_same_updates(trained, tmp_path, options):
    data = {"train": [sample_pair(tmp_path, 7)], "dev": [sample_pair(tmp_path, 5, "dev")]}

    def configure(name):
        model = {"init": str(trained), "dropout": 0}
        sizes = "train.steps=8", "train.validate_every=4", "train.batch_tokens=128", "train.lr=0.001"
        return settings(tmp_path / name, *sizes, *options, model=model, **data)

    reference, file, folder = nmt.finetune(configure("reference")), config_file(configure("run")), tmp_path / "run"
    run("SIGTERM", 0, 2, "finetune", file, script=FAULTY, check=False)
    for processes in (3, 2):  # so small a micro-batch gives the processes different numbers of them
        overrides = SHARDED, "train.micro_batch_tokens=45"
        result = run("SIGUSR1", 1, 2, "finetune", file, *overrides, processes=processes, script=FAULTY, check=False)
        assert shard_files(folder) == [f"optimizer-{n}-of-{processes}.pt" for n in range(processes)], result.stderr
    assert last_checkpoint(folder).state.step == 6
    sharded_save, lines = last_checkpoint(folder).folder, ["A cook found the ball."]
    assert transformers_outputs(sharded_save, lines) == nmt.load(sharded_save).generate(lines)
    nmt.finetune(file)
    assert shard_files(folder) == ["optimizer.pt"]
    assert_same_updates(folder, reference)


@pytest.mark.slow
def test_a_sharded_run_that_is_killed_in_a_save_ends_with_the_same_bits(tmp_path):
    options = SHARDED, "train.steps=6", "train.save_every=2"
    straight, killed = (config_file(settings(tmp_path / name, *options)) for name in ("straight", "killed"))
    run("finetune", straight, processes=2)
    assert run("kill-in-save", 1, 3, "finetune", killed, processes=2, script=FAULTY, check=False).returncode
    assert Checkpoints(tmp_path / "killed").steps() == [2]
    run("finetune", killed, processes=2)
    assert_same_bits(tmp_path / "killed", tmp_path / "straight")
    assert not list((tmp_path / "killed").rglob("*.partial"))


@pytest.mark.slow
def test_an_fp16_overflow_in_one_shard_is_skipped_by_all(tmp_path):
    file = config_file(settings(tmp_path / "run", SHARDED, "train.precision=fp16", "train.steps=10"))
    result = run("overflow-in-shard", 1, 8, "finetune", file, processes=2, script=FAULTY)
    assert result.stderr.count("Skipped an update") == 1
    assert [row["step"] for row in rows(tmp_path / "run")] == list(range(1, 11))
    assert last_checkpoint(tmp_path / "run").state.loss_scale["scale"] < 2**16  # that of the other process
    assert all(tensor.isfinite().all() for tensor in final_weights(tmp_path / "run").values())


@pytest.mark.slow
def test_weights_that_are_not_finite_in_one_shard_are_never_saved(tmp_path):
    file = config_file(settings(tmp_path / "run", SHARDED, "train.save_every=1"))
    result = run("ruin", 1, 2, "finetune", file, processes=2, script=FAULTY, check=False)
    assert "its weights are not finite" in result.stderr
    assert Checkpoints(tmp_path / "run").steps() == [1]


def test_auto_shards_only_a_model_that_would_not_fit_otherwise(tmp_path, monkeypatch):
    device, config = choose_device("cpu"), settings(tmp_path, "model.d_model=1024", "model.encoder_layers=24")
    plan = make_plan(Request.load(config), "finetune", device, None)
    parameters = plan.info.config.parameters
    monkeypatch.setattr(memory, "free_memory", lambda _: 30 * parameters)
    assert not memory.needs_sharding(plan, device, 4)
    monkeypatch.setattr(memory, "free_memory", lambda _: 12 * parameters)
    assert memory.needs_sharding(plan, device, 4)
    assert not memory.needs_sharding(plan, device, 1)
    assert memory.MemoryEstimate(plan, device, shards=4).fitting_micro_batch(4)
    with pytest.raises(RunError, match="of memory per process"):
        memory.MemoryEstimate(plan, device).fitting_micro_batch(4)


def test_yanmtts_flag_asks_for_it(trained):
    source, target = pair("train").values()
    data = ["--train_src", source, "--train_tgt", target, "--train_slang", "en", "--train_tlang", "de"]
    [command] = translated("train", [*data, "--pretrained_model", str(trained), "--use_fsdp"])
    assert 'train.sharding="fsdp"' in command
