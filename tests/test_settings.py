import numpy as np
import pandas as pd
import pytest

from nmt.config.loading import load_config, to_yaml
from nmt.errors import ConfigError
from tests.helpers import ROOT, settings


def test_overrides_win_over_the_file_and_reach_into_lists(tmp_path):
    (tmp_path / "c.yaml").write_text("train: {lr: 3e-4, steps: 5}\ndata: {train: [{text: a.en}]}")
    config = load_config(tmp_path / "c.yaml", overrides=["train.steps=7", "data.train.0.language=de"])
    assert (config.train.lr, config.train.steps, config.data.train[0].language) == (3e-4, 7, "de")


def test_a_config_survives_being_written_and_read(tmp_path):
    config = settings(tmp_path, "data.train.0.source_language='no'")
    (tmp_path / "c.yaml").write_text(to_yaml(config))
    assert load_config(tmp_path / "c.yaml") == config


def test_a_config_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "c.yaml").write_bytes(b"\xef\xbb\xbftrain:\r\n  steps: 5\r\n")
    assert load_config(tmp_path / "c.yaml").train.steps == 5


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.step=5", r"no setting train.step\. Did you mean steps\?"),
        ("steps=5", r"no setting steps\. Did you mean train.steps\?"),
        ("train.steps=many", "train.steps"),
        ("train.steps=0", "train.steps must be at least 1"),
        ("train.lr=.nan", "train.lr"),
        ("train.optimizer=sgd", "train.optimizer.*muon"),
        ("train.steps", "key=value"),
        ("train=5", "TrainConfig"),
        ("noise.mask_ratio=35", "below 1"),
        ("data.train=[{source: a.en}]", "both `source` and `target`"),
        ("data.train=[{txt: a.en}]", "Did you mean text"),
        ("data.train=[a.en]", "data.train"),
        ("train.reset_optimizer=false", "model.init"),
    ],
)
def test_a_bad_setting_is_named(override, message):
    with pytest.raises(ConfigError, match=message):
        load_config(overrides=[override])


@pytest.mark.parametrize(
    "content", [b"a: [", b"seed: 1\nseed: 2", b"- 1", b"just text", b"\xff\xfe", b"#" * 2**21], ids=len
)
def test_a_file_that_is_no_config_is_refused(tmp_path, content):
    (tmp_path / "c.yaml").write_bytes(content)
    with pytest.raises(ConfigError):
        load_config(tmp_path / "c.yaml")


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/**/*.yaml")), ids=lambda path: path.name)
def test_shipped_configs_load(path):
    assert load_config(path).data.train


@pytest.mark.parametrize(
    "overrides",
    ["train.lr=0.5", {"train.lr": 0.5}, {"train": {"lr": np.float32(0.5)}}, pd.Series({"train.lr": 0.5})],
    ids=["string", "dotted", "nested", "row"],
)
def test_overrides_may_be_one_string_or_a_mapping(overrides):
    config = load_config({"train": {"steps": np.int64(3)}}, overrides=overrides)
    assert (config.train.lr, config.train.steps) == (0.5, 3)
