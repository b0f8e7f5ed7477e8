"""FSDP2 in real processes, on gloo, against runs in one process."""

import functools
import sys

import pytest
import torch

import nmt
from nmt.checkpoint.checkpoints import Checkpoints
from nmt.config.request import Request
from nmt.errors import Interrupted, RunError
from nmt.interop.yanmtt.commands import translated
from nmt.models.factory import load_weights
from nmt.models.folder import read_info
from nmt.models.weights import WEIGHTS, save_weights, stream_weights
from nmt.planning import memory
from nmt.planning.plan import make_plan
from nmt.runtime.devices import choose_device
from tests.family_folders import save_stock_folder
from tests.helpers import (
    SignalAt,
    assert_same_bits,
    final_weights,
    last_checkpoint,
    pair,
    rows,
    sample_pair,
    settings,
    transformers_outputs,
)
from tests.training.launching import SMALL_MODEL, job, launch
from tests.training.same_updates import assert_same_updates

SHARDED = "train.sharding=fsdp"
UNEVEN = SHARDED, "train.micro_batch_tokens=45"  # so small a micro-batch gives the processes different numbers of them
TAUGHT = f"model.teacher={SMALL_MODEL}", "train.r_drop=1", "train.steps=2"
KINDS = {
    "muon": ["train.optimizer=muon"],
    "lora": ["model.lora_rank=2", "train.recompute=true"],
}


def shard_files(folder):
    return sorted(path.name for path in last_checkpoint(folder).folder.glob("optimizer*"))


@pytest.mark.slow
def test_updates_and_dev_scores_are_the_same_as_a_run_goes_from_one_process_to_three_shards_to_two_and_back(tmp_path):
    """So are those of new models of two families, and under a teacher."""
    train, dev = [sample_pair(tmp_path, 7)], [sample_pair(tmp_path, 5, "dev")]

    def tuned(folder, kind, *overrides):
        sizes = "train.steps=8", "train.validate_every=4", "train.batch_tokens=128", "train.lr=0.001"
        model = {"init": SMALL_MODEL, "dropout": 0}
        return settings(tmp_path / folder, *sizes, *KINDS[kind], *overrides, model=model, train=train, dev=dev)

    def new(folder, *overrides):
        return settings(
            tmp_path / folder, "model.dropout=0", "train.batch_tokens=128", *TAUGHT, *overrides, train=train
        )

    for kind in KINDS:
        with pytest.raises(Interrupted):
            nmt.finetune(tuned(kind, kind), callbacks=[SignalAt(1)])
    others = {
        3: {"mbart": job(new("mbart", *UNEVEN))},
        2: {"t5": job(new("t5", *UNEVEN, "model.architecture=t5")), "ddp": job(new("ddp"))},
    }
    for processes, more in others.items():
        launch(processes, tmp_path, **{k: job(tuned(k, k, *UNEVEN), ("SIGUSR1", 1, 2)) for k in KINDS}, **more)
        for kind in KINDS:
            assert shard_files(tmp_path / kind) == [f"optimizer-{n}-of-{processes}.pt" for n in range(processes)]

    for kind in KINDS:
        sharded_save, lines = last_checkpoint(tmp_path / kind), ["A cook found the ball."]
        assert sharded_save.state.step == 6
        assert transformers_outputs(sharded_save.folder, lines) == nmt.load(sharded_save.folder).generate(lines)
        nmt.finetune(tuned(kind, kind))
        assert shard_files(tmp_path / kind) == ["optimizer.pt"]
        assert_same_updates(tmp_path / kind, nmt.finetune(tuned(f"{kind}-alone", kind)))
    alone = nmt.finetune(new("mbart-alone"))
    assert_same_updates(tmp_path / "mbart", alone)
    assert_same_updates(tmp_path / "ddp", alone)
    assert_same_updates(tmp_path / "t5", nmt.finetune(new("t5-alone", "model.architecture=t5")))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads peak memory from /proc")
def test_no_fault_in_one_shard_costs_a_checkpoint_and_no_process_ever_holds_the_whole_model(tmp_path):
    def sharded(name, *overrides, **data):
        return settings(tmp_path / name, SHARDED, *overrides, **data)

    sizes = "model.d_model=256", "model.ffn_dim=2048", "model.encoder_layers=8", "model.decoder_layers=8"
    options = "train.steps=1", "train.optimizer=adamw", "train.batch_tokens=64", "generate.max_length=3"
    deep = functools.partial(sharded, "deep", *sizes, *options, dev=[sample_pair(tmp_path, 2, "dev")])
    saving = "train.steps=6", "train.save_every=2"
    outcomes = launch(
        2,
        tmp_path,
        straight=job(sharded("straight", *saving)),
        overflow=job(sharded("overflow", "train.precision=fp16", "train.steps=10"), ("overflow-in-shard", 1, 8)),
        ruined=job(sharded("ruined", "train.save_every=1"), ("ruin", 1, 2)),
        full_disk=job(sharded("full-disk", "train.save_every=1"), ("full-disk", 0, 2)),
        deep=job(deep(), watches_memory=True),
        killed=job(sharded("killed", *saving), ("kill-in-save", 1, 3)),
    )

    assert (tmp_path / "overflow" / "train.log").read_text().count("Skipped an update") == 1
    assert [row["step"] for row in rows(tmp_path / "overflow")] == list(range(1, 11))
    assert last_checkpoint(tmp_path / "overflow").state.loss_scale["scale"] < 2**16  # that of the other process
    assert all(tensor.isfinite().all() for tensor in final_weights(tmp_path / "overflow").values())

    assert all("its weights are not finite" in each["error"] for each in outcomes["ruined"])
    assert all("No space left on device. The last good" in each["error"] for each in outcomes["full_disk"])
    assert Checkpoints(tmp_path / "ruined").steps() == Checkpoints(tmp_path / "full-disk").steps() == [1]

    whole_model = 4 * nmt.info(tmp_path / "deep").sizes["parameters"]
    for each in outcomes["deep"]:
        assert each["create"] + each["shard"] < 0.8 * whole_model
        assert each["validate"] < 0.8 * whole_model
        assert each["save"] < 0.2 * whole_model

    assert Checkpoints(tmp_path / "killed").steps() == [2]
    launch(2, tmp_path, resumed=job(sharded("killed", *saving)))
    assert_same_bits(tmp_path / "killed", tmp_path / "straight")
    assert not list((tmp_path / "killed").rglob("*.partial"))


@pytest.mark.parametrize("kind", ["marian_separate", "mt5", "nllb"])
def test_weights_written_one_by_one_are_the_bytes_that_safetensors_writes(tmp_path, kind):
    folder = save_stock_folder(tmp_path, kind)
    weights = load_weights(folder, read_info(folder).config)
    save_weights(weights, folder)
    expected = (folder / WEIGHTS).read_bytes()
    stream_weights(
        iter(weights.items()), {name: torch.empty_like(x, device="meta") for name, x in weights.items()}, folder
    )
    assert (folder / WEIGHTS).read_bytes() == expected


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


def test_yanmtts_flag_asks_for_it():
    source, target = pair("train").values()
    data = ["--train_src", source, "--train_tgt", target, "--train_slang", "en", "--train_tlang", "de"]
    [command] = translated("train", [*data, "--pretrained_model", SMALL_MODEL, "--use_fsdp"])
    assert 'train.sharding="fsdp"' in command
