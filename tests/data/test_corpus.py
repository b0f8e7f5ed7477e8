import copy
import json
import os
import random
import string
import time
import tracemalloc
from dataclasses import asdict, replace

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

import nmt
from nmt.config.schema import CorpusConfig, DataConfig, NoiseConfig
from nmt.data.cache import CACHE_FORMAT, Cache
from nmt.data.corpus import BLANK, CUT, SPLIT, TOO_LONG, Corpus
from nmt.data.directions import resolve_corpora
from nmt.data.examples import ExampleBuilder
from nmt.data.loader import shard
from nmt.data.overlap import note_overlap
from nmt.data.sampler import Cursor, Sampler
from nmt.data.sources.text import shards_of
from nmt.data.store import ALTERED, Summary, TokenStore, write_store
from nmt.data.transforms.noise import BartNoise
from nmt.errors import DataError
from nmt.ragged import Ragged
from nmt.tokenizer.pieces import PieceTable
from tests.helpers import DATA, own_pair, pair, write_lines

LONG = "the dog " * 40


def corpus_of(tokenizer, settings, max_length=32, dev=False):
    [spec], _ = resolve_corpora(DataConfig(train=[CorpusConfig(**settings)]), ["en"])
    return Corpus(spec, tokenizer, max_length, Cache(), dev)


def builder_of(corpora, tokenizer, max_length, **noise):
    noised = [corpus.spec.noise for corpus in corpora]
    return ExampleBuilder(corpora, [BartNoise(NoiseConfig(**noise), tokenizer, max_length - 2, noised)], 1)


def epochs(corpus, tokenizer, max_length=32, **noise):
    sampler = Sampler([corpus.spans], 1, Cursor.start([1.0]))
    while True:
        yield builder_of([corpus], tokenizer, max_length, **noise)(sampler.draw(examples=len(corpus)))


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
    assert all(
        visit.source.ids[-2:].tolist() == [tokenizer.special_tokens["</s>"], tokenizer.tag_id("en")] for visit in visits
    )
    assert {text_pairs(visit, tokenizer)[0][1] for visit in visits} == {LONG}


