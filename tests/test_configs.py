import pytest

import nmt
from nmt.config.loading import load_config
from tests.foreign import save_family
from tests.helpers import ROOT, TINY, rows

DIRECTIONS = {
    "continue": ["en -> en (denoise)"],
    "multilingual": ["en -> de (translate)", "de -> en (translate)", "de -> de (denoise)"],
    "paraphrase": ["xx -> xx (paraphrase)"],
    "pretrain": ["en -> en (denoise)", "de -> de (denoise)"],
    "summarize": ["xx -> xx (summarize)"],
    "translate": ["en -> de (translate)"],
}


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.stem)
def test_each_shipped_config_trains_the_directions_that_it_describes(path, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    config = load_config(path)
    if config.model.init:  # a tiny BART stands in for the download
        save_family(tmp_path / "bart", "bart")
        small = [f"model.init={tmp_path / 'bart'}", "data.max_length=64"]
    else:
        small = [*(f"model.{name}={size}" for name, size in TINY.items()), "tokenizer.vocab_size=600"]
    train = nmt.pretrain if "nmt pretrain" in path.read_text() else nmt.finetune
    brief = [
        "train.steps=4",
        "train.lr=0.01",
        "train.batch_tokens=512",
        "train.validate_every=3",
        "generate.max_length=8",
    ]
    result = train(config, [*small, *brief, f"output={tmp_path / 'run'}"])
    first, *_, last = rows(result, "dev_loss")
    assert last["dev_loss"] < first["dev_loss"]
    assert nmt.info(result).directions == DIRECTIONS[path.stem]
