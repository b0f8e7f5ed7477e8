"""Text on its way in and out: look-alike forms, sentences, lines without letters, and what is cut."""

import itertools
import unicodedata
from dataclasses import replace

import numpy as np
import pytest

import nmt
from nmt.data.cache import Cache
from nmt.data.corpus import Corpus
from nmt.data.spec import CorpusSpec
from nmt.generation.description import beyond_transformers
from nmt.generation.loops import is_loop
from nmt.generation.requests import Hypothesis
from nmt.generation.streaming import Pause
from nmt.in_memory import InMemoryText
from nmt.models.folder import read_info, save_info
from nmt.planning.model_info import describe_model
from nmt.tokenizer.languages import Direction
from nmt.tokenizer.spelling import Spelling, measured_spelling, vocabulary_spelling
from tests.foreign import save_family
from tests.helpers import ROOT, lines_of, pair, stock_outputs, stock_pair, write_lines

RELEASED = ROOT / "tests" / "released" / "0.2.0" / "run"
LINES, REFERENCES = (lines_of(path)[:8] for path in pair("test").values())
EN_DE, SUMMARIZE = Direction("en", "de", "translate"), Direction("en", "en", "summarize")
PERSIAN = ["من می\u200cروم", "او می\u200cآید", "کتاب\u200cها"]


def nfd(text):
    return unicodedata.normalize("NFD", text)


@pytest.fixture(scope="module")
def model():
    """It has no record of its training text."""
    return nmt.load(RELEASED, device="cpu")


@pytest.fixture
def described(model, tmp_path):
    """The same weights, with what a run on these (direction, sources, targets) saves beside them."""

    def describe(*corpora, start=None, **generate):
        info, cache, opened = model.info, Cache(str(tmp_path / "cache")), []
        for direction, *sides in corpora:
            source, target = (InMemoryText(lines, "text") for lines in sides)
            spec = CorpusSpec(source=source, target=target, direction=direction, noise=False)
            opened.append(Corpus(spec, info.tokenizer, 200, cache))
        save_info(tmp_path, describe_model(info.config, info.dropout, info.tokenizer, opened, 64, generate, start))
        return nmt.Model(model.transformer, read_info(tmp_path), model.cluster)

    return describe


def test_a_list_keeps_its_numbers_and_bullets(model):
    first, second = model.generate(LINES[:2])
    lists = [f"1. {LINES[0]} 2. {LINES[1]}", f"• {LINES[1]}"]
    assert model.generate(lists) == [f"1. {first} 2. {second}", f"• {second}"]
    assert model.generate(lists[1:], target_prefix="Ein")[0].startswith("Ein")


def test_a_paragraph_gets_the_translations_of_all_its_sentences(model, described):
    paragraphs, each = [" ".join(LINES[:4]), "\n".join(LINES[4:])], model.generate(LINES)
    expected = [" ".join(each[:4]), " ".join(each[4:])]
    assert model.generate(paragraphs) == described((EN_DE, LINES, REFERENCES)).generate(paragraphs) == expected


def test_a_model_of_paragraphs_and_a_summarizer_get_whole_lines(model, described):
    paragraphs = [" ".join(LINES[:2]), " ".join(LINES[2:4])]
    whole = stock_outputs(*stock_pair(RELEASED / "model"), paragraphs, max_length=40)
    assert model.generate(paragraphs, split=False, max_length=40) == whole != model.generate(paragraphs)
    assert described((EN_DE, paragraphs, REFERENCES[:2])).generate(paragraphs, max_length=40) == whole
    summarizer = described((replace(EN_DE, task="summarize"), LINES, REFERENCES))
    assert summarizer.generate(paragraphs, max_length=40, no_repeat_ngram=0) == whole
    assert "one by one" in " ".join(beyond_transformers(model.info))
    assert "one by one" not in " ".join(beyond_transformers(summarizer.info))


def test_a_few_paragraphs_do_not_make_a_model_of_sentences_one_of_paragraphs(model, described):
    paragraph = [" ".join(LINES[:2])]
    few, many = (described((EN_DE, paragraph * n, REFERENCES[:1] * n), start=model.info) for n in (30, 2000))
    assert few.generate(paragraph) == [" ".join(model.generate(LINES[:2]))] != many.generate(paragraph)


@pytest.mark.parametrize(
    ("family", "target", "splits"), [("bart", None, False), ("mbart50", "de", True), ("mbart50", "en", False)]
)
def test_an_imported_model_is_split_only_between_two_languages(tmp_path, family, target, splits):
    save_family(tmp_path, family)
    imported, line = nmt.load(tmp_path, device="cpu"), ["A dog ran. A cook sat."]
    split, whole = (list(imported.stream(line, target and "en", target, max_length=6, split=s)) for s in (True, False))
    assert (split != whole) == splits


