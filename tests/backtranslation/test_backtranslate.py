"""The `trained` model translates English to German, so it is the reverse model of German to English."""

import json
import shutil
from pathlib import Path

import pytest

import nmt
from nmt.backtranslation import synthesis
from nmt.config.loading import load_config
from nmt.errors import ConfigError, DataError, RunError
from nmt.generation.text import Output
from tests import helpers
from tests.helpers import DATA, assert_same_bits, lines_of, pair, settings, snapshot, write_lines

TEXT = lines_of(DATA / "mono.en")[:60]
FOLDER = Path("synthetic", "1.de-en")


def backwards(corpus):
    return {"source": corpus["target"], "target": corpus["source"]}


def job(folder, *overrides, text=TEXT, pairs=20, name="run", dev=(), **corpus):
    train = [backwards(helpers.sample_pair(folder, pairs)) | corpus, {"text": write_lines(folder / "mono.en", text)}]
    return settings(folder / name, "generate.max_length=4", *overrides, train=train, dev=dev)


def synthetic_pairs(run):
    return list(zip(*(lines_of(Path(run) / FOLDER / name) for name in ("source.de", "target.en")), strict=True))


def removed(run):
    return list(map(json.loads, lines_of(Path(run) / FOLDER / "removed.jsonl")))


@pytest.fixture(scope="module")
def finished(tmp_path_factory, trained):
    folder = tmp_path_factory.mktemp("backtranslation")
    config = job(folder, "data.dev_size=4", pairs=12)
    return config, nmt.backtranslate(config, reverse=trained).folder


def test_each_sentence_is_paired_with_its_own_translation_or_listed_as_removed(finished, trained):
    _, run = finished
    translations = dict(zip(TEXT, nmt.load(trained).generate(TEXT), strict=True))
    pairs, gone = synthetic_pairs(run), removed(run)
    assert len(pairs) > 40
    assert all(source == translations[target] for source, target in pairs)
    assert sorted([target for _, target in pairs] + [TEXT[row["line"] - 1] for row in gone]) == sorted(TEXT)


def test_only_synthetic_sources_are_tagged_and_only_real_pairs_are_repeated_and_held_out(finished):
    config, run = finished
    real, synthetic = load_config(run / "config.yaml").data.train
    assert (real.prefix, synthetic.prefix.strip()) == (None, "<bt>")
    assert synthetic.weight == len(synthetic_pairs(run))
    assert real.weight == pytest.approx((12 * synthetic.weight) ** 0.5, abs=1)
    held_out = [json.loads(line)["source"] for line in lines_of(run / "held_out.jsonl")]
    assert len(held_out) == 4
    assert set(held_out) <= set(lines_of(config.data.train[0].source))
    assert nmt.info(run).directions == ["de -> en (translate)"]
    assert not nmt.info(run).prefixes


def test_the_same_call_changes_nothing_even_without_the_reverse_model(finished, trained):
    config, run = finished
    before = snapshot(run)
    assert nmt.backtranslate(config, reverse=trained).step == nmt.backtranslate(config).step == 3
    assert snapshot(run) == before


def test_changed_inputs_are_refused_by_name(finished, trained, tmp_path):
    config, run = finished
    other, before = write_lines(tmp_path / "other.en", TEXT[1:]), snapshot(run)
    changes = {
        "other monolingual text": {"overrides": [f"data.train.1.text={other}"]},
        "other training pairs": {"overrides": {"data.train.0": backwards(pair("test"))}},
        "other dev sets or excluded files": {"exclude": other},
        "another reverse model": {"reverse": run},
    }
    for message, change in changes.items():
        with pytest.raises(RunError, match=message):
            nmt.backtranslate(config, **{"reverse": trained} | change)
    assert snapshot(run) == before


def test_dev_and_test_sentences_stay_out_whatever_their_case_and_line(tmp_path, trained):
    dev = backwards(helpers.sample_pair(tmp_path, 3, "dev"))
    [in_dev, *_], [in_test, *_] = lines_of(dev["target"]), lines_of(pair("test")["source"])
    text = [TEXT[0], "", in_dev.upper(), f"{TEXT[1]} {in_test}", "word " * 200]
    config = job(tmp_path, text=text, dev=[dev], prefix="translate:")
    run = nmt.backtranslate(config, reverse=trained, exclude=pair("test")["source"])
    assert [target for _, target in synthetic_pairs(run)] == TEXT[:2]
    assert [(row["line"], row["reason"]) for row in removed(run)] == [(3, "excluded"), (4, "excluded"), (5, "too_long")]
    assert load_config(run.folder / "config.yaml").data.train[1].prefix == "<bt> translate: "
    assert nmt.info(run).prefixes == {"de -> en (translate)": ["translate: "]}


