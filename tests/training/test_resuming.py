import json
import logging
import os
import shutil
import signal
from contextlib import contextmanager

import pytest

import nmt
from nmt.checkpoint.checkpoints import Checkpoints
from nmt.errors import Interrupted, NmtError, RunError
from nmt.runtime.files import staged
from nmt.training.engine import Engine
from tests.helpers import DATA, assert_same_bits, last_checkpoint, lines_of, pair, rows, sample_pair, settings


@contextmanager
def during_update(number, action):
    update, count = Engine.update, iter(range(1, 1000))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Engine, "update", lambda *given: (next(count) == number and action(), update(*given))[1])
        yield


def timeless(run):
    return [{name: value for name, value in row.items() if name != "seconds"} for row in rows(run, "step")]


@pytest.mark.parametrize(
    ("stop", "overrides"),
    [
        (signal.SIGTERM, "train.steps=20"),
        (signal.SIGUSR1, "train.steps=20 train.precision=fp16 train.optimizer=adamw"),
        (signal.SIGINT, "train.steps=null train.epochs=0.09 train.schedule=plateau train.lr=0.5 train.patience=4"),
    ],
)
def test_a_signal_saves_and_the_resumed_run_ends_on_the_same_bits(tmp_path, stop, overrides):
    data = {"train": [pair("train"), {"text": str(DATA / "mono.de")}], "dev": [sample_pair(tmp_path, 5, "dev")]}
    options = *overrides.split(), "train.log_every=3", "train.validate_every=2", "generate.max_length=8"
    straight = nmt.finetune(settings(tmp_path / "straight", *options, **data))
    for update in (7, 1):  # between validations, then with one due
        with during_update(update, lambda: os.kill(os.getpid(), stop)), pytest.raises(Interrupted) as interrupted:
            nmt.finetune(settings(tmp_path / "stopped", *options, **data))
    assert interrupted.value.signal == stop
    resumed = nmt.finetune(settings((tmp_path / "stopped").rename(tmp_path / "moved"), *options, **data))

    assert_same_bits(resumed, straight)
    assert (timeless(resumed), resumed.scores) == (timeless(straight), straight.scores)
    assert last_checkpoint(resumed).state.loss_scale == last_checkpoint(straight).state.loss_scale


@pytest.mark.parametrize("name", ["model.safetensors", "optimizer.pt", "checkpoint.json"])
def test_a_damaged_checkpoint_is_passed_over_and_each_step_is_logged_once(tmp_path, caplog, name):
    options = "train.steps=6", "train.save_every=2"
    straight = nmt.finetune(settings(tmp_path / "straight", *options))
    damaged = shutil.copytree(straight, tmp_path / "damaged")
    os.truncate(Checkpoints(damaged).path(6) / name, 100)
    nmt.finetune(settings(damaged, *options))
    assert f"its {name} is damaged" in caplog.text
    assert "Resuming at step 4" in caplog.text
    assert_same_bits(damaged, straight)
    assert timeless(damaged) == timeless(straight)


def test_with_no_intact_checkpoint_the_run_does_not_start_over_its_model(tmp_path):
    nmt.finetune(settings(tmp_path))
    os.truncate(Checkpoints(tmp_path).path(3) / "optimizer.pt", 100)
    with pytest.raises(RunError, match="Every checkpoint"):
        nmt.finetune(settings(tmp_path))
    shutil.rmtree(tmp_path / "checkpoints")
    with pytest.raises(RunError, match="trained model but no checkpoint"):
        nmt.finetune(settings(tmp_path))


def test_a_finished_run_stays_finished_until_its_budget_is_raised(tmp_path, caplog):
    for _ in range(2):
        nmt.finetune(settings(tmp_path))
    nmt.finetune(tmp_path / "config.yaml", ["train.steps=5", "train.lr=0.001"])
    assert [row["step"] for row in rows(tmp_path)] == [1, 2, 3, 4, 5]
    assert "train.lr changes from 0.01 to 0.001" in caplog.text
    assert 0 < rows(tmp_path)[-1]["lr"] < 0.001


def test_saving_by_minutes_keeps_the_last_few(tmp_path):
    nmt.finetune(settings(tmp_path, "train.steps=5", "train.save_minutes=1e-6", "train.keep=3"))
    assert Checkpoints(tmp_path).steps() == [3, 4, 5]


def test_a_run_resumes_after_its_initial_model_is_gone(trained, tmp_path):
    init = shutil.copytree(trained / "model", tmp_path / "init")
    nmt.finetune(settings(tmp_path / "run", f"model.init={init}", model={}))
    shutil.rmtree(init)
    assert nmt.finetune(settings(tmp_path / "run", f"model.init={init}", "train.steps=4", model={})).step == 4