def test_a_paragraphs_n_best_are_the_best_combinations_of_its_sentences(model):
    each = list(model.stream(LINES[:3], n_best=3))
    lengths = model.info.tokenizer.encode([best[0].text for best in each]).lengths + 1
    combinations = [
        (np.average([part.score for part in parts], weights=lengths), " ".join(part.text for part in parts))
        for parts in itertools.product(*each)
    ]
    scores, texts = zip(*sorted(combinations, reverse=True)[:3], strict=True)
    [found] = model.stream([" ".join(LINES[:3])], n_best=3)
    assert [output.text for output in found] == list(texts)
    assert [output.score for output in found] == pytest.approx(scores, abs=1e-4)


def test_each_sentence_of_a_line_is_sampled_afresh(model):
    [alone], [twice] = (model.generate([text], sample=True, temperature=2) for text in (LINES[0], f"{LINES[0]} " * 2))
    assert twice.startswith(alone.strip())
    assert twice != f"{alone} {alone}"


@pytest.mark.parametrize(
    "disguise",
    [
        nfd,
        lambda line: line.replace(" ", "\xa0"),
        lambda line: f"\ufeff {line.replace(' ', '  ')}\t",
        lambda line: line.replace("o", "o\xad").replace("e", "e\u200b"),
        lambda line: nfd(line).replace("e", "e\u200c").replace(" ", "\u202f\u200e").replace("fi", "ﬁ"),
    ],
)
def test_text_that_looks_the_same_gives_the_same_results(model, disguise):
    lines = ["The cook finds a café.", *LINES[:2]]
    disguised = list(map(disguise, lines))
    assert list(model.stream(disguised)) == list(model.stream(lines))
    assert list(model.score(zip(disguised, disguised, strict=True))) == list(
        model.score(zip(lines, lines, strict=True))
    )
    assert (model.embed(disguised) == model.embed(lines)).all()


@pytest.mark.parametrize(
    ("training", "given", "read"),
    [
        (PERSIAN, "می\u200cخورم a\u200cb\xad", "می\u200cخورم ab"),
        (["ශ්\u200dරී ලංකා"], "ප්\u200dර", "ප්\u200dර"),
        ([nfd("Tiếng Việt")], "Hà Nội", nfd("Hà Nội")),
        (["হ\u09df"] * 3, nfd("যা\u09df"), "যা\u09df"),
        (["Quoi\xa0?", *["Un mot."] * 20], "Et\xa0toi\xa0?", "Et toi\xa0?"),
        (["в\xa0доме", *["в доме"] * 20], "в\xa0лесу", "в лесу"),
        (["A: hi\r\nB: ho"], "A: so \nB: no", "A: so\r\nB: no"),
        (['a man\'s "dog"'], "Ｄｏｇ’s “day”", 'Dog\'s "day"'),
        (["l’eau “x” ３"], "l'air “y” ５", "l’air “y” ５"),
        (["it's", "it’s"], "he's, she’s", "he's, she’s"),
        ([" a dog", " a cat", "a cow"], "a  hen ", " a hen"),
        (["plain"], "a\n\nb 👩\u200d🚀 ❤\ufe0f", "a b 👩\u200d🚀 ❤\ufe0f"),
    ],
)
def test_input_is_spelt_as_the_training_text_was(training, given, read):
    spelling = measured_spelling(training, Spelling())
    assert spelling.laid_out(spelling.cleaned(given)) == read


def test_what_training_used_on_purpose_is_saved_and_outlives_fine_tuning(described):
    first = described((EN_DE, [*PERSIAN, *[nfd("é")] * 3], ["ä"] * 6)).info
    text = described((EN_DE, LINES, REFERENCES), start=first).info.training_text(EN_DE)
    assert text.source.cleaned("می\u200cخورم é") == nfd("می\u200cخورم é")
    assert text.target.cleaned(nfd("می\u200cخورم é")) == "میخورم é"


@pytest.mark.parametrize(("pairs", "read"), [(8, " ３ dogs"), (2000, "3 dogs")])
def test_only_a_large_corpus_undoes_the_margins_and_full_width_letters_that_a_model_knows(described, pairs, read):
    first = described((EN_DE, [" ５ cats"], ["５ Katzen"])).info
    text = described((EN_DE, ["A dog."] * pairs, ["Ein Hund."] * pairs), start=first).info.training_text(EN_DE)
    assert text.source.laid_out(text.source.cleaned("３ dogs")) == read


