"""What a run records is true of the weights beside it, and a command that makes no update changes nothing."""

import json
import shutil
import signal
import subprocess

import pytest
import torch
import yaml

import nmt
from nmt.checkpoint.checkpoints import Checkpoints
from nmt.config.loading import flatten, load_config
from nmt.config.request import HOUSEKEEPING
from nmt.config.schema import Config
from nmt.errors import Interrupted, RunError
from nmt.plots import _curves
from tests.foreign import save_family
from tests.helpers import (
    DATA,
    ROOT,
    SignalAt,
    command,
    config_file,
    final_weights,
    has_reached,
    last_checkpoint,
    lines_of,
    own_pair,
    pair,
    python,
    rows,
    sample_pair,
    settings,
    snapshot,
    wait_for,
)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A run of six steps that keeps all its checkpoints, and the least that a command must say to rerun it."""
    folder = tmp_path_factory.mktemp("finished")
    corpora = [sample_pair(folder, 60) | {"noise": True}, {"text": str(DATA / "mono.dev.de")}]
    options = "train.steps=6", "train.save_every=1", "train.keep=6", "train.validate_every=3", "generate.max_length=8"
    nmt.finetune(
        settings(folder / "run", *options, "train.select_by=loss", train=corpora, dev=[sample_pair(folder, 4, "dev")])
    )
    return folder / "run", corpora


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "run")


def card(run):
    return (run / "model" / "README.md").read_text("utf-8")


@pytest.mark.parametrize(
    "change",
    ["train.lr=0.5", "train.steps=4", "model.dropout=0.3", "noise.mask_ratio=0.1", "generate.beam=2", "data.dev=[]"],
)
def test_a_finished_run_with_another_recipe_is_refused_and_left_as_it_was(run, change):
    before = snapshot(run)
    with pytest.raises(RunError, match=change.partition("=")[0].removesuffix(".beam")):
        nmt.finetune({"output": run}, [change])
    assert snapshot(run) == before


@pytest.mark.parametrize("more", [[], ["train.keep=1", "train.log_every=5"]])
def test_rerunning_a_finished_run_without_its_options_changes_no_file(run, finished, cli, more):
    (run / "model" / "README.md").write_text("My own words.")
    before, scores = snapshot(run), last_checkpoint(run).state.best_scores
    assert nmt.finetune({"output": run, "data": {"train": finished[1]}}, more).scores == scores != {}
    cli("finetune", "--output", run, *more)
    assert snapshot(run) == before


def test_rerunning_a_finished_run_of_0_2_0_changes_no_file(tmp_path):
    run = shutil.copytree(ROOT / "tests" / "released" / "0.2.0" / "run", tmp_path / "run")
    before = snapshot(run)
    data = {"train": [pair("train")], "dev": [sample_pair(tmp_path, 20, "dev")]}
    assert nmt.finetune({"output": run, "data": data}).step == 900
    assert snapshot(run) == before
    assert nmt.info(run).scores["en-de"]["bleu"] == pytest.approx(73.04, abs=0.01)


def test_continuing_without_the_options_keeps_the_checkpoints_the_dev_set_and_the_users_edits(run):
    (run / "model" / "README.md").write_text("My own words.")
    nmt.finetune({"output": run}, ["train.steps=9", "train.keep=9", "train.lr=0.03"])
    assert Checkpoints(run).steps() == list(range(1, 10))
    assert [row["step"] for row in rows(run, "dev_bleu")] == [3, 6, 9]
    assert [path.read_text() for path in (run / "edited").iterdir()] == ["My own words."]
    assert "| 6 | train.lr | 0.01 | 0.03 |" in card(run)


def test_the_card_has_the_settings_of_the_best_weights_and_not_those_that_came_later(run):
    best = last_checkpoint(run).state.best_step
    nmt.finetune({"output": run}, ["train.steps=8", "train.lr=5", "model.dropout=0.3"])
    described = nmt.info(run)
    assert (described.step, described.recipe["train.lr"], described.changes) == (best, 0.01, [])
    assert "| train.lr | 0.01 |" in card(run)
    assert json.loads((run / "model" / "config.json").read_text())["dropout"] == 0.1
    later = nmt.info(Checkpoints(run).path(8))
    assert (later.recipe["train.lr"], later.scores) == (5, {})
    assert "after update 6, train.lr changes from 0.01 to 5.0" in later.changes


def test_a_resumed_run_that_fails_before_its_first_update_records_no_new_setting(run):
    class Failing(nmt.Callback):
        def on_start(self, run):
            raise ValueError

    with pytest.raises(nmt.UserCodeError):
        nmt.finetune({"output": run}, ["train.steps=9", "train.lr=0.5"], callbacks=[Failing()])
    assert load_config(run / "config.yaml").train.lr == last_checkpoint(run).config.train.lr == 0.01


def test_a_run_killed_before_it_published_finishes_that_when_rerun(run):
    weights = (run / "model" / "model.safetensors").read_bytes()
    shutil.rmtree(run / "model")
    nmt.finetune({"output": run})
    assert (run / "model" / "model.safetensors").read_bytes() == weights
    assert len(rows(run)) == 6


def test_weights_that_were_replaced_or_edited_have_no_record(run, tmp_path, cli):
    assert "train.lr=0.01" in cli("info", run)
    assert json.loads(cli("info", run, "--json"))["checkpoints"] == [1, 2, 3, 4, 5, 6]
    mean = nmt.average([run], tmp_path / "mean")
    assert nmt.info(mean).scores == {}
    moved = shutil.copytree(run / "model", tmp_path / "moved")
    assert nmt.info(moved).scores == nmt.info(run).scores != {}
    shutil.copy(mean / "model.safetensors", moved)
    assert "not on record" in str(nmt.info(moved))


CHANGES = {
    "train.steps": 12,
    "train.epochs": 0.5,
    "train.minutes": 1e-5,
    "train.batch_tokens": 128,
    "train.batch_examples": 3,
    "train.precision": "bf16",
    "train.optimizer": "adamw",
    "train.lr": 0.02,
    "train.weight_decay": 0.01,
    "train.adam_epsilon": 0.1,
    "train.warmup_steps": 20,
    "train.schedule": "constant",
    "train.label_smoothing": 0.3,
    "train.r_drop": 5,
    "train.clip_norm": 0.01,
    "model.dropout": 0.3,
    "model.attention_dropout": 0.3,
    "model.activation_dropout": 0.3,
    "noise.mask_ratio": 0.1,
    "noise.mean_span_words": 1,
    "noise.random_ratio": 0.9,
    "noise.delete_ratio": 0.3,
    "noise.permute_ratio": 0,
    "data.max_length": 16,
    "data.temperature": 9,
}


def test_every_setting_that_a_resumed_run_says_it_changes_does_change_the_weights(tmp_path, caplog):
    corpora = [sample_pair(tmp_path, 30), {"text": str(DATA / "summarize.dev.src"), "language": "en"}]
    nmt.finetune(settings(tmp_path / "first", "train.steps=2", train=corpora))

    def resumed(name, changes):
        return final_weights(nmt.finetune({"output": shutil.copytree(tmp_path / "first", tmp_path / name)}, changes))

    plain = resumed("plain", {"train.steps": 4})
    for name, value in CHANGES.items():
        if name == "train.minutes":  # what is spent already cannot be foreseen
            value = last_checkpoint(tmp_path / "first").state.seconds / 60 + value
        weights = resumed(
            name, {name: value} if name in ("train.epochs", "train.minutes") else {"train.steps": 4, name: value}
        )
        assert f"{name} changes from" in caplog.text
        assert not all(torch.equal(weights[key], plain[key]) for key in plain), name
    # Those that remain are refused, follow from the weights, need a teacher, or are about validation or places.
    others = (
        {name for name in flatten(Config()) if name.startswith(("train.", "noise."))} - CHANGES.keys() - HOUSEKEEPING
    )
    assert others == {
        "noise.objective",
        "train.distillation_temperature",
        "train.distillation_weight",
        "train.reset_optimizer",
        "train.validate_every",
        "train.select_by",
        "train.patience",
    }


def test_a_checkpoint_that_was_moved_and_linked_back_stops_nothing_and_is_left_alone(run, tmp_path):
    for step in (2, 6):
        path = Checkpoints(run).path(step)
        path.symlink_to(path.rename(tmp_path / f"moved{step}"))
    (Checkpoints(run).path(1) / "notes.txt").write_text("mine")
    before = [snapshot(tmp_path / f"moved{step}") for step in (2, 6)]
    assert nmt.finetune({"output": run}, ["train.steps=9", "train.keep=1"]).step == 9
    assert [snapshot(tmp_path / f"moved{step}") for step in (2, 6)] == before
    assert not {4, 5} & set(Checkpoints(run).steps())
    assert (Checkpoints(run).path(1) / "notes.txt").exists()


def test_several_directions_are_scored_apart_in_the_card_the_log_and_the_plot(trained, tmp_path, caplog):
    data = {
        "train": [pair("train") | {"both_directions": True}],
        "dev": [sample_pair(tmp_path, 10, "dev") | {"both_directions": True}],
    }
    result = nmt.finetune(settings(tmp_path / "run", f"model.init={trained}", "train.lr=1e-5", model={}, **data))
    model, (english, german) = nmt.load(result), (lines_of(path)[:10] for path in pair("dev").values())
    there = nmt.evaluate(model.generate(english, "en", "de"), german, "de", ["chrf"]).values["chrf"]
    back = nmt.evaluate(model.generate(german, "de", "en"), english, "en", ["chrf"]).values["chrf"]
    assert (result.scores["dev_chrf/en-de"], result.scores["dev_chrf/de-en"]) == (there, back)
    rows_of_card = {line.split(" | ")[0]: line for line in card(result.folder).split("## Scores")[1].splitlines()[:7]}
    assert f"{there:.2f}" in rows_of_card["| en-de"]
    assert f"{back:.2f}" in rows_of_card["| de-en"]
    assert f"chrf {there:.2f}; de-en: loss" in caplog.text
    assert _curves("dev_chrf", rows(result, "step")) == {"dev_chrf/en-de": "en-de", "dev_chrf/de-en": "de-en"}


def test_the_card_names_a_base_model_from_the_hub_and_no_unnamed_language(tmp_path, monkeypatch):
    save_family(tmp_path / "bart", "bart")
    monkeypatch.setattr("nmt.planning.start.find_model", lambda name: tmp_path / "bart")
    corpus = [pair("dev", "paraphrase") | {"task": "paraphrase"}]
    first = nmt.finetune(settings(tmp_path / "a", "data.max_length=64", train=corpus, model={"init": "some/bart"}))
    monkeypatch.undo()
    second = nmt.finetune(settings(tmp_path / "b", "data.max_length=64", train=corpus, model={"init": first}))
    for text in (card(first.folder), card(second.folder)):
        assert yaml.safe_load(text.split("---")[1])["base_model"] == "some/bart"
        assert "xx" not in text
        assert str(tmp_path) not in text
    assert nmt.info(second).base_model == "some/bart"


def test_escape_codes_in_a_dev_line_do_not_reach_the_log(tmp_path):
    dev = own_pair(tmp_path, ["A \x1b[2J dog."], ["Ein Hund."], "dev")
    log = (nmt.finetune(settings(tmp_path / "run", "train.steps=1", dev=[dev])).folder / "train.log").read_text("utf-8")
    assert r"A \x1b[2J dog." in log
    assert "\x1b" not in log


def test_a_last_validation_that_a_resumed_run_makes_up_is_published(tmp_path):
    config = settings(
        tmp_path / "run", "train.validate_every=2", "train.select_by=loss", dev=[sample_pair(tmp_path, 3, "dev")]
    )
    with pytest.raises(Interrupted):
        nmt.finetune(config, callbacks=[SignalAt(2)])
    assert nmt.info(tmp_path / "run").step == 2
    assert nmt.info(nmt.finetune(config, ["train.log_every=7"])).step == 3


def test_a_signal_after_the_last_update_is_not_swallowed(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        nmt.finetune(settings(tmp_path), callbacks=[SignalAt(3, signal.SIGINT)])
    assert nmt.info(tmp_path).step == 3


def test_after_a_change_of_noise_the_best_model_competes_under_the_new_noise(tmp_path):
    data = {"train": [{"text": str(DATA / "mono.en")}], "dev": [{"text": str(DATA / "mono.dev.en")}]}
    nmt.pretrain(settings(tmp_path, "noise.mask_ratio=0", "train.validate_every=3", **data))
    result = nmt.pretrain({"output": tmp_path}, ["train.steps=4", "train.lr=0", "noise.mask_ratio=0.9"])
    assert (
        result.scores["dev_loss"] == rows(result, "dev_loss")[-1]["dev_loss"] != rows(result, "dev_loss")[0]["dev_loss"]
    )


def test_a_run_from_scratch_that_changes_its_optimizer_gets_that_optimizers_usual_lr(trained, tmp_path):
    result = nmt.finetune(
        {"output": shutil.copytree(trained, tmp_path / "run")}, ["train.steps=151", "train.optimizer=adamw"]
    )
    assert last_checkpoint(result).config.train.lr == 0.004


def test_a_hang_up_saves(tmp_path):
    with pytest.raises(Interrupted):
        nmt.finetune(settings(tmp_path, "train.steps=50"), callbacks=[SignalAt(2, signal.SIGHUP)])
    assert last_checkpoint(tmp_path).state.step == 3


def test_ctrl_c_saves_although_the_reader_of_the_output_has_gone(tmp_path):
    folder, every_step = tmp_path / "run", "import nmt.training.callbacks.display as d; d.SECONDS_BETWEEN_LINES = 0"
    arguments = command("finetune", config_file(settings(folder, "train.steps=1000000")))[3:]
    line = [python(warm=True), "-c", f"{every_step}; import nmt.cli; nmt.cli.main()", *arguments]
    with subprocess.Popen(line, stderr=subprocess.PIPE) as process:
        wait_for(has_reached(folder, 3), process)
        process.stderr.close()
        wait_for(has_reached(folder, len(rows(folder)) + 3), process)
        process.send_signal(signal.SIGINT)
    assert last_checkpoint(folder).state.step == rows(folder)[-1]["step"]
