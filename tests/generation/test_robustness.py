"""Capitals, Title Case, and the links, emoji and numbers that a translation must repeat."""

from dataclasses import replace
from itertools import product

import pytest

import nmt
from nmt.generation.casing import truecased
from nmt.generation.description import beyond_transformers
from nmt.generation.literals import StandIns, literals_in, lost_in
from nmt.models.training_text import LITERAL_KINDS
from tests.helpers import ROOT, lines_of, own_pair, pair, settings

LINES = lines_of(pair("test")["source"])[1:11]
LINK = "https://Example.org/a_B?c=1"


@pytest.fixture(scope="module")
def model():
    """It has seen no capitals, digits or links."""
    model = nmt.load(ROOT / "tests" / "released" / "0.2.0" / "run", device="cpu")
    [direction] = model.info.directions
    text = replace(model.info.training_text(direction), literals=LITERAL_KINDS)
    return nmt.Model(model.transformer, replace(model.info, measured_text={direction: text}), model.cluster)


def test_capitals_and_title_case_get_the_translation_of_ordinary_text(model):
    expected, capitals = model.generate(LINES), [line.upper() for line in LINES]
    for lines, wanted in ((capitals, map(str.upper, expected)), (map(str.title, LINES), expected)):
        assert sum(map(str.__eq__, model.generate(lines), wanted)) >= 8
    assert not {*map(str.upper, model.generate(capitals, split=False, max_length=20))} & {*map(str.upper, expected)}


@pytest.mark.parametrize("imported", [False, True])
def test_the_card_says_whether_title_case_is_recased(model, imported):
    model = nmt.Model(model.transformer, replace(model.info, imported=imported), model.cluster)
    titles = [line.title() for line in LINES[:3]]
    is_recased = model.generate(titles, max_length=20) != model.generate(titles, max_length=20, split=False)
    assert ("Title Case" in " ".join(beyond_transformers(model.info))) == is_recased


def test_a_model_that_was_trained_on_capitals_reads_them_as_they_are(tmp_path):
    sources, targets = (lines_of(path)[:300] for path in pair("train").values())
    corpus = own_pair(tmp_path, map(str.upper, sources), targets)
    model = nmt.load(nmt.finetune(settings(tmp_path / "run", "generate.max_length=6", train=[corpus])).folder)
    lines = [line.upper() for line in LINES]
    assert list(model.stream(lines)) == list(model.stream(lines, split=False))


def test_what_stands_beside_a_sentence_changes_nothing_in_it(model):
    [plain], line = model.generate(LINES[:1]), LINES[0]
    lines = [f"{line} 👍🏽", f"🇩🇪 {line} {LINK}", f"{line.upper()} {LINK}"]
    assert model.generate(lines) == [f"{plain} 👍🏽", f"🇩🇪 {plain} {LINK}", f"{plain.upper()} {LINK}"]