def test_without_a_record_the_vocabulary_shows_how_the_text_was_spelt(tmp_path):
    text = write_lines(tmp_path / "a.fa", [*PERSIAN, nfd("Tiếng Việt")] * 9)
    spelling = vocabulary_spelling(nmt.build_tokenizer([text], tmp_path / "t", vocab_size=330))
    assert spelling.cleaned("می\u200cخورم a\u200cb ế") == nfd("می\u200cخورم ab ế")


def test_a_translator_copies_a_line_without_letters_unless_it_was_taught_otherwise(model, described):
    lines = ["42", "...", "👩\u200d🚀", "\u200b", "1\xa0000 €", "ℹ\ufe0f", "https://a.org/b?c=1", "a.b@c.org"]
    assert model.generate(lines) == described((EN_DE, [*LINES, "7"], [*REFERENCES, "7"])).generate(lines) == lines
    spelling_out = described((EN_DE, ["1", "2"], ["eins", "zwei"]))
    assert spelling_out.generate(["42"], max_length=9) == stock_outputs(
        *stock_pair(RELEASED / "model"), ["42"], max_length=9
    )


def test_bytes_that_spell_no_character_never_reach_the_output(model):
    [samples] = model.stream(["A dog."], sample=True, temperature=100, n_best=20, max_length=20)
    assert all(sample.text and "\ufffd" not in sample.text for sample in samples)


def test_nothing_is_cut_that_the_positions_hold_and_the_output_limit_follows(trained):
    model = nmt.load(trained, device="cpu")
    line = "the cook and " * 30
    length = len(model.info.tokenizer.encode([line.strip()]).ids) + 2
    assert model.info.max_length < length < model.info.config.positions / 2
    stock_tokenizer, stock = stock_pair(trained / "model")
    assert stock_tokenizer.model_max_length == model.info.config.positions
    expected = stock_outputs(stock_tokenizer, stock, [line.strip()], beam=1, min_length=length, max_length=2 * length)
    assert model.generate([line], beam=1, min_length_ratio=1) == expected


def test_what_is_cut_is_flagged_on_its_own_result_at_once(model, caplog):
    endless = itertools.chain([LINES[0], f"{LINES[0]} {'dog ' * 2000}", Pause.PAUSE], itertools.repeat(""))
    results = model.stream(endless, beam=1, max_length=40)
    assert [next(results)[0].truncated for _ in range(2)] == [False, True]
    assert "cut to the model's positions (line 2)" in caplog.text
    assert next(model.stream(LINES, max_length=4))[0].truncated
    scores = model.score([("A dog.", "Hund " * 10), ("A dog.", "Hund " * 2000), ("dog " * 2000, "Hund")])
    assert [score.truncated for score in scores] == [False, True, True]


def test_the_end_of_a_long_line_counts_in_its_vector(model):
    one, other = model.embed(["dog " * 1100 + ending * 300 for ending in ("cook ", "king ")])
    assert np.abs(one - other).max() > 0.01


def test_each_task_has_its_own_search_and_none_bans_repeats(described):
    summaries = SUMMARIZE, LINES, ["a"] * len(LINES)
    info = described(summaries, (EN_DE, LINES, REFERENCES), beam=2, max_length_ratio=3.0).info
    summarize, translate = info.search_for("summarize"), info.search_for("translate")
    assert (summarize.retry_loops, summarize.no_repeat_ngram, summarize.max_length) == (True, 0, 4)
    assert translate == replace(summarize, retry_loops=False, max_length=64)
    assert (translate.beam, translate.max_length_ratio) == (2, 3)


@pytest.mark.parametrize(
    ("text", "loops"),
    [
        ("Sales rose from 1,000,000,000 to 2,000,000,000 and then to 3,000,000,000.", False),
        ("The Royal Bank Of New South Wales sued the Royal Bank Of New South Wales.", False),
        ("The cook left the town. The cook left the town.", True),
        ("It is a very very very very very very very good boat.", True),
    ],
)
def test_repeated_names_and_numbers_are_no_loop(model, text, loops):
    tokenizer = model.info.tokenizer
    assert is_loop(Hypothesis(tokenizer.encode([text]).ids.tolist(), 0.0, False), tokenizer) == loops


def test_a_summarizer_decodes_again_only_what_loops(model):
    assert model.generate(LINES, retry_loops=True) == model.generate(LINES)
    forced_to_ramble, tokenizer = {"min_length": 60, "beam": 1}, model.info.tokenizer

    def loops(texts):
        return sum(is_loop(Hypothesis(ids, 0.0, True), tokenizer) for ids in tokenizer.encode(texts))

    before, after = (loops(model.generate(LINES, retry_loops=on, **forced_to_ramble)) for on in (False, True))
    assert before > len(LINES) / 2 > after