@given(st.integers(1, 5), st.integers(40, 300), st.integers(1, 30))
def test_processes_and_micro_batches_divide_an_update_without_changing_it(
    tokenizer, processes, micro_batch_tokens, count
):
    corpora = [corpus_of(tokenizer, settings, 40) for settings in (pair("dev"), {"text": str(DATA / "mono.dev.de")})]
    builder = builder_of(corpora, tokenizer, 40)
    draw = Sampler([corpus.spans for corpus in corpora], 1, Cursor.start([0.5, 0.5])).draw(examples=count)
    micro_batches = [
        part
        for rank in range(processes)
        for part in builder.micro_batches(shard(draw, rank, processes), micro_batch_tokens)
    ]
    assert all(0 < max(len(part.source.ids), len(part.target.ids)) <= micro_batch_tokens for part in micro_batches)
    divided, whole = (
        sorted(p for x in xs for p in zip(x.source, x.labels, strict=True)) for xs in (micro_batches, [builder(draw)])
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


@given(st.lists(st.lists(st.integers(1, 12), min_size=1, max_size=8), min_size=1, max_size=5), st.integers(14, 40))
def test_documents_fill_the_limit_and_never_cross_a_blank_line(tokenizer, tmp_path_factory, documents, limit):
    words = ["the", "in", "a", "der", "die"]  # one subword each, and one for each document
    lines = [
        line
        for word, sizes in zip(words, documents, strict=False)
        for line in (*(" ".join([word] * n) for n in sizes), "")
    ]
    corpus = corpus_of(
        tokenizer, {"text": write_lines(tmp_path_factory.mktemp("d") / "a.en", lines), "documents": True}, limit
    )
    expected = []
    for word, sizes in zip(words, documents, strict=False):
        expected.append([])
        for size in sizes:
            expected += [[]] * (len(expected[-1]) + size > limit - 2)
            expected[-1] = expected[-1] + [word] * size
    assert sorted(text.split() for _, text in text_pairs(next(epochs(corpus, tokenizer, limit)), tokenizer)) == sorted(
        expected
    )


def test_the_lines_of_a_document_are_shuffled_even_without_punctuation(tokenizer, tmp_path):
    lines = ["", "the dog", "a cook", "der Hund"]
    stream = epochs(
        corpus_of(tokenizer, {"text": write_lines(tmp_path / "a.en", lines), "documents": True}),
        tokenizer,
        mask_ratio=0,
    )
    pairs = {text_pairs(next(stream), tokenizer)[0] for _ in range(60)}
    assert len(pairs) == 6
    assert all(
        target == "the dog a cook der Hund" and all(line in source for line in lines) for source, target in pairs
    )


def test_a_table_pairs_its_rows_and_keeps_a_line_break_in_one_example(tokenizer, tmp_path):
    rows = [{"en": "a\nb", "de": "c"}, {"en": "d", "de": "e"}, {"en": "f", "de": ""}]
    file = write_lines(tmp_path / "a.jsonl", map(json.dumps, rows))
    corpus = corpus_of(tokenizer, {"source": f"{file}#en", "target": f"{file}#de"})
    assert str(corpus.direction) == "en -> de (translate)"
    assert sorted(text_pairs(next(epochs(corpus, tokenizer)), tokenizer)) == [("a\nb", "c"), ("d", "e")]
    assert corpus.report.first_lines == {BLANK: [3]}


def test_shards_whose_errors_cancel_out_are_refused(tokenizer, tmp_path):
    own_pair(tmp_path, ["a", "b", ""], "AB", "part1")
    own_pair(tmp_path, "c", "C", "part2")
    shards = {"source": f"{tmp_path}/part*.en", "target": f"{tmp_path}/part*.de"}
    assert sorted(text_pairs(next(epochs(corpus_of(tokenizer, shards), tokenizer)), tokenizer)) == [
        (x, x.upper()) for x in "abc"
    ]
    own_pair(tmp_path, "ab", "A", "part1")
    own_pair(tmp_path, "c", "BC", "part2")
    with pytest.raises(DataError, match=r"part1\.en has 2 lines"):
        corpus_of(tokenizer, shards)


def test_shards_pair_by_name_although_their_extensions_sort_them_differently(tokenizer, tmp_path):
    for name, text in {"a.en": "one", "a.extra.en": "two", "a.fr": "un", "a.extra.fr": "deux"}.items():
        write_lines(tmp_path / name, [text])
    shards = {"source": f"{tmp_path}/a*.en", "target": f"{tmp_path}/a*.fr", "target_language": "de"}
    assert sorted(text_pairs(next(epochs(corpus_of(tokenizer, shards), tokenizer)), tokenizer)) == [
        ("one", "un"),
        ("two", "deux"),
    ]


def test_a_pair_in_both_directions_is_two_corpora():
    there, back = resolve_corpora(DataConfig(train=[CorpusConfig(**pair("dev"), both_directions=True)]), [])[0]
    assert (back.texts, str(back.direction)) == (there.texts[::-1], "de -> en (translate)")


def test_dev_lines_that_training_has_too_are_reported(tokenizer, tmp_path):
    train = corpus_of(tokenizer, own_pair(tmp_path, ["the dog", "a a a a a a a a a the"], ["Hund", "Koch"]))
    dev = corpus_of(
        tokenizer, own_pair(tmp_path, ["a a a a a a a a a dog", "the dog", "Koch"], ["Hund", "x", "y"], "dev"), dev=True
    )
    assert note_overlap(dev, [train], Cache()) == 0
    assert list(dev.report) == [
        "1 line whose source also occurs in training (line 2)",
        "1 line whose target also occurs in training (line 1)",
    ]


def test_ids_past_16_bits_read_back_exactly(tokenizer, tmp_path):
    table = PieceTable(tokenizer.backend)
    for number in range(70_000 - len(tokenizer)):
        table.add([f"unused{number}"])
    table.add(["鹰"])
    large = replace(tokenizer, backend=table.backend(), proto=None)
    write_store(tmp_path, shards_of(write_lines(tmp_path / "a.zh", ["鹰"])), large, False)
    assert TokenStore(tmp_path, large).ids[-1] == 70_000


def test_a_store_reads_past_two_billion_lines_and_four_billion_tokens(tokenizer, tmp_path):
    lines, tokens = 2**31 + 2, 2**32 + 5
    for name, size, tail in (
        ("ids", 2 * tokens, np.uint16([7, 8, 9])),
        ("offsets", 8 * lines + 8, tokens - np.int64([3, 2, 0])),
    ):
        with (tmp_path / name).open("wb") as file:  # sparse: only the tail takes space
            file.seek(size - tail.nbytes)
            file.write(tail.tobytes())
    CACHE_FORMAT.write(tmp_path / "store.json", asdict(Summary(shards=[lines], tokens=tokens)))
    store = TokenStore(tmp_path, tokenizer)
    assert list(Ragged.from_spans(store.ids, *store.spans(2**31, 2))) == [[7], [8, 9]]
    assert list(store.line_starts(np.array([tokens - 3]), np.array([3]))) == [[0, 1]]


def test_another_tokenizer_never_gets_the_cached_ids(tokenizer, tmp_path):
    path = write_lines(tmp_path / "a.en", ["the dog"])
    other = nmt.build_tokenizer([DATA / "mono.de"], tmp_path / "t", vocab_size=700)
    for one in (tokenizer, other):
        assert one.decode([TokenStore.of(path, one, Cache()).ids.tolist()]) == ["the dog"]


def test_the_same_pieces_under_other_merges_never_get_the_cached_ids(tokenizer, tmp_path):
    path, spec = write_lines(tmp_path / "a.en", ["the dog"]), json.loads(tokenizer.backend.to_str())
    spec["model"]["merges"] = []
    for one in (tokenizer, replace(tokenizer, backend=tokenizers.Tokenizer.from_str(json.dumps(spec)), proto=None)):
        assert TokenStore.of(path, one, Cache()).ids.tolist() == one.encode(["the dog"]).ids.tolist()


def test_a_tokenizer_with_bytes_that_normalizes_reports_the_lines_it_alters(tokenizer, tmp_path):
    backend = copy.deepcopy(tokenizer.backend)
    backend.normalizer = tokenizers.normalizers.Sequence([tokenizers.normalizers.NFKC(), backend.normalizer])
    path = write_lines(tmp_path / "a.en", ["the dog", "x²"])
    store = TokenStore.of(path, replace(tokenizer, backend=backend, proto=None), Cache())
    assert store.summary.first_lines == {ALTERED: [2]}


def test_an_edit_of_a_large_file_is_not_hidden_by_its_remembered_hash(tokenizer, tmp_path, monkeypatch):
    monkeypatch.setattr("nmt.data.cache._REHASHED_BYTES", 0)
    for text in ("the dog", "the cat"):
        time.sleep(0.02)  # past one tick of the change time
        path = write_lines(tmp_path / "a.en", [text])
        os.utime(path, (0, 0))
        assert tokenizer.decode([TokenStore.of(path, tokenizer, Cache()).ids.tolist()]) == [text]


def test_memory_does_not_grow_with_the_corpus(tokenizer, tmp_path, monkeypatch):
    monkeypatch.setattr("nmt.data.store.CHUNK_CHARACTERS", 2**14)
    monkeypatch.setattr("nmt.data.corpus.CHUNK_LINES", 2**12)
    peaks = []
    for count in (20_000, 200_000):
        text = write_lines(tmp_path / f"{count}.en", ["the dog"] * count)
        tracemalloc.start()
        Sampler([corpus_of(tokenizer, {"text": text}).spans], 1, Cursor.start([1.0])).draw(256)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 8 * 180_000  # less than one number for each further line
