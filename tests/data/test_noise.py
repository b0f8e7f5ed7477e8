import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt.config import NoiseConfig
from nmt.data.noise import Noise
from nmt.data.randomness import derive
from nmt.ragged import Ragged
from tests.helpers import DATA, lines_of

WORDS = sorted({word for line in lines_of(DATA / "mono.de") for word in line.split() if word.isalpha()})


def noised(tokenizer, lines, room=10_000, seed=1, first=0, **settings):
    keys = derive(seed, first + np.arange(len(lines)))
    return Noise(NoiseConfig(**settings), tokenizer, room)(Ragged.from_lists(tokenizer.encode(lines)), keys)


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
    lines = lines_of(DATA / "mono.de")[:50]
    alone = [ids for number, line in enumerate(lines) for ids in noised(tokenizer, [line], first=number)]
    assert list(noised(tokenizer, lines)) == alone
