import os
import random
import string

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt.config import CorpusConfig, DataConfig, NoiseConfig
from nmt.data.cache import Cache
from nmt.data.corpus import BLANK, CUT, SPLIT, TOO_LONG, Corpus
from nmt.data.examples import ExampleMaker, share_of
from nmt.data.sampling import Cursor, Sampler
from nmt.data.store import TokenStore
from nmt.data.tasks import resolve_corpora
from nmt.errors import DataError
from tests.helpers import DATA, own_pair, pair, write_lines

LONG = "the dog " * 40


def corpus_of(tokenizer, settings, max_length=32, dev=False):
    [config] = resolve_corpora(DataConfig(train=[CorpusConfig(**settings)]), ["en"]).train
    return Corpus(config, tokenizer, max_length, Cache(), dev)


def epochs(corpus, tokenizer, max_length=32):
    sampler = Sampler([corpus.spans], 1, Cursor.start([1.0]))
    while True:
        yield ExampleMaker([corpus], tokenizer, NoiseConfig(), max_length, 1)(sampler.draw(examples=len(corpus)))


def text_pairs(examples, tokenizer):
    return list(zip(tokenizer.decode(list(examples.source)), tokenizer.decode(list(examples.labels)), strict=True))


def test_the_layout_is_that_of_indicbart(tokenizer, tmp_path):
    examples = next(epochs(corpus_of(tokenizer, own_pair(tmp_path, ["A dog"], ["Ein Hund"])), tokenizer))
    sides = [*examples.source, *examples.target, *examples.labels]
    assert tokenizer.decode(sides, show_specials=True) == ["A dog</s><2en>", "<2de> Ein Hund", "Ein Hund</s>"]


@given(st.lists(st.tuples(*[st.sampled_from(["", " ", "a", "b\rc", "d\u2028e", LONG])] * 2), max_size=20))
def test_line_n_always_meets_line_n_whatever_is_dropped(tokenizer, tmp_path_factory, kinds):
    pairs = [tuple(f"{n}{side}" if side.strip() else side for side in two) for n, two in enumerate([*kinds, "ab"])]
    corpus = corpus_of(tokenizer, own_pair(tmp_path_factory.mktemp("pair"), *zip(*pairs, strict=True)))
    usable = [two for two in pairs if all(side.strip() and LONG not in side for side in two)]
    assert sorted(text_pairs(next(epochs(corpus, tokenizer)), tokenizer)) == sorted(usable)
    assert sum(corpus.report.counts.values()) == len(pairs) - len(usable)


def test_drops_are_counted_by_reason_with_their_lines(tokenizer, tmp_path):
    corpus = corpus_of(tokenizer, own_pair(tmp_path, ["a", LONG, "c", "d", "", ""], ["a", "b", "", LONG]))
    assert corpus.report.first_lines == {BLANK: [3], TOO_LONG: [2, 4]}


def test_unequal_files_are_refused_with_both_paths_and_counts(tokenizer, tmp_path):
    with pytest.raises(DataError, match=r"own\.en has 10 lines but .*own\.de has 9"):
        corpus_of(tokenizer, own_pair(tmp_path, ["a"] * 10, [*["b"] * 9, ""]))


def test_a_corpus_with_nothing_left_is_refused(tokenizer, tmp_path):
    with pytest.raises(DataError, match=r"no usable example.*1 line dropped for length"):
        corpus_of(tokenizer, own_pair(tmp_path, [LONG], ["a"]))


def test_a_summarys_source_is_cut_but_never_the_summary(tokenizer, tmp_path):
    corpus = corpus_of(tokenizer, own_pair(tmp_path, [LONG, "a"], ["short", LONG]) | {"task": "summarize"})
    assert corpus.report.first_lines == {TOO_LONG: [2], CUT: [1]}
    assert next(epochs(corpus, tokenizer)).source.lengths.tolist() == [32]


@given(st.integers(4, 80))
def test_monolingual_text_is_split_within_the_limit_and_none_is_lost(tokenizer, tmp_path_factory, limit):
    lines = ["short", "", "".join(random.Random(0).choices(string.ascii_letters, k=5000)), LONG * 3]
    corpus = corpus_of(tokenizer, {"text": write_lines(tmp_path_factory.mktemp("text") / "a.en", lines)}, limit)
    examples = next(epochs(corpus, tokenizer, limit))
    assert max(side.lengths.max() for side in (examples.source, examples.target, examples.labels)) <= limit
    kept = np.concatenate([corpus.source.ids[start : start + length] for start, length in corpus.spans[:, :2]])
    assert kept.tolist() == [token for ids in tokenizer.encode(lines) for token in ids]
    assert corpus.report.first_lines[SPLIT][-2:] == [3, 4]


def test_long_lines_are_split_between_words(tokenizer, tmp_path):
    corpus = corpus_of(tokenizer, {"text": write_lines(tmp_path / "a.en", [" ".join(["unusual"] * 50)])})
    assert {word for _, text in text_pairs(next(epochs(corpus, tokenizer)), tokenizer) for word in text.split()} == {
        "unusual"
    }


def test_noise_is_fresh_every_epoch_and_spares_tags_and_targets(tokenizer, tmp_path):
    stream = epochs(corpus_of(tokenizer, {"text": write_lines(tmp_path / "a.en", [LONG])}, 300), tokenizer, 300)
    visits = [next(stream) for _ in range(5)]
    assert len({tuple(visit.source.ids) for visit in visits}) == 5
    assert all(visit.source.ids[-2:].tolist() == [tokenizer.eos, tokenizer.tag_id("en")] for visit in visits)
    assert {text_pairs(visit, tokenizer)[0][1] for visit in visits} == {LONG}


@given(st.integers(1, 5), st.integers(40, 300), st.integers(1, 30))
def test_processes_and_passes_divide_an_update_without_changing_it(tokenizer, processes, pass_tokens, count):
    corpora = [corpus_of(tokenizer, settings, 40) for settings in (pair("dev"), {"text": str(DATA / "mono.dev.de")})]
    maker = ExampleMaker(corpora, tokenizer, NoiseConfig(), 40, 1)
    draw = Sampler([corpus.spans for corpus in corpora], 1, Cursor.start([0.5, 0.5])).draw(examples=count)
    passes = [part for rank in range(processes) for part in maker.passes(share_of(draw, rank, processes), pass_tokens)]
    assert all(0 < max(len(part.source.ids), len(part.target.ids)) <= pass_tokens for part in passes)
    divided, whole = (
        sorted(p for x in xs for p in zip(x.source, x.labels, strict=True)) for xs in (passes, [maker(draw)])
    )
    assert divided == whole


def test_an_edit_that_keeps_name_size_and_date_is_not_served_from_the_cache(tokenizer, tmp_path):
    for text in ("the dog", "the cat"):
        path = write_lines(tmp_path / "a.en", [text])
        os.utime(path, (0, 0))
        assert tokenizer.decode([TokenStore.of(path, tokenizer, Cache()).ids.tolist()]) == [text]


def test_a_half_written_cache_entry_is_never_used(tmp_path):
    def crash(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    cache = Cache(str(tmp_path))
    with pytest.raises(KeyboardInterrupt):
        cache.entry("kind", 1, crash)
    entry = cache.entry("kind", 1, lambda folder: (folder / "whole").touch())
    assert [path.name for path in entry.iterdir()] == ["whole"]
    assert cache.entry("kind", 1, crash) == entry
