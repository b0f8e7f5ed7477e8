"""What a release saved opens in this one. Each folder under `released/` was written by the release that it names."""

import shutil

import nmt
from tests.helpers import ROOT, last_checkpoint, rows, sample_pair, transformers_outputs

RUN = ROOT / "tests" / "released" / "0.1.0"


def test_a_released_run_resumes_with_its_own_recipe_and_decodes(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    run, corpus = shutil.copytree(RUN, tmp_path / "run"), sample_pair(tmp_path, 40)
    config = {"output": "run", "data": {"train": [corpus]}, "train": {"steps": 200, "precision": "fp32", "keep": 1}}
    nmt.finetune(config)
    after = last_checkpoint(run).config
    assert "Resuming at step 3." in caplog.text
    assert (after.train.lr, after.train.weight_decay, after.train.r_drop, after.model.dropout) == (0.003, 0.1, 0, 0.1)
    assert rows(run)[-1]["loss"] < rows(run)[0]["loss"] - 0.5


def test_a_released_model_decodes_as_in_transformers():
    [model], lines = RUN.glob("checkpoints/*"), ["The cook sees a dog."]
    assert nmt.load(model).generate(lines) == transformers_outputs(model, lines)