def test_resuming_reads_no_earlier_example_however_far_the_run_has_got(tmp_path):
    nmt.finetune(settings(tmp_path))
    checkpoints, far = Checkpoints(tmp_path), 10**15  # replaying this many examples would never end
    record = json.loads((checkpoints.path(3) / "checkpoint.json").read_text())
    record["state"].update(step=10**9, examples=far, cursor=record["state"]["cursor"] | {"taken": [far]})
    (checkpoints.path(3).rename(checkpoints.path(10**9)) / "checkpoint.json").write_text(json.dumps(record))
    nmt.finetune(settings(tmp_path, f"train.steps={10**9 + 1}"))
    assert 0 < last_checkpoint(tmp_path).state.cursor.taken[0] - far < 100


def test_a_different_run_is_refused_by_name_and_damages_nothing(trained, tmp_path, caplog):
    corpus, run = sample_pair(tmp_path, 50), tmp_path / "run"
    nmt.finetune(settings(run, train=[corpus]))
    caplog.set_level(logging.ERROR, "nmt")
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file() and path.name != "train.log"}
    changes = {
        "seed=2": "seed is 1, not 2",
        "model.d_model=64": r"model\.d_model is 32, not 64",
        "model.architecture=bart": "architecture is mbart",
        "tokenizer.vocab_size=500": r"tokenizer\.vocab_size",
        f"tokenizer.path={trained / 'model'}": "is not the tokenizer",
        f"model.init={trained}": r"model\.init",
        "data.train.0.target_language=fr": "as en -> de",
    }
    for change, message in changes.items():
        with pytest.raises(NmtError, match=message):
            nmt.finetune(settings(run, change, train=[corpus]))
    (tmp_path / "train.de").write_text("\n".join(lines_of(corpus["target"])[::-1]), encoding="utf-8")
    with pytest.raises(RunError, match=r"train\.de is not the text"):
        nmt.finetune(settings(run, train=[corpus]))
    assert before == {path: path.read_bytes() for path in before}


def test_a_folder_with_other_files_is_refused_untouched(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(RunError, match="not a run's"):
        nmt.finetune(settings(tmp_path))
    assert [path.name for path in tmp_path.iterdir()] == ["config.yaml"]


def test_a_run_folder_has_one_owner_at_a_time(tmp_path):
    def intrude():
        with pytest.raises(RunError, match="Another process is training"):
            nmt.finetune(settings(tmp_path))

    with during_update(2, intrude):
        nmt.finetune(settings(tmp_path))
    assert [row["step"] for row in rows(tmp_path)] == [1, 2, 3]


@pytest.mark.parametrize("with_dev", [True, False])
def test_changed_settings_never_cost_the_best_model_or_a_milestone(tmp_path, caplog, with_dev):
    train, dev, run = sample_pair(tmp_path, 8), sample_pair(tmp_path, 8, "dev"), tmp_path / "run"
    overfitting = "train.steps=60", "train.lr=0.03", "train.validate_every=5", "train.select_by=loss", "train.keep=1"
    nmt.finetune(
        settings(
            run, *overfitting, "train.keep_every=25", "generate.max_length=4", train=[train], dev=[dev], tokenizer={}
        )
    )
    best, before = last_checkpoint(run).state.best_step, (run / "model" / "model.safetensors").read_bytes()
    assert Checkpoints(run).steps() == [best, 25, 50, 60]
    no_dev = [] if with_dev else ["data.dev=[]"]
    nmt.finetune({"output": run}, ["train.steps=61", "generate.beam=2", "train.keep_every=null", *no_dev])
    assert Checkpoints(run).steps() == [best, 25, 50, 61]
    assert ((run / "model" / "model.safetensors").read_bytes() == before) == with_dev
    assert nmt.load(run).info.search.beam == 2
    assert "vocab_size" not in caplog.text


def test_a_hidden_file_that_no_run_wrote_is_never_deleted(tmp_path):
    (tmp_path / ".notes.partial").write_text("mine")
    nmt.finetune(settings(tmp_path, "train.steps=1"))
    assert (tmp_path / ".notes.partial").exists()


def test_patience_runs_out_at_the_same_step_after_a_resume(tmp_path):
    data = {"train": [sample_pair(tmp_path, 8)], "dev": [sample_pair(tmp_path, 8, "dev")]}
    options = "train.steps=400", "train.lr=0.03", "train.validate_every=10", "train.patience=3", "train.select_by=loss"
    options += ("generate.max_length=4",)
    straight = nmt.finetune(settings(tmp_path / "straight", *options, **data))
    with during_update(straight.step - 15, lambda: os.kill(os.getpid(), signal.SIGTERM)), pytest.raises(Interrupted):
        nmt.finetune(settings(tmp_path / "run", *options, **data))
    assert last_checkpoint(tmp_path / "run").state.num_bad_validations == 1
    assert nmt.finetune(settings(tmp_path / "run", *options, **data)).step == straight.step < 400


def test_a_folder_is_synced_before_it_gets_its_name(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, (tmp_path / "a").exists())))
    with staged(tmp_path / "a") as aside:
        aside.mkdir()
        (aside / "b").touch()
    assert synced == [((tmp_path / name).stat().st_ino, name == ".") for name in ("a/b", "a", ".")]
