"""Where dev sets come from, what is refused in them, and how they pick the best model."""

import json
import re
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

import nmt
from nmt.checkpoint.state import State
from nmt.config.request import Request
from nmt.data.sampler import Cursor
from nmt.errors import ConfigError, DataError, RunError
from nmt.planning.plan import make_plan
from nmt.runtime.distributed import Cluster
from nmt.training import validation
from tests.helpers import DATA, lines_of, own_pair, pair, rows, sample_pair, settings, write_lines
from tests.training.test_schedule import schedule_of

ENGLISH, GERMAN = map(lines_of, pair("train").values())


def planned(train, *overrides, dev=()):
    request = Request.load(settings("unused", "data.dev_size=null", *overrides, train=train, dev=dev))
    return make_plan(request, "finetune", torch.device("cpu"))


def folded(text):
    return re.sub(r"\W", "", text.casefold())


def trained_texts(plan):
    for corpus in plan.corpora.train:
        for store, columns in ((corpus.source, slice(0, 2)), (corpus.target, slice(2, 4))):
            yield from plan.info.tokenizer.decode([store.ids[a : a + n].tolist() for a, n in corpus.spans[:, columns]])


def test_without_a_dev_set_one_is_held_out_and_its_score_is_reproducible(tmp_path):
    result = nmt.finetune(settings(tmp_path, "data.dev_size=null", "generate.max_length=8"))
    held_out = list(map(json.loads, lines_of(tmp_path / "held_out.jsonl")))
    assert len(held_out) == 100
    assert all(
        (row["source"], row["target"]) == (ENGLISH[row["line"] - 1], GERMAN[row["line"] - 1]) for row in held_out
    )
    outputs = nmt.load(result).generate([row["source"] for row in held_out])
    assert (
        nmt.evaluate(outputs, [row["target"] for row in held_out], "de", ["chrf"]).values["chrf"]
        == result.scores["dev_chrf"]
    )
    with pytest.raises(RunError, match="dev_size is 100, not 0"):
        nmt.finetune({"output": tmp_path}, ["data.dev_size=0", "train.steps=9"])


def test_held_out_pairs_stay_aligned_across_shards_that_end_in_blank_lines(tmp_path):
    own_pair(tmp_path, [*ENGLISH[:50], "", ""], GERMAN[:50], "part1")
    own_pair(tmp_path, ENGLISH[50:100], GERMAN[50:100], "part2")
    shards = {"source": f"{tmp_path}/part*.en", "target": f"{tmp_path}/part*.de"}
    [dev] = planned([shards], "data.dev_size=20").corpora.held_out.dev
    assert set(zip(dev.source.lines, dev.target.lines, strict=True)) < set(zip(ENGLISH, GERMAN, strict=True))


def test_no_twin_of_a_held_out_line_is_trained_on_in_any_corpus(tmp_path):
    shouted = own_pair(tmp_path, [line.upper().rstrip(".") for line in ENGLISH[:500]], ["Ja."] * 500)
    text = write_lines(tmp_path / "mono.de", [f" {line}" for line in GERMAN])
    plan = planned(
        [pair("train") | {"both_directions": True}, shouted, {"text": text, "documents": True}], "data.dev_size=50"
    )
    dev = {folded(line) for spec in plan.corpora.held_out.dev for line in (*spec.source.lines, *spec.target.lines)}
    trained = folded(" ".join(texts := list(trained_texts(plan))))
    assert [len(corpus) for corpus in plan.corpora.dev] == [40, 40]  # the boilerplate corpus gives none
    assert not dev & set(map(folded, texts))
    assert sum(line in trained for line in dev) < 5  # a short line may begin a longer one
    assert len(plan.corpora.train[0]) > 1940


