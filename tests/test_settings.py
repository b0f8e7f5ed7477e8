import json
import os

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, strategies
from hypothesis import settings as hypothesis_settings

from nmt.config.loading import load_config, to_record, to_yaml
from nmt.config.search import SearchConfig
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
    "content", [b"a: [", b"seed: 1\nseed: 2", b"- 1", b"just text", b"\xe9:", b"#" * 2**21], ids=len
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


def test_a_row_of_a_data_frame_gives_whole_numbers_and_leaves_empty_cells_open():
    row = pd.DataFrame([{"train.lr": 0.5, "train.steps": 7, "model.init": np.nan}]).iloc[0]
    config = load_config(overrides=row)
    assert (config.train.lr, config.train.steps, config.model.init) == (0.5, 7, None)


@pytest.mark.parametrize("typed", ["2024_01", "1.10", "007", "1e3", "no", "12:30", "2024-01-02", "o${x}", "a${", "???"])
def test_a_name_stays_as_typed_in_a_file_an_override_and_a_mapping(tmp_path, typed):
    (tmp_path / "c.yaml").write_text(f"output: {typed}\ndata:\n  train:\n  - text: {typed}\n    language: {typed}")
    corpus = {"text": typed, "language": typed}
    overrides = [f"output={typed}", f"data.train.0.text={typed}", f"data.train[0].language={typed}"]
    for config in (
        load_config(tmp_path / "c.yaml"),
        load_config({"data": {"train": [{"text": "a"}]}}, overrides=overrides),
        load_config({"output": typed, "data": {"train": [corpus]}}),
    ):
        assert (config.output, config.data.train[0].text, config.data.train[0].language) == (typed,) * 3


@pytest.mark.parametrize("typed", ["[ab]*.en", "{a}", "*.en", "a #b", "a: b", "~", "'tis", "lr=0.1", "!a", " a "])
def test_an_override_of_a_name_is_not_read_as_yaml(typed):
    assert load_config(overrides=f"output={typed}").output == typed


def test_overrides_take_lists_nulls_quotes_and_search_settings():
    base = {"output": "a", "train": {"steps": 5}}
    overrides = "output=null", "train.steps=null", "model.freeze=[a,1.10]", "data.cache='x y'", "train.compile=yes"
    config = load_config(base, overrides=[*overrides, "generate={beam: 2, top_p: 5e-1, sample: true}"])
    assert (config.output, config.train.steps, config.data.cache, config.train.compile) == (None, None, "x y", True)
    assert (config.model.freeze, config.generate) == (["a", "1.10"], {"beam": 2, "top_p": 0.5, "sample": True})


@hypothesis_settings(max_examples=25)
@given(
    strategies.lists(strategies.sampled_from([*"\\${}?'\" #:\n\x85\x7fé😀1", "${", "null"]), min_size=1).map("".join)
)
@example("\\???")
@example("a\\${x}\\\\${y}\\")
@example("a\x85b")
def test_any_name_survives_json_quoting_a_record_and_a_file(tmp_path_factory, name):
    quoted = json.dumps(name, ensure_ascii=False)
    config = load_config(overrides=[f"output={quoted}", f'data.train=[{{"text": {quoted}}}]'])
    assert (config.output, config.data.train[0].text) == (name, name)
    path = tmp_path_factory.getbasetemp() / "round-trip.yaml"
    path.write_text(to_yaml(config), encoding="utf-8")
    assert load_config(path) == load_config(to_record(config)) == load_config(config) == config


def test_anchors_and_merge_keys_share_settings(tmp_path):
    (tmp_path / "c.yaml").write_text("data: {train: [&a {text: a, language: en}], dev: [{<<: *a, text: b}]}")
    dev = load_config(tmp_path / "c.yaml").data.dev[0]
    assert (dev.text, dev.language) == ("b", "en")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: " + "[" * 100 + "]" * 100, "levels deep"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "values"),
        ("generate: &a {a: *a}", "contain themselves"),
    ],
    ids=["deep", "expanding", "circular"],
)
def test_yaml_without_bounds_is_refused(tmp_path, content, message):
    (tmp_path / "c.yaml").write_text(content)
    with pytest.raises(ConfigError, match=message):
        load_config(tmp_path / "c.yaml")


def test_a_name_that_is_not_utf8_is_refused_with_its_setting():
    name = os.fsdecode(b"caf\xe9.en")
    with pytest.raises(ConfigError, match=r"data\.train\.0\.text is not UTF-8"):
        load_config({"data": {"train": [{"text": name}]}})
    with pytest.raises(ConfigError, match="output is not UTF-8"):
        load_config(overrides=f"output={name}")


@pytest.mark.parametrize("content", ["A dog.\nA cat.\n", "Note: a dog.\n", "a: b: c\n", "", "a\n" * 2**20], ids=len)
def test_a_corpus_that_an_unquoted_pattern_matched_is_refused_as_that(tmp_path, content):
    (tmp_path / "s2.en").write_text(content)
    with pytest.raises(ConfigError, match=r"s2\.en.*needs quotes"):
        load_config(tmp_path / "s2.en")
    with pytest.raises(ConfigError, match=r"s2\.en.*needs quotes"):
        load_config(overrides=[str(tmp_path / "s2.en")])


def test_a_column_that_is_given_twice_is_one_text():
    lines = (line for line in ["a", "b"])  # which can be read only once
    config = load_config(
        {"data": {"train": [{"source": lines, "target": "b"}]}}, overrides={"data.train.0.target": lines}
    )
    assert config.data.train[0].source is config.data.train[0].target
    assert config.data.train[0].target.lines == ("a", "b")


def test_a_search_option_given_as_a_whole_number_still_takes_a_fraction_later():
    search = SearchConfig().with_options({"length_penalty": 1})
    assert search.with_options({"length_penalty": 0.8}).length_penalty == 0.8
