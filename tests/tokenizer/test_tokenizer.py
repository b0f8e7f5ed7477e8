import shutil

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from transformers import AutoTokenizer

import nmt
from nmt.data.sources.text import read_lines
from nmt.errors import ConfigError, ModelError
from nmt.tokenizer import training
from nmt.tokenizer.storage import load_tokenizer
from tests.helpers import CORPORA, DATA, write_lines

FRAGMENTS = [
    "</s>",
    "<s>",
    "<2de>",
    "<mask>",
    "<pad>",
    "<unk>",
    "<0x41>",
    " ",
    "  ",
    "\t",
    "the",
    " Hund",
    "<sep>",
    "\u200c",
]
texts = st.lists(st.sampled_from(FRAGMENTS) | st.text(st.characters(codec="utf-8", exclude_characters="▁"))).map(
    "".join
)


@pytest.fixture(scope="module", params=["bpe", "unigram", "bpe <sep>", "unigram <sep>"])
def each(request, tmp_path_factory):
    """A tokenizer of each kind, reloaded, and the same files in transformers."""
    (algorithm, *extras), folder = request.param.split(), tmp_path_factory.mktemp("kind")
    nmt.build_tokenizer(
        [DATA / "mono.en", DATA / "mono.de"], folder, vocab_size=600, algorithm=algorithm, extra_tokens=extras
    )
    return load_tokenizer(folder), AutoTokenizer.from_pretrained(folder)


def encoder_inputs(tokenizer, lines, language):
    return list(tokenizer.layout(language, language).encoder_input(tokenizer.encode(lines)))


@given(texts)
@example("a </s> b <2de> c <mask> <pad>")
@example(" می\u200cخواهم ශ්\u200dරී ，x² 鹰 🦅 \r\u2028\x85\x00 ")
def test_text_round_trips_and_never_becomes_a_control_token(each, text):
    tokenizer, stock = each
    [ids] = tokenizer.encode([text])
    assert tokenizer.decode([ids]) == [text]
    assert not set(ids) & {*stock.all_special_ids, tokenizer.tag_id("en"), tokenizer.tag_id("de")}


@given(texts)
def test_transformers_gives_the_same_ids(each, text):
    tokenizer, stock = each
    assert [stock(text).input_ids] == encoder_inputs(tokenizer, [text], "en")


def test_adding_a_language_moves_no_id(tokenizer):
    grown = tokenizer.with_languages(["fr", "en"])
    assert [grown.tag_id(code) for code in ("en", "de", "fr")] == [698, 699, 700]
    assert grown.hash == tokenizer.hash
    assert list(grown.encode(["Der Hund"])) == list(tokenizer.encode(["Der Hund"]))


def test_an_extra_token_is_one_id_and_survives_decoding(tmp_path):
    tokenizer = nmt.build_tokenizer([DATA / "mono.en"], tmp_path / "t", vocab_size=500, extra_tokens=["<formal>"])
    [ids] = tokenizer.encode(["<formal> the <formal> a"])
    assert [tokenizer.pieces[i] for i in ids] == ["<formal>", "▁the", "<formal>", "▁a"]
    assert len(tokenizer) == 500
    with pytest.raises(ConfigError, match="control token"):
        nmt.build_tokenizer([DATA / "mono.en"], tmp_path / "u", extra_tokens=["</s>"])


def test_masks_are_read_only_on_request_and_take_the_space_before_them(tokenizer):
    the, dog = tokenizer.encode(["the", "dog"])
    assert list(tokenizer.encode_with_masks(["the <mask> dog", "<mask>"])) == [
        [*the, tokenizer.mask, *dog],
        [tokenizer.mask],
    ]


def test_the_sample_is_balanced_across_languages():
    sample = training.balanced_sample([["a" * 10] * 100_000, ["b" * 10] * 2000, ["c" * 10] * 30], 30_000)
    large, medium, small = (sample.count(letter * 10) for letter in "abc")
    assert 700 < min(large, medium) <= max(large, medium) <= 1000
    assert 150 <= small < 300