@pytest.mark.parametrize(
    ("pairs", "override", "size"), [(1500, "seed=1", 0), (2000, "data.dev_size=0", 0), (300, "data.dev_size=20", 20)]
)
def test_the_size_of_the_held_out_set_follows_the_corpus_unless_it_is_set(tmp_path, pairs, override, size):
    plan = planned([sample_pair(tmp_path, pairs)], override)
    assert sum(map(len, plan.corpora.dev)) == size
    assert pairs - 1.2 * size <= len(plan.corpora.train[0]) <= pairs - size


def test_a_dev_set_that_cannot_be_held_out_is_refused_if_it_was_asked_for(tmp_path):
    labels = own_pair(tmp_path, ENGLISH, ["Ja", "Nein"] * 1000)
    with pytest.raises(DataError, match="No pair can be held out"):
        planned([labels], "data.dev_size=100")
    assert planned([labels]).config.data.dev_size == 0


def test_a_corpus_with_many_half_blank_pairs_is_refused_unless_that_is_accepted(tmp_path):
    corpus = own_pair(tmp_path, ENGLISH[:200], [""] * 190 + GERMAN[190:200])
    with pytest.raises(DataError, match="190 of the 200 pairs"):
        planned([corpus])
    assert len(planned([corpus], "data.accept=[blanks]").corpora.train[0]) == 10
    double_spaced = ([part for line in side[:50] for part in (line, "")] for side in (ENGLISH, GERMAN))
    assert len(planned([own_pair(tmp_path, *double_spaced)]).corpora.train[0]) == 50


@pytest.mark.parametrize("alter", [str, str.lower], ids=["same", "lower-cased"])
def test_a_dev_set_taken_from_training_is_refused_unless_that_is_accepted(tmp_path, alter):
    dev = [own_pair(tmp_path, map(alter, ENGLISH[50:70]), map(alter, GERMAN[50:70]))]
    with pytest.raises(DataError, match="20 of the 20 examples"):
        planned([pair("train")], dev=dev)
    assert len(planned([pair("train")], "data.accept=[overlap]", dev=dev).corpora.dev[0]) == 20


def test_training_that_only_harms_leaves_the_starting_weights_as_the_model(trained, tmp_path, caplog):
    dev = sample_pair(tmp_path, 20, "dev")
    result = nmt.finetune(settings(tmp_path / "run", "train.lr=0.3", model={"init": trained}, dev=[dev]))
    first, *later = rows(result, "dev_bleu")
    start = nmt.evaluate(nmt.load(trained).generate(lines_of(dev["source"])), lines_of(dev["target"]), "de", ["bleu"])
    assert (first["step"], first["dev_bleu"]) == (0, start.values["bleu"])
    assert result.scores["dev_bleu"] == first["dev_bleu"] > max(row["dev_bleu"] for row in later)
    weights = (load_file(folder / "model" / "model.safetensors") for folder in (result.folder, trained))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert "holds the starting weights" in caplog.text
    assert nmt.info(result).step == 0


@pytest.mark.parametrize(("lr", "start_wins"), [(1e-4, False), (0.3, True)])
def test_on_held_out_pairs_that_it_has_seen_the_starting_model_wins_only_if_training_ruins_it(
    trained, tmp_path, lr, start_wins
):
    options = f"train.lr={lr}", "data.dev_size=20", "train.select_by=loss", "train.validate_every=3"
    result = nmt.finetune(settings(tmp_path, *options, "train.label_smoothing=0.9", model={"init": trained}))
    before, after = (row["dev_loss"] for row in rows(result, "dev_loss"))
    assert before < after
    assert nmt.info(result).step == (0 if start_wins else 3)


def test_the_summary_gives_the_score_before_training_and_after(trained, tmp_path, caplog):
    options = (
        "train.lr=1e-3",
        "train.steps=6",
        "train.select_by=loss",
        "train.validate_every=6",
        "data.accept=[overlap]",
    )
    corpus = [sample_pair(tmp_path, 9, "dev")]
    result = nmt.finetune(settings(tmp_path / "run", *options, model={"init": trained}, train=corpus, dev=corpus))
    before, after = (row["dev_loss"] for row in rows(result, "dev_loss"))
    assert re.search(rf"of step 6 \(loss {after:.3f}.* starting weights had loss {before:.3f}", caplog.text)


