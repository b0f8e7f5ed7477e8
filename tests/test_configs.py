import pytest

import nmt
from nmt.config.loading import load_config
from tests.foreign import save_family
from tests.helpers import ROOT, TINY


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.stem)
def test_each_shipped_config_runs(path, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    config = load_config(path)
    if config.model.init:  # a tiny BART stands in for the download
        save_family(tmp_path / "bart", "bart")
        small = [f"model.init={tmp_path / 'bart'}", "data.max_length=64"]
    else:
        small = [*(f"model.{name}={size}" for name, size in TINY.items()), "tokenizer.vocab_size=600"]
    train = nmt.pretrain if "nmt pretrain" in path.read_text() else nmt.finetune
    brief = ["train.steps=1", "train.batch_tokens=512", "generate.max_length=8", f"output={tmp_path / 'run'}"]
    assert train(config, [*small, *brief]).scores["dev_loss"] > 0
