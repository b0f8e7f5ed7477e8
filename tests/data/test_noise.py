import itertools
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nmt
from nmt.config.schema import NoiseConfig
from nmt.data.sources.text import read_lines
from nmt.data.transforms.noise import BartNoise
from nmt.runtime.randomness import fold_in
from tests.helpers import CORPORA, DATA, lines_of, write_lines

WORDS = sorted({word for line in lines_of(DATA / "mono.de") for word in line.split() if word.isalpha()})


def noised(tokenizer, lines, room=10_000, seed=1, first=0, **settings):
    keys = fold_in(seed, first + np.arange(len(lines)))
    config = NoiseConfig(**{"random_ratio": 0, "permute_ratio": 0} | settings)
    return BartNoise(config, tokenizer, room).corrupt(tokenizer.encode(lines), keys)


def noised_words(tokenizer, lines, **settings):
    texts = tokenizer.decode(list(noised(tokenizer, lines, **settings)), show_specials=True)
    return [text.replace("<mask>", " <mask>").split() for text in texts]


def random_lines(words, count):
    return [" ".join(line) for line in np.random.default_rng(0).choice(WORDS, (count, words))]


@pytest.mark.parametrize("length", [1, 2, 5, 20, 500])
@pytest.mark.parametrize("ratio", [0, 0.15, 0.35, 0.8])
def test_the_stated_share_of_words_is_hidden_whatever_the_length(tokenizer, length, ratio):
    lines = random_lines(length, 10_000 // length)
    shown = sum(word != "<mask>" for words in noised_words(tokenizer, lines, mask_ratio=ratio) for word in words)
    assert 1 - shown / 10_000 == pytest.approx(ratio, abs=0.015)


def test_masks_stand_for_whole_words_and_the_rest_keeps_its_order(tokenizer):
    lines = random_lines(12, 200)
    for line, words in zip(lines, noised_words(tokenizer, lines), strict=True):
        assert re.fullmatch("".join(r"(\w+ )*" if word == "<mask>" else f"{word} " for word in words), f"{line} ")


def test_span_lengths_are_poisson_and_their_places_uniform(tokenizer):
    line = " ".join(f"w{number}" for number in range(400))
    lengths, shown = [], []
    for words in noised_words(tokenizer, [line] * 100):
        numbers = [-1, *(None if word == "<mask>" else int(word[1:]) for word in words), 400]
        lengths += [numbers[at + 1] - numbers[at - 1] - 1 for at, number in enumerate(numbers) if number is None]
        shown += [number for number in numbers[1:-1] if number is not None]
    assert (np.mean(lengths), np.var(lengths)) == pytest.approx((3.5, 3.5), abs=0.25)
    assert np.mean(np.array(lengths) == 0) == pytest.approx(np.exp(-3.5), abs=0.01)
    assert np.histogram(shown, 4)[0] / 10_000 == pytest.approx([0.65] * 4, abs=0.03)


@given(st.integers(1, 30), st.floats(0, 0.99), st.floats(1, 5), st.integers(0, 2**32))
def test_inserted_masks_never_take_a_source_past_the_limit(tokenizer, words, ratio, mean, seed):
    lines = [" ".join(["the"] * words)] * 50
    result = noised(tokenizer, lines, room=words, seed=seed, mask_ratio=ratio, mean_span_words=mean)
    assert 1 <= result.lengths.min() <= result.lengths.max() <= words
    assert result.lengths.sum() == len(result.ids)


def test_an_examples_noise_does_not_depend_on_its_neighbours(tokenizer):
    lines, every = (
        lines_of(DATA / "summarize.dev.src")[:50],
        {"random_ratio": 0.3, "permute_ratio": 0.7, "delete_ratio": 0.1},
    )
    alone = [ids for number, line in enumerate(lines) for ids in noised(tokenizer, [line], first=number, **every)]
    assert list(noised(tokenizer, lines, **every)) == alone


@pytest.mark.parametrize("mask_ratio", [0, 0.3])
def test_deletion_takes_its_own_share_of_words_and_leaves_no_mask(tokenizer, mask_ratio):
    lines = noised_words(tokenizer, random_lines(50, 200), delete_ratio=0.2, mask_ratio=mask_ratio)
    words = [word for line in lines for word in line]
    assert sum(word != "<mask>" for word in words) / 10_000 == pytest.approx(0.8 - mask_ratio, abs=0.015)
    assert ("<mask>" in words) == bool(mask_ratio)
    assert noised(tokenizer, ["dog"] * 100, delete_ratio=0.9, mask_ratio=0).lengths.min() > 0


def test_the_stated_share_of_masks_becomes_ordinary_random_tokens(tokenizer):
    masked, replaced = (noised(tokenizer, random_lines(50, 1000), random_ratio=ratio).ids for ratio in (0, 0.25))
    stand_ins = replaced[masked != replaced]
    assert len(stand_ins) / (masked == tokenizer.mask).sum() == pytest.approx(0.25, abs=0.02)
    assert not tokenizer.is_special[stand_ins].any()
    assert len(set(stand_ins)) > 500


@pytest.mark.parametrize(
    "sentences",
    [
        [" One cat sat.", ' He said "go."', " Why?", " It costs 3.5 euros!", " (Five.)"],
        ["猫が座る。", "彼は「行け。」", "なぜ？", "高い！", "五つ。"],
        [" एक बिल्ली।", " वह गया।", " क्यों?", " चार लोग।", " पाँच।"],
    ],
    ids=["en", "ja", "hi"],
)
def test_whole_sentences_are_shuffled_in_any_script(tmp_path, sentences):
    text = "".join(sentences).strip()
    spelt = write_lines(tmp_path / "a.txt", [" ".join(text.replace(" ", "")), *text.replace(".", " .").split()])
    tokenizer = nmt.build_tokenizer([spelt], tmp_path / "t", character_coverage=1.0)
    orders = {"".join(order).replace(" ", "") for order in itertools.permutations(sentences)}
    shuffled = [
        line.replace(" ", "")
        for line in tokenizer.decode(noised(tokenizer, [text] * 2000, mask_ratio=0, permute_ratio=1))
    ]
    assert set(shuffled) == orders
    half = tokenizer.decode(noised(tokenizer, [text] * 2000, mask_ratio=0, permute_ratio=0.5))
    assert half.count(text) / 2000 == pytest.approx(0.402, abs=0.04)  # the sum of P(k picked) / k!


@pytest.mark.corpora
@pytest.mark.parametrize("name", ["novels/train.de.gz", "multi30k_mono/train.en.gz", "kyoto/train.ja.gz"])
def test_rates_hold_on_real_text(tmp_path, name):
    lines = list(itertools.islice(filter(None, read_lines(CORPORA / name)), 10_000))
    tokenizer = nmt.build_tokenizer([write_lines(tmp_path / "a.txt", lines)], tmp_path / "t")
    clean = tokenizer.encode(lines)
    begins = tokenizer.word_starts[clean.ids].sum()
    for settings, lost in (({}, 0.35), ({"mask_ratio": 0.2, "delete_ratio": 0.1, "permute_ratio": 1}, 0.3)):
        ids = noised(tokenizer, lines, **settings).ids
        assert 1 - tokenizer.word_starts[ids[ids != tokenizer.mask]].sum() / begins == pytest.approx(lost, abs=0.005)
        assert 1 - (ids != tokenizer.mask).sum() / len(clean.ids) == pytest.approx(lost, abs=0.02)


@pytest.mark.parametrize("text", ["एक बिल्ली। वह गया। चार लोग।", "猫が座る。「高い。」五つ。"])
def test_sentences_are_shuffled_whole_when_their_endings_are_spelt_in_bytes(tokenizer, text):
    def sentences(line):
        return sorted(part.strip() for part in re.split("[।。]」?", line))

    shuffled = set(tokenizer.decode(noised(tokenizer, [text] * 50, mask_ratio=0, permute_ratio=1)))
    assert len(shuffled) == 6
    assert all(sentences(line) == sentences(text) for line in shuffled)