def test_selection_penalizes_copying_only_where_the_references_do_not_copy(trained, tmp_path, monkeypatch):
    sources = [f"a man in a red coat number {n} walks his old dog down the street" for n in range(9)]
    loose = [f"a man in a red jacket takes pet {n} for a walk outside" for n in range(9)]
    reworded = [f"a man in a coat is out with his pet {n} today" for n in range(9)]
    close = [line.replace("old ", "") for line in sources]

    def ranking(references):
        corpus = own_pair(tmp_path, sources, references) | {"target_language": "en", "task": "paraphrase"}
        plan = planned(
            [corpus],
            "data.accept=[overlap]",
            f"model.init={trained}",
            "model.d_model=64",
            "model.decoder_layers=2",
            dev=[corpus],
        )
        validator, model = validation.Validator(plan, Cluster("cpu")), nmt.load(trained)
        monkeypatch.setattr(validator, "_for_inference", lambda *given: model)
        for outputs in (sources, reworded):
            monkeypatch.setattr(validation, "generate_for_validation", lambda *given, outputs=outputs: (outputs, []))
            yield validator(None, 512)

    copier, writer = ranking(loose)
    assert copier.scores["dev_bleu"] > writer.scores["dev_bleu"]
    assert copier.metric < writer.metric
    copier, writer = ranking(close)
    assert copier.metric > writer.metric


def simulated_validations(minutes, seconds_each):
    schedule, state, steps = schedule_of(minutes=minutes), State(Cursor.start([1.0])), []
    while not schedule.finished(state):
        state = replace(state, step=state.step + 1, seconds=state.seconds + 0.3)
        if schedule.validation_due(state):
            steps.append(state.step)
            state.record_validation([state.step], {}, schedule.progress(state))
            state.validation_seconds, state.next_validation_seconds = seconds_each, state.seconds + seconds_each / 0.15
            state.seconds += seconds_each
    return steps, state.step


@pytest.mark.parametrize("seconds_each", [0.1, 1, 2.2, 3, 3.3, 4, 6, 6.5, 12, 44, 100])
def test_under_a_budget_in_minutes_no_validation_comes_just_before_the_last(seconds_each):
    steps, last = simulated_validations(1, seconds_each)
    assert steps[-1] == last
    assert len(steps) == 1 or steps[-1] - steps[-2] >= 0.1 * last


def test_under_a_budget_in_steps_neither():
    schedule, state = schedule_of(steps=40_010), State(Cursor.start([1.0]), validated_progress=0.95)
    assert schedule.validation_due(replace(state, step=38_000, validated_step=36_000))
    assert not schedule.validation_due(replace(state, step=40_000, validated_step=38_000))


@pytest.mark.parametrize("examples", [0, -1, 10**9, 2.5])
def test_the_api_refuses_the_numbers_of_examples_that_the_command_line_does(examples, cli):
    with pytest.raises(ConfigError, match="from 1 to 1,000"):
        nmt.inspect({"data": {"train": [pair("dev")]}}, examples=examples)
    assert "from 1 to 1,000" in cli("inspect", "--text", DATA / "mono.en", "--examples", 0, fails=True)


def test_a_dev_set_whose_sides_are_swapped_is_refused_unless_its_languages_are_stated(tmp_path):
    swapped = dict(zip(("target", "source"), pair("dev").values(), strict=True))
    with pytest.raises(ConfigError, match="Swap its source and target"):
        nmt.inspect(settings(tmp_path, dev=[swapped]))
    assert "de -> en" in nmt.inspect(settings(tmp_path, dev=[swapped | {"source_language": "de"}])).plain