def test_a_vocabulary_too_large_for_the_text_is_lowered_with_a_line(tmp_path, caplog):
    tokenizer = nmt.build_tokenizer(
        [write_lines(tmp_path / "a.txt", ["one two", "x" * 70_000])], tmp_path / "t", vocab_size=4000
    )
    assert f"from 4,000 to {len(tokenizer):,}" in caplog.text
    assert tokenizer.languages == ["xx"]


def test_a_vocabulary_too_small_for_the_characters_is_refused(tmp_path):
    with pytest.raises(ConfigError, match=r"well above \d+"):
        nmt.build_tokenizer([DATA / "mono.en"], tmp_path / "t", vocab_size=100)
    assert not (tmp_path / "t").exists()


def test_a_folder_in_use_is_not_overwritten(tmp_path):
    (tmp_path / "tokenizer.json").write_text("precious")
    with pytest.raises(ConfigError, match="exists"):
        nmt.build_tokenizer([DATA / "mono.en"], tmp_path)
    assert (tmp_path / "tokenizer.json").read_text() == "precious"


def test_swapped_pieces_are_refused(tmp_path):
    for code in ("en", "de"):
        nmt.build_tokenizer([DATA / f"mono.{code}"], tmp_path / code, vocab_size=400)
    shutil.copy(tmp_path / "de" / "sentencepiece.model", tmp_path / "en")
    with pytest.raises(ModelError, match=r"sentencepiece\.model .* nmt\.json|is not the tokenizer"):
        load_tokenizer(tmp_path / "en")


def test_the_training_sample_is_bounded_and_covers_the_whole_text():
    sample = [int(line) for line in training._sample((f"{n:010}" for n in range(100_000)), 10_000)]
    assert 700 < len(sample) <= 1000
    assert 45_000 < sum(sample) / len(sample) < 55_000


@pytest.mark.corpora
@pytest.mark.parametrize("algorithm", ["bpe", "unigram"])
def test_thirteen_languages_round_trip_with_the_same_ids_in_transformers(tmp_path, algorithm):
    files = sorted((CORPORA / "ntrex").glob("test.*.gz"))
    samples = [write_lines(tmp_path / file.stem, list(read_lines(file))[:200]) for file in files]
    tokenizer = nmt.build_tokenizer(samples, tmp_path / "t", vocab_size=8000, algorithm=algorithm)
    lines = [line for file in files for line in read_lines(file)]
    assert (len(tokenizer.languages), len(lines)) == (13, 13 * 1997)
    assert tokenizer.decode(tokenizer.encode(lines)) == lines
    assert AutoTokenizer.from_pretrained(tmp_path / "t")(lines).input_ids == encoder_inputs(tokenizer, lines, "am")


def test_tags_in_another_order_are_refused(tmp_path):
    for order in (["en", "de"], ["de", "en"]):
        nmt.build_tokenizer([DATA / "mono.en"], tmp_path / order[0], vocab_size=400, languages=order)
    shutil.copy(tmp_path / "de" / "tokenizer.json", tmp_path / "en")
    with pytest.raises(ModelError, match="in another order"):
        load_tokenizer(tmp_path / "en")


def test_an_automatic_size_makes_room_for_a_large_alphabet(tmp_path):
    lines = ["".join(map(chr, range(0x4E00 + start, 0x4E00 + start + 50))) for start in range(0, 5000, 50)]
    assert len(nmt.build_tokenizer([write_lines(tmp_path / "a.zh", lines)], tmp_path / "t")) > 5000


def test_a_tokenizer_learns_from_no_more_than_its_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "MAX_SAMPLE", 300)
    assert len(nmt.build_tokenizer([DATA / "mono.en"], tmp_path / "t", vocab_size=800)) < 600