@pytest.mark.parametrize(
    ("text", "truncated", "fault"),
    [
        ("Der Hund läuft heute sehr schnell über die Wiese.", False, None),
        ("Der Hund läuft heute sehr schnell über die", True, "truncated"),
        (" ", False, "empty"),
        ("the dog runs very fast across the meadow today", False, "copied"),
        ("Der Hund und der Hund und der Hund und der Hund.", False, "looping"),
        ("Der Hund.", False, "length_ratio"),
    ],
)
def test_plainly_broken_outputs_are_told_from_sound_ones(text, truncated, fault):
    sentence = "The dog runs very fast across the meadow today."
    assert synthesis.fault_in(Output(text, 0.0, truncated), sentence, 1.1) == fault


def test_an_interrupted_translation_goes_on_from_its_last_window(tmp_path, trained, finished, monkeypatch):
    config, calls, stream = job(tmp_path, "data.dev_size=4", pairs=12), [], nmt.Model.stream

    def failing_at_the_third(self, lines, *arguments, **options):
        calls.append(lines)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return stream(self, lines, *arguments, **options)

    monkeypatch.setattr(synthesis, "WINDOW", 16)
    monkeypatch.setattr(nmt.Model, "stream", failing_at_the_third)
    with pytest.raises(KeyboardInterrupt):
        nmt.backtranslate(config, reverse=trained)
    with pytest.raises(RunError, match="Name the same one with --reverse"):
        nmt.backtranslate(config)
    run = nmt.backtranslate(config, reverse=trained)
    assert [line for lines in calls[3:] for line in lines] == TEXT[32:]
    assert synthetic_pairs(run) == synthetic_pairs(finished[1])
    assert_same_bits(run, finished[1])


def test_the_command_trains_the_reverse_model_from_the_starting_one(tmp_path, trained, cli):
    corpus, text = backwards(helpers.sample_pair(tmp_path, 20)), write_lines(tmp_path / "mono.txt", TEXT[:8])
    files = "--source", corpus["source"], "--target", corpus["target"], "--text", text
    cli("backtranslate", *files, "--init", trained, "--output", tmp_path / "run", "train.steps=1")
    assert nmt.info(tmp_path / "run" / "reverse").directions == ["en -> de (translate)"]
    assert nmt.info(tmp_path / "run").directions == ["de -> en (translate)"]
    assert synthetic_pairs(tmp_path / "run")


def test_a_reverse_model_that_has_learnt_nothing_stops_the_job_and_gets_no_teacher(tmp_path, finished):
    with pytest.raises(RunError, match=r"No sentence of .*mono\.en gave a usable pair \(\d"):
        nmt.backtranslate(job(tmp_path, f"model.teacher={finished[1]}", text=TEXT[:4]))
    assert load_config(tmp_path / "run" / "reverse" / "config.yaml").model.teacher is None


def test_what_cannot_work_is_refused_before_any_training(tmp_path, trained, finished):
    config = job(tmp_path)
    (tmp_path / "latin1.en").write_bytes(b"fine\n" * 9 + b"caf\xe9\n")
    refusals = [
        (ConfigError, "needs text in the target language, en", f"data.train.1.text={DATA / 'mono.de'}"),
        (ConfigError, "needs pairs, and text", "data.train.1.task=denoise"),
        (ConfigError, "needs real pairs to translate", "data.train.0.task=summarize"),
        (DataError, "Line 10 of .* is not UTF-8", f"data.train.1.text={tmp_path / 'latin1.en'}"),
        (DataError, "holds no text", f"data.train.1.text={write_lines(tmp_path / 'blank.en', [' '])}"),
    ]
    for kind, message, override in refusals:
        with pytest.raises(kind, match=message):
            nmt.backtranslate(config, [override])
    assert not (tmp_path / "run").exists()
    with pytest.raises(ConfigError, match=r"must do en -> de .* was trained for de -> en"):
        nmt.backtranslate(config, reverse=finished[1])


def test_a_folder_with_another_run_or_other_files_is_left_alone(tmp_path, trained):
    shutil.copytree(trained, tmp_path / "other")
    (tmp_path / "mine" / "synthetic").mkdir(parents=True)
    for name, message in [("other", "a run without back-translation"), ("mine", "not a run's")]:
        before = snapshot(tmp_path / name)
        with pytest.raises(RunError, match=message):
            nmt.backtranslate(job(tmp_path, name=name), reverse=trained)
        assert snapshot(tmp_path / name) == before


@pytest.mark.slow
def test_a_killed_translation_is_finished_by_two_processes(tmp_path, trained):
    text = [f"{line[:-1]} {number}." for number, line in enumerate(lines_of(DATA / "mono.en")[: synthesis.WINDOW + 40])]
    config, run = job(tmp_path, text=text), tmp_path / "run"
    arguments = "backtranslate", helpers.config_file(config), "--reverse", trained
    with helpers.running(helpers.command(*arguments, warm=True)) as process:
        helpers.wait_for((run / f"{FOLDER}.parts" / f"{synthesis.WINDOW}.json").exists, process)
        process.kill()
    assert not (run / FOLDER).exists()
    helpers.run(*arguments, processes=2)
    gone = {row["target"] for row in removed(run)}
    assert [target for _, target in synthetic_pairs(run)] == [line for line in text if line not in gone]
    assert helpers.last_checkpoint(run).state.step == 3
