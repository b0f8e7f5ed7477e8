"""Runs in real processes, under torchrun."""

import os
import resource
import signal
import socket
from pathlib import Path

import pytest
from filelock import FileLock

import nmt
from nmt.checkpoint.checkpoints import Checkpoints
from tests.helpers import (
    DATA,
    ROOT,
    assert_same_bits,
    command,
    config_file,
    final_weights,
    has_reached,
    last_checkpoint,
    lines_of,
    rows,
    run,
    running,
    sample_pair,
    settings,
    wait_for,
)
from tests.training.same_updates import assert_same_updates
from tests.warm import warm_programs

FAULTY = Path(__file__).with_name("faulty.py")


@pytest.fixture(scope="module")
def uneven(tmp_path_factory, trained):
    """Settings with noise, two corpora and five dev lines, and their run in one process and one pass."""
    folder = tmp_path_factory.mktemp("uneven")
    data = {
        "train": [sample_pair(folder, 7), {"text": str(DATA / "mono.dev.de")}],
        "dev": [sample_pair(folder, 5, "dev")],
    }

    def configure(output, *overrides):
        model = {"init": str(trained), "dropout": 0}  # an untrained model's beams tie, and rounding would pick one
        return settings(output, "train.steps=6", "train.validate_every=3", *overrides, model=model, **data)

    return configure, nmt.finetune(configure(folder / "reference")).folder


@pytest.mark.parametrize(("processes", "micro"), [(1, 40), (2, "null"), (3, 45)])
def test_updates_and_dev_scores_are_the_same_on_any_split(uneven, tmp_path, processes, micro):
    configure, reference = uneven
    config = configure(tmp_path / "run", f"train.micro_batch_tokens={micro}")
    warm = processes != 2  # forked processes would agree on the order of a set, as they have one hash seed
    result = run(config_file(config), processes=processes, script=ROOT / "scripts" / "finetune.py", warm=warm)
    assert f"x {processes}, fp32" in result.stderr
    assert [row["step"] for row in rows(reference, "dev_bleu")] == [0, 3, 6]
    assert_same_updates(config.output, reference)


@pytest.mark.slow
def test_processes_with_nothing_to_do_keep_step_and_an_epoch_is_each_example_once(tmp_path):
    corpus, one_epoch = sample_pair(tmp_path, 7), ("train.steps=null", "train.epochs=1", "model.dropout=0")
    options = *one_epoch, "train.batch_tokens=null", "train.batch_examples=2", "train.optimizer=adamw"
    reference = nmt.pretrain(settings(tmp_path / "reference", *options, train=[corpus]))
    config = settings(tmp_path / "run", *options, train=[corpus])
    run(config_file(config), processes=3, script=ROOT / "scripts" / "pretrain.py")
    assert_same_updates(config.output, reference)
    targets = nmt.load(reference).info.tokenizer.encode(lines_of(corpus["target"]))
    assert rows(config.output)[-1]["tokens"] == sum(len(ids) + 1 for ids in targets)


@pytest.mark.slow
def test_a_signal_to_one_process_stops_all_and_another_count_resumes_with_the_same_examples(uneven, tmp_path):
    configure, reference = uneven
    file = config_file(configure(tmp_path / "run"))
    stopped = run("SIGUSR1", 1, 2, "finetune", file, processes=2, script=FAULTY, check=False)
    assert "saved at step 2" in stopped.stderr
    assert run("SIGTERM", 0, 2, "finetune", file, script=FAULTY, check=False).returncode == 128 + 15
    assert last_checkpoint(tmp_path / "run").state.step == 4
    run("finetune", file, processes=2)
    assert_same_updates(tmp_path / "run", reference)


@pytest.mark.parametrize("processes", [None, pytest.param(3, marks=pytest.mark.slow)])
def test_a_kill_during_a_save_costs_nothing_but_time(tmp_path, processes):
    options = "train.steps=8", "train.save_every=2"
    straight, killed = (config_file(settings(tmp_path / name, *options)) for name in ("straight", "killed"))
    run("finetune", straight, processes=processes, warm=bool(processes))
    assert run("kill-in-save", 0, 5, "finetune", killed, processes=processes, script=FAULTY, check=False).returncode
    assert Checkpoints(tmp_path / "killed").steps() == [2, 4]
    assert list((tmp_path / "killed" / "checkpoints").glob(".*.partial"))
    run("finetune", killed, processes=processes)
    assert_same_bits(tmp_path / "killed", tmp_path / "straight")
    assert [row["loss"] for row in rows(tmp_path / "killed")] == [row["loss"] for row in rows(tmp_path / "straight")]
    assert not list((tmp_path / "killed").rglob("*.partial"))


def test_a_failed_write_keeps_the_previous_checkpoint(tmp_path):
    file = config_file(settings(tmp_path / "run"))
    nmt.finetune(file)
    limit = (Checkpoints(tmp_path / "run").path(3) / "optimizer.pt").stat().st_size - 1000

    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    result = run("finetune", file, "train.steps=5", check=False, preexec_fn=small_files)
    assert result.returncode == 1
    assert "File too large. The last good checkpoint is" in result.stderr
    assert "Traceback" not in result.stderr
    assert last_checkpoint(tmp_path / "run").state.step == 3
    assert nmt.finetune(file, ["train.steps=5"]).step == 5


