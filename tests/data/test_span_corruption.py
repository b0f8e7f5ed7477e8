import itertools
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nmt
from nmt.config.schema import NoiseConfig
from nmt.data.spec import CorpusSpec
from nmt.data.transforms.base import Pairs
from nmt.data.transforms.span_corruption import SpanCorruption
from nmt.errors import ConfigError
from nmt.ragged import Ragged
from nmt.runtime.randomness import fold_in
from nmt.tokenizer.languages import Direction
from tests.data.test_noise import random_lines
from tests.helpers import DATA, pair, rows, settings, stock_pair

TEXT = DATA / "mono.de"


@pytest.fixture(scope="module")
def with_sentinels(tokenizer):
    return tokenizer.with_sentinels()


def corrupted(tokenizer, lines, limit=10_000, target=TEXT, first=0, **noise):
    corpus = CorpusSpec(source=TEXT, target=target, direction=Direction("de", "de", "denoise"), noise=True)
    text, count = tokenizer.encode(lines), len(lines)
    zeros, keys = np.zeros(count, int), fold_in(1, first + np.arange(count))
    pairs = Pairs(text, text, zeros, keys, Ragged.from_lists([[]] * count), zeros)
    return SpanCorruption(NoiseConfig(**{"mask_ratio": 0.15} | noise), tokenizer, [corpus], limit)(pairs)


@given(st.integers(1, 400), st.floats(0.01, 0.95), st.floats(1, 5))
def test_putting_the_targets_spans_back_restores_the_text_within_the_limit(with_sentinels, words, ratio, mean):
    lines, sentinels = random_lines(words, 5), with_sentinels.sentinels
    limit = int(with_sentinels.encode(lines).lengths.max()) + 2
    result = corrupted(with_sentinels, lines, limit, mask_ratio=ratio, mean_span_words=mean)
    assert result.target.lengths.max() + 1 <= limit
    for original, source, target in zip(with_sentinels.encode(lines), result.source, result.target, strict=True):
        places = [at for at, token in enumerate(target) if token in sentinels]
        spans = {target[at]: target[at + 1 : end] for at, end in itertools.pairwise(places)}
        assert [target[at] for at in places] == sentinels[: len(places)]
        assert [token for shown in source for token in spans.get(shown, [shown])] == original


def test_it_hides_the_stated_share_of_words_whatever_the_neighbours(with_sentinels):
    lines = random_lines(50, 200)
    sources = corrupted(with_sentinels, lines).source
    assert 1 - sum(len(text.split()) for text in with_sentinels.decode(sources)) / 10_000 == pytest.approx(
        0.15, abs=0.01
    )
    assert list(corrupted(with_sentinels, lines[7:8], first=7).source) == [list(sources)[7]]


def test_a_pair_with_noise_keeps_its_own_target(with_sentinels):
    result = corrupted(with_sentinels, lines := random_lines(20, 3), target=DATA / "mono.en")
    assert with_sentinels.decode(result.target) == lines != with_sentinels.decode(result.source)


def test_a_new_t5_is_pretrained_by_span_corruption_and_opens_in_transformers(tmp_path):
    config = settings(tmp_path / "run", "model.architecture=t5", "train.steps=20", train=[{"text": str(TEXT)}])
    assert re.search(r"labels +<extra_id_0>.*<extra_id_1></s>", nmt.inspect(config).plain)
    result = nmt.pretrain(config)
    assert rows(result)[-1]["loss"] < rows(result)[0]["loss"] - 1
    assert nmt.info(result).recipe["noise.mask_ratio"] == 0.15
    tokenizer, model = stock_pair(result.folder / "model")
    assert type(model).__name__ == "T5ForConditionalGeneration"
    theirs = model.generate(**tokenizer(["Der Koch."], return_tensors="pt"), num_beams=1, max_length=8)
    assert nmt.load(result).generate(["Der Koch."], beam=1, max_length=8) == tokenizer.batch_decode(
        theirs, skip_special_tokens=True
    )


def test_a_family_that_needs_its_own_tokenizer_is_not_trained_from_scratch(tmp_path):
    with pytest.raises(ConfigError, match="Marian model cannot be trained from scratch"):
        nmt.finetune(settings(tmp_path, "model.architecture=marian", train=[pair("dev")]))
