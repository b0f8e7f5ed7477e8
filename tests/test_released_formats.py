"""What a release saved opens in this one. Each folder under `released/` was written by the release that it names."""

import json
import shutil

import pytest

import nmt
from tests.helpers import ROOT, last_checkpoint, lines_of, pair, rows, sample_pair, transformers_outputs

RELEASED = ROOT / "tests" / "released"
SOURCES = lines_of(pair("test")["source"])[:20]


def copy_of(release, folder):
    return shutil.copytree(RELEASED / release / "run", folder / "run")


def test_a_run_of_0_1_0_resumes_with_its_own_recipe_and_decodes_as_in_transformers(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    run, corpus = copy_of("0.1.0", tmp_path), sample_pair(tmp_path, 40)
    config = {"output": "run", "data": {"train": [corpus]}, "train": {"steps": 200, "precision": "fp32", "keep": 1}}
    nmt.finetune(config)
    after = last_checkpoint(run).config
    assert "Resuming at step 3." in caplog.text
    assert (after.train.lr, after.train.weight_decay, after.train.r_drop, after.model.dropout) == (0.003, 0.1, 0, 0.1)
    assert rows(run)[-1]["loss"] < rows(run)[0]["loss"] - 0.5
    assert nmt.load(run).generate(SOURCES[:3]) == transformers_outputs(run / "model", SOURCES[:3])


def test_a_model_of_0_2_0_writes_what_it_wrote_then():
    outputs = nmt.load(RELEASED / "0.2.0" / "run").generate(SOURCES)
    assert outputs == lines_of(RELEASED / "0.2.0" / "outputs.de")
    assert nmt.evaluate(outputs, lines_of(pair("test")["target"])[:20], "de").values["bleu"] > 50


def test_a_run_of_0_2_0_resumes_with_the_losses_that_it_would_have_had_then(tmp_path):
    run = copy_of("0.2.0", tmp_path)
    data = {"train": [pair("train")], "dev": [sample_pair(tmp_path, 20, "dev")]}
    train = {"steps": 905, "log_every": 1, "precision": "fp32"}
    nmt.finetune({"output": run, "device": "cpu", "data": data, "train": train})
    expected = list(map(json.loads, lines_of(RELEASED / "0.2.0" / "resumed.jsonl")))
    for key in ("step", "tokens", "lr", "loss", "grad_norm"):
        assert [row[key] for row in rows(run)[-5:]] == pytest.approx([row[key] for row in expected], rel=1e-3)


def test_a_run_resumes_in_the_direction_that_it_recorded_although_names_are_now_read_otherwise(tmp_path):
    run = copy_of("0.2.0", tmp_path)
    source, target = (
        shutil.copy(path, tmp_path / name)
        for path, name in zip(pair("train").values(), ("a.src", "a.sum"), strict=True)
    )
    data = {"train": [{"source": source, "target": target}], "dev": [sample_pair(tmp_path, 20, "dev")]}
    assert nmt.finetune({"output": run, "data": data}, ["train.steps=901"]).step == 901