def test_an_fp16_overflow_on_one_process_is_skipped_by_all(tmp_path):
    file = config_file(settings(tmp_path / "run", "train.precision=fp16", "train.steps=12"))
    result = run("overflow", 1, 8, "finetune", file, processes=2, script=FAULTY)
    assert result.stderr.count("Skipped an update") == 1
    assert [row["step"] for row in rows(tmp_path / "run")] == list(range(1, 13))
    assert last_checkpoint(tmp_path / "run").state.loss_scale["scale"] < 2**16
    assert all(tensor.isfinite().all() for tensor in final_weights(tmp_path / "run").values())


def two_nodes(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as server:
        meeting = ["--master-addr=127.0.0.1", f"--master-port={server.getsockname()[1]}"]
    launcher = [warm_programs() / "torchrun", "--nnodes=2", "--nproc-per-node=1", *meeting]
    with running([*launcher, "--node-rank=0", *arguments]) as a, running([*launcher, "--node-rank=1", *arguments]) as b:
        return [(node.communicate(timeout=120)[1], node.returncode) for node in (a, b)]


@pytest.mark.slow
def test_when_one_of_two_nodes_fails_both_exit_with_its_error_and_the_run_resumes(uneven, tmp_path):
    configure, reference = uneven
    file = config_file(configure(tmp_path / "run"))
    (first, first_code), (_, second_code) = two_nodes(FAULTY, "crash", "1", "5", "finetune", file)
    assert first_code and second_code
    assert "Process 1 failed with ZeroDivisionError: injected" in first
    assert [code for _, code in two_nodes("-m", "nmt", "finetune", file)] == [0, 0]
    assert_same_updates(tmp_path / "run", reference)


@pytest.mark.slow
def test_when_one_of_two_nodes_is_killed_the_other_exits(tmp_path):
    file = config_file(settings(tmp_path / "run", "train.steps=1000000"))
    (first, code), _ = two_nodes(FAULTY, "SIGKILL", "1", "3", "finetune", file)
    assert code
    assert "Another process was killed or lost" in first


@pytest.mark.slow
@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_ending_the_launcher_saves_and_leaves_no_process_behind(tmp_path, how):
    folder = tmp_path / "run"
    with running(command("finetune", config_file(settings(folder, "train.steps=1000000")), processes=2)) as launcher:
        wait_for(has_reached(folder, 3), launcher)
        getattr(launcher, how)()
        launcher.communicate(timeout=60)  # the pipe closes when the last process has gone
    with FileLock(folder / ".lock", timeout=0):
        assert last_checkpoint(folder).state.step == rows(folder)[-1]["step"]


@pytest.mark.slow
def test_under_minutes_all_processes_follow_one_clock(tmp_path):
    budget = "train.steps=null", "train.minutes=0.02", "generate.max_length=8"
    file = config_file(settings(tmp_path / "run", *budget, dev=[sample_pair(tmp_path, 8, "dev")]))
    run("finetune", file, processes=2)
    assert rows(tmp_path / "run")[-1]["step"] == rows(tmp_path / "run", "dev_loss")[-1]["step"]


def test_a_refusal_is_printed_once_however_many_processes_meet_it(tmp_path):
    file = config_file(settings(tmp_path / "run", "data.train.0.target=missing.de"))
    result = run("finetune", file, processes=2, check=False)
    assert result.returncode
    assert result.stderr.count("missing.de does not exist") == 1


@pytest.mark.slow
def test_accelerate_launches_the_same_run(uneven, tmp_path):
    configure, reference = uneven
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launcher = [
        warm_programs() / "python",
        "-m",
        "accelerate.commands.launch",
        "--multi_gpu",
        "--num_processes=2",
        f"--main_process_port={port}",
    ]
    with running([*launcher, "-m", "nmt", "finetune", config_file(configure(tmp_path / "run"))]) as process:
        assert "x 2, fp32" in process.communicate(timeout=120)[1]
    assert_same_updates(tmp_path / "run", reference)


@pytest.mark.slow
def test_the_slurm_job_saves_and_requeues_when_warned(tmp_path, monkeypatch):
    """Two small scripts stand in for Slurm's commands."""
    stand_ins = {"srun": 'shift; exec "$@"', "scontrol": '[ "$1" = show ] && echo localhost || echo "$@" >&2'}
    for name, body in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{warm_programs()}:{os.environ['PATH']}")
    for name, value in {
        "JOB_ID": "4711",
        "JOB_NODELIST": "localhost",
        "JOB_NUM_NODES": "1",
        "GPUS_ON_NODE": "2",
    }.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    folder = tmp_path / "run"
    with running(
        ["bash", ROOT / "scripts" / "slurm.sh", "finetune", config_file(settings(folder, "train.steps=1000000"))]
    ) as job:
        wait_for(has_reached(folder, 3), job)
        job.send_signal(signal.SIGUSR1)
        assert job.communicate(timeout=60)[1].endswith("requeue 4711\n")
    assert last_checkpoint(folder).state.step == rows(folder)[-1]["step"]
