"""Phrase mixing, names and typos. The oracle is a made-up language, whose translation of any phrase is known."""

import re

import numpy as np
import pytest
import torch
from rapidfuzz.distance import OSA

import nmt
from nmt.config.request import Request
from nmt.data.sampler import Cursor
from nmt.errors import Interrupted
from nmt.planning.plan import make_plan
from tests.helpers import SignalAt, assert_same_bits, own_pair, sample_pair, settings

RNG = np.random.default_rng(0)
WORDS = ["".join(RNG.choice(list(letters), 6)) for letters in ("abcdefghijkl", "mnopqrstuvwy") for _ in range(60)]
LEXICON = dict(zip(WORDS[:60], WORDS[60:], strict=True))
SOURCES = [" ".join(RNG.choice(WORDS[:60], length, replace=False)) + "." for length in RNG.integers(4, 12, 400)]


def translated(source):
    """Word for word, but the first two change places."""
    first, second, *rest = map(LEXICON.get, source.rstrip(".").split())
    return " ".join([second, first, *rest]) + "."


def plan_for(folder, *overrides, transforms=(), **corpus):
    corpora = [own_pair(folder, SOURCES, map(translated, SOURCES)) | corpus]
    config = settings(folder / "run", *overrides, train=corpora, dev=[sample_pair(folder, 5, "dev") | corpus])
    return make_plan(Request.load(config), "finetune", torch.device("cpu"), None, transforms=transforms)


def examples_of(plan, count=400, parts=1):
    draw, tokenizer = plan.sampler(Cursor.start([1.0])).draw(examples=count), plan.info.tokenizer
    builder = plan.example_builder(plan.corpora.train, seed=1)
    made = [builder(draw[rows]) for rows in np.array_split(np.arange(count), parts)]
    return [pair for part in made for pair in zip(*map(tokenizer.decode, (part.source, part.labels)), strict=True)]


@pytest.mark.parametrize("prefix", ["", "to German:"])
def test_mixed_pairs_are_new_and_still_translate_each_other(tmp_path, prefix):
    examples = examples_of(plan_for(tmp_path, "data.augment=[phrases]", "tokenizer.vocab_size=900", prefix=prefix))
    assert all(source.startswith(prefix) for source, _ in examples)
    pairs = [(source.removeprefix(prefix).strip(), target) for source, target in examples]

    def is_right(source, target):
        wanted, written = sorted(map(LEXICON.get, source.rstrip(".").split())), sorted(target.rstrip(".").split())
        return wanted == written and source.endswith(".") == target.endswith(".")

    assert np.mean([is_right(*pair) for pair in pairs]) > 0.97
    whole = "\n".join(SOURCES)
    assert np.mean([source in SOURCES for source, _ in pairs]) > 0.03
    assert np.mean([source in whole and source not in SOURCES for source, _ in pairs]) > 0.2
    assert np.mean([source not in whole for source, _ in pairs]) > 0.2


def test_a_typo_is_one_slip_in_a_word_of_the_source(tmp_path):
    clean, mistyped = (examples_of(plan_for(tmp_path, f"data.augment=[{name}]")) for name in ("", "typos"))
    assert [target for _, target in mistyped] == [target for _, target in clean]
    sides = ([word for source, _ in examples for word in source.split()] for examples in (clean, mistyped))
    distances = list(map(OSA.distance, *sides))
    assert max(distances) == 1
    assert 0.01 < np.mean(distances) < 0.1


def test_a_name_on_both_sides_becomes_one_new_name_and_nothing_else_changes(tmp_path):
    sources, targets = (
        [f"{lead} {word} Maria, {name}." for word in WORDS] for lead, name in (("In", "Rome"), ("In", "Rom"))
    )
    config = settings(tmp_path / "run", "data.augment=[names]", train=[own_pair(tmp_path, sources, targets)])
    examples = examples_of(make_plan(Request.load(config), "finetune", torch.device("cpu"), None), 120)
    names = [re.fullmatch(r"In \w+ (\w+), Rome\.", source)[1] for source, _ in examples]
    assert [target for _, target in examples] == [source.replace("Rome.", "Rom.") for source, _ in examples]
    assert 40 < names.count("Maria") < 80
    assert len(set(names)) > 35
    assert all(map(str.istitle, names))


def test_an_example_depends_on_no_neighbour_and_stays_within_the_limit(tmp_path):
    plan = plan_for(tmp_path, "data.augment=[phrases,names,typos]", "data.max_length=12")
    assert examples_of(plan, 90) == examples_of(plan, 90, parts=45)
    made = plan.example_builder(plan.corpora.train, 1)(plan.first_examples(2000))
    assert max(made.source.lengths.max(), made.labels.lengths.max()) == 12


def test_what_a_users_transform_has_changed_is_not_cut_up(tmp_path):
    def doubled(example, rng):
        example.source = f"{example.source} {example.source}"
        return example

    for source, target in examples_of(plan_for(tmp_path, "data.augment=[phrases]", transforms=[doubled]), 50):
        assert target == translated(source[: len(source) // 2])


def test_summaries_and_synthetic_pairs_stay_as_they_are(tmp_path):
    for corpus in ({"synthetic": True}, {"task": "summarize", "source_language": "en", "target_language": "en"}):
        examples = examples_of(plan_for(tmp_path, "data.augment=[phrases,names,typos]", **corpus))
        assert sorted(source for source, _ in examples) == sorted(SOURCES)


@pytest.mark.parametrize("lines", [["a"], ["word " * 250] * 2, ["...", "!"]], ids=["one letter", "long", "marks"])
def test_a_corpus_with_nothing_to_align_trains(tmp_path, lines):
    options = "data.augment=[phrases,names,typos]", "train.batch_tokens=600", "train.steps=1"
    assert nmt.finetune(settings(tmp_path / "run", *options, train=[own_pair(tmp_path, lines, lines[::-1])])).step == 1


def test_an_augmented_run_resumes_to_the_same_bits_and_its_dev_loss_is_of_clean_text(tmp_path):
    def config(name, *more):
        data = {"train": [sample_pair(tmp_path, 100)], "dev": [sample_pair(tmp_path, 5, "dev")]}
        return settings(tmp_path / name, "data.augment=[phrases,names,typos]", "train.steps=6", *more, **data)

    with pytest.raises(Interrupted):
        nmt.finetune(config("stopped"), callbacks=[SignalAt(2)])
    assert_same_bits(nmt.finetune(config("stopped")), nmt.finetune(config("straight")))
    losses = [nmt.finetune(config(str(n), "train.lr=0", *["data.augment=[]"] * n)).scores["dev_loss"] for n in (0, 1)]
    assert losses[0] == losses[1]
