"""The automatic choices follow from the corpus and the budget."""

import pytest
import torch

import nmt
from nmt.config.loading import load_config
from nmt.config.request import Request
from nmt.planning.plan import make_plan
from nmt.tokenizer import training
from tests.helpers import DATA, assert_same_bits, pair, rows, sample_pair, settings


def chosen(*overrides, flops=0.0, train=None):
    config = load_config({"data": {"train": train or [pair("train")], "dev_size": 0}}, overrides=overrides)
    return make_plan(Request.load(config), "finetune", torch.device("cpu"), None, flops).config


def test_the_more_often_the_data_repeats_the_stronger_the_regularization():
    configs = [chosen(f"train.epochs={epochs}", "data.augment=[]") for epochs in (1, 8, 20, 100)]
    assert [config.model.dropout for config in configs] == [0, 0.1, 0.2, 0.3]
    assert [bool(config.train.r_drop) for config in configs] == [False, False, False, True]
    assert not chosen("train.epochs=100", "model.dropout=0").train.r_drop
    assert not chosen("train.epochs=100", train=[{"text": str(DATA / "mono.en")}]).train.r_drop


def test_a_new_translator_of_few_pairs_mixes_their_phrases_and_then_needs_less_dropout(trained):
    default = chosen()
    assert (default.data.augment, default.train.epochs) == (["phrases", "names", "typos"], 60)
    assert (default.model.dropout, default.train.r_drop) == (0.1, 0)
    assert chosen("train.epochs=3").data.augment == chosen(train=[pair("train")] * 6).data.augment == ["names", "typos"]
    assert chosen(f"model.init={trained}").data.augment == []
    assert chosen(train=[pair("train", "summarize") | {"task": "summarize"}]).data.augment == []
    assert chosen("data.augment=[]").train.epochs == 20


def test_a_model_that_is_only_pretrained_or_new_to_the_direction_learns_as_a_new_one_does(trained, tmp_path):
    pretrained = nmt.pretrain(settings(tmp_path, train=[{"text": str(DATA / "mono.en")}])).folder
    backwards = dict(zip(("target", "source"), pair("train").values(), strict=True))
    for model in (pretrained, trained):
        config = chosen(f"model.init={model}", train=[backwards])
        assert (config.data.augment, config.train.epochs) == (["phrases", "names", "typos"], 60)
    assert chosen(f"model.init={trained}", "model.lora_rank=2", train=[backwards]).data.augment == []


def test_minutes_buy_more_on_a_faster_machine():
    slow, fast = (chosen("train.minutes=1", flops=flops) for flops in (1e10, 1e12))
    assert slow.model.dropout < fast.model.dropout
    assert slow.train.batch_tokens < fast.train.batch_tokens
    assert slow.train.weight_decay > fast.train.weight_decay


def test_a_larger_model_takes_both_a_larger_corpus_and_a_larger_budget():
    large = [pair("train")] * 30
    assert chosen("train.epochs=1000").model.d_model == chosen("train.epochs=1", train=large).model.d_model == 128
    both = chosen("train.epochs=20", train=large)
    assert (both.model.d_model, both.train.lr) == (256, 0.005)


def test_given_sizes_are_never_overruled():
    model = chosen("model.d_model=512").model
    assert (model.d_model, model.ffn_dim) == (512, 1024)


def test_more_text_gets_a_larger_vocabulary(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "VOCAB_FROM_CHARACTERS", {0: 400, 10_000: 500})
    few, many = sample_pair(tmp_path, 50).values(), pair("train").values()
    assert len(nmt.build_tokenizer([*few], tmp_path / "few")) == 400
    assert len(nmt.build_tokenizer([*many], tmp_path / "many")) == 500


def test_a_resumed_run_keeps_its_choices_when_its_budget_grows(tmp_path):
    corpus, fixed = (
        [sample_pair(tmp_path, 20)],
        ("model.dropout=null", "train.schedule=constant", "train.warmup_steps=1"),
    )
    first = load_config(nmt.finetune(settings(tmp_path / "run", *fixed, train=corpus)).folder / "config.yaml")
    nmt.finetune(settings(tmp_path / "run", *fixed, "train.steps=40", train=corpus))
    nmt.finetune(first, [f"output={tmp_path / 'straight'}", "train.steps=40"])
    assert_same_bits(tmp_path / "run", tmp_path / "straight")


def test_r_drop_without_dropout_trains_as_if_each_example_were_there_once(tmp_path):
    once, twice = (
        rows(nmt.finetune(settings(tmp_path / f"{weight}", "model.dropout=0", f"train.r_drop={weight}")))
        for weight in (0, 5)
    )
    for key in ("loss", "grad_norm", "tokens"):
        assert [row[key] for row in twice] == pytest.approx([row[key] for row in once], rel=1e-3)


def test_a_corpus_drawn_far_beyond_its_size_counts_as_repeated(tmp_path):
    corpora = [pair("train"), sample_pair(tmp_path, 20)]
    assert chosen("train.epochs=1", train=corpora).model.dropout == 0
    assert chosen("train.epochs=1", "data.temperature=100", train=corpora).model.dropout > 0


def test_the_steps_of_a_carried_optimizer_are_not_taken_for_repeats_of_a_new_corpus(trained, tmp_path):
    carried = f"model.init={trained}", "train.reset_optimizer=false", "train.steps=151"
    assert chosen(*carried, train=[sample_pair(tmp_path, 200)]).model.dropout == 0
    assert chosen(*carried).model.dropout == 0.1  # on its own corpus, as before


def test_a_model_that_already_does_the_task_is_fine_tuned_gently_but_not_where_it_is_new_to_it(trained):
    def recipe(corpus):
        return nmt.inspect({"model": {"init": trained}, "data": {"train": [corpus]}}).plain

    assert "3 epochs; muon at lr 0.0001," in recipe(pair("test"))
    assert "60 epochs; muon at lr 0.01," in recipe(pair("test") | {"target_language": "fr"})