@pytest.mark.parametrize("options", [{}, {"n_best": 3}, {"terms": {"cat": "Mieze"}}, {"sample": True}], ids=str)
def test_literals_within_a_sentence_come_through_at_any_batch_size(model, options):
    literals = ["48213", "1,250.75", "me@example.org", LINK, "👨‍👩‍👧"]
    lines = [f"The cook {literal} sees a dog." for literal in literals]
    found = [[output.text for output in best] for best in model.stream(lines, max_length=40, **options)]
    assert all(literal in text for literal, best in zip(literals, found, strict=True) for text in best)
    assert found == [
        [output.text for output in best] for best in model.stream(lines, batch_size=1, max_length=40, **options)
    ]


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("It cost 15,000.50 euros.", "Es kostete 15.000,50 Euro."),
        ("There were 15 000 of them.", "Es waren 15.000."),
        ("It has 15 million.", "有1500万。"),
        ("Twelve is 12, at 7:30 or 10 pm in the 1990s.", "Zwölf ist zwölf, um 19:30 oder 22 Uhr in den 90ern."),
        ("On 2024-03-17 or in 1987.", "Am 17. März 2024 oder १९८७."),
        ("See (www.a.org/x).", "Siehe www.a.org/x."),
    ],
)
def test_a_number_that_is_rightly_spelt_otherwise_is_not_lost(source, output):
    assert not lost_in(output, literals_in(source))


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("Im Jahr 30 kamen 15 von 20.", "Im Jahr 1987 kamen 4321 von 20."),
        ("Es kamen 17 von 20 im Jahr 30.", "Es kamen 4321 von 20 im Jahr 1987."),
        ("Es kamen 15 von 20 im Jahr.", "Es kamen 4321 von 20 im Jahr 1987."),
        ("Es kamen 15 von 20 in 3 K9.", "Es kamen 4321 von 20 in 3 K9 1987."),
        ("३० में २० में से १५ आए।", "१९८७ में २० में से ४३२१ आए।"),
    ],
)
def test_stand_ins_are_put_back_where_the_model_moved_garbled_or_dropped_them(written, expected):
    source = "Then 4321 of 20 came in 1987."
    stand_ins = StandIns(source, literals_in(source), lost_in("20", literals_in(source)))
    assert stand_ins.text == "Then 15 of 20 came in 30."
    assert stand_ins.completed(stand_ins.restored(written)) == expected


def test_a_number_that_is_out_by_a_power_of_ten_is_lost():
    assert len(lost_in("1000 Hunde zu 25 Euro.", literals_in("100 dogs at 2.50 euros."))) == 2


def test_a_forced_beginning_stays_first(model):
    assert model.generate([f"😀 {LINES[0]}"], target_prefix="Der Koch")[0].startswith("Der Koch")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("The Cook and the Guest see Anna.", None),
        ("Old Cook", None),
        ("The Cook and the UN Touch a Green Book", "The cook and the UN touch a green book"),
        ("THE COOK SEES A GREEN iPhone.", "The cook sees a green iPhone."),
    ],
)
def test_only_a_text_that_is_all_a_title_or_in_capitals_is_recased(model, line, expected):
    assert truecased([line], model.info.tokenizer, "en", titles=True) == [expected or line]


@pytest.mark.parametrize(("written", "kinds"), [("{}", LITERAL_KINDS), ("viele", ("links", "emoji"))])
def test_numbers_are_repeated_only_where_the_training_text_did_so(tmp_path, written, kinds):
    sources = [f"It has {number} legs." for number in range(101, 140)]
    targets = [f"Es hat {written.format(number)} Beine." for number in range(101, 140)]
    info = nmt.load(nmt.finetune(settings(tmp_path / "run", train=[own_pair(tmp_path, sources, targets)])).folder).info
    assert info.training_text(info.directions[0]).literals == kinds


@pytest.mark.parametrize(("spelt", "expected"), [(str.title, "Then Zukuzu"), (str.lower, "Then zukuzu")])
def test_a_new_word_in_capitals_is_taken_for_a_name_where_rare_words_are_names(tmp_path, spelt, expected):
    rare = ("".join(syllables) for syllables in product(["ka", "ko", "mi", "mu", "ta", "te", "ri"], repeat=4))
    sources = [f"Then {spelt(word)} sees a dog." for word in rare] + ["Then a quokka sees the UN."]
    corpus = own_pair(tmp_path, sources, [f"Dann {line[5:-7]}" for line in sources])
    folder = nmt.finetune(settings(tmp_path / "run", train=[corpus])).folder
    info = nmt.load(folder).info
    words = info.training_text(info.directions[0]).lower_case_words
    [recased] = truecased(["THEN ZUKUZU SEES A QUOKKA."], info.tokenizer, "en", words, titles=True)
    assert recased == f"{expected} sees a quokka."
    assert "quokka" not in (folder / "model" / "nmt.json").read_text()
