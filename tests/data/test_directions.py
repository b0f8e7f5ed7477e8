import pytest

from nmt.config.loading import load_config
from nmt.data.directions import resolve_corpora
from nmt.errors import ConfigError
from nmt.tokenizer.languages import Direction

OTHER_NAMES = "a.eng a.deu_Latn a.de-DE a.eng.txt b.deu.txt a.doc a.sum a.txt a.ttl a.pt a.pt_BR a.tar a.shp"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.en", "b.en", "a.de", "a.fr", "a.src", "a.tgt", *OTHER_NAMES.split()):
        (tmp_path / name).touch()


def resolved(train, dev="", languages=(), resumed=()):
    data = load_config(overrides=[f"data.train=[{train}]", f"data.dev=[{dev}]"]).data
    train, dev = resolve_corpora(data, languages, resumed=resumed)
    return [(str(corpus.direction), corpus.noise) for corpus in [*train, *dev]]


@pytest.mark.parametrize(
    ("corpus", "direction", "masked"),
    [
        ("{source: a.en, target: a.de}", "en -> de (translate)", False),
        ("{source: a.en, target: a.de, noise: true}", "en -> de (translate)", True),
        ("{text: a.en, language: no}", "no -> no (denoise)", True),
        ("{text: a.de}", "de -> de (denoise)", True),
        ("{text: a.src}", "xx -> xx (denoise)", True),
        ("{text: a.en, language: HI}", "hi -> hi (denoise)", True),
        ("{source: a.en, target: ./a.en}", "en -> en (denoise)", True),
        ("{source: a.en, target: b.en, task: denoise}", "en -> en (denoise)", True),
        ("{source: a.en, target: b.en, task: summarize}", "en -> en (summarize)", False),
        ("{source: a.src, target: a.tgt, task: paraphrase}", "xx -> xx (paraphrase)", False),
    ],
)
def test_the_task_decides_whether_the_source_is_masked(corpus, direction, masked):
    assert resolved(corpus) == [(direction, masked)]


@pytest.mark.parametrize(
    ("corpus", "message"),
    [
        ("{source: a.en, target: b.en}", "task must be stated"),
        ("{source: a.src, target: a.tgt}", "task must be stated"),
        ("{text: a.en, task: summarize}", "monolingual"),
        ("{text: a.en, language: 'e n'}", "not a language code"),
        ("{source: a.en, target: a.en, target_language: de}", "both en and de"),
        ("{source: a.en, target: b.en, task: summarize}, {source: a.en, target: b.en, task: paraphrase}", "both summ"),
        ("", "no training data"),
    ],
)
def test_an_ambiguous_corpus_is_refused(corpus, message):
    with pytest.raises(ConfigError, match=message):
        resolved(corpus)


def test_a_file_without_a_language_takes_the_models_only_one():
    assert resolved("{text: a.src}", languages=["hi"]) == [("hi -> hi (denoise)", True)]
    with pytest.raises(ConfigError, match=r"several \(en, de\)"):
        resolved("{text: a.src}", languages=["en", "de"])


def test_a_dev_set_takes_languages_and_task_from_training():
    train = "{source: a.en, target: b.en, task: summarize}, {text: a.en}"
    assert resolved(train, "{source: a.src, target: a.tgt}")[-1] == ("en -> en (summarize)", False)
    with pytest.raises(ConfigError, match="is in fr"):
        resolved(train, "{source: a.en, target: a.fr}")


def directions(train, dev="", languages="", resumed=()):
    """`a.en>a.de b.en>b.de` is two corpora."""
    corpora = (
        ", ".join("{{source: {}, target: {}}}".format(*pair.split(">")) for pair in pairs.split())
        for pairs in (train, dev)
    )
    return " ".join(d.split(" (")[0].replace(" -> ", ">") for d, _ in resolved(*corpora, languages.split(), resumed))


@pytest.mark.parametrize(
    ("train", "dev", "model", "expected"),
    [
        ("a.eng>a.deu_Latn", "a.en>a.de-DE", "en de", "en>de en>de"),
        ("a.eng>a.de-DE a.en>a.de", "", "en_XX de_DE", "en_XX>de_DE en_XX>de_DE"),
        ("a.eng.txt>b.deu.txt a.en>a.fr", "a.en>a.de", "", "eng>deu eng>fr eng>deu"),
        ("a.en>a.pt_BR", "", "en pt", "en>pt"),
        ("a.en>a.pt_BR a.en>a.pt", "a.en>a.pt_BR", "en pt", "en>pt_BR en>pt en>pt_BR"),
        ("a.en>a.pt a.en>a.pt_BR", "", "en pt_BR", "en>pt en>pt_BR"),
        ("a.pt>a.pt_BR", "", "", "pt>pt_BR"),
        ("a.tar>a.shp", "", "", "tar>shp"),
        ("a.src>a.de", "", "", "xx>de"),
    ],
)
def test_spellings_of_a_language_are_one_and_varieties_stay_apart(train, dev, model, expected):
    assert directions(train, dev, model) == expected


@pytest.mark.parametrize(("train", "message"), [("a.doc>a.sum", "task must be stated"), ("a.txt>a.ttl", "may not")])
def test_a_name_that_may_be_no_language_is_asked_about(train, message):
    with pytest.raises(ConfigError, match=message):
        directions(train)


@pytest.mark.parametrize(
    ("corpus", "model", "recorded"),
    [
        ("a.eng>a.de", "en de", "eng de translate"),
        ("a.eng.txt>b.deu.txt", "", "xx xx paraphrase"),
        ("a.doc>a.sum", "", "xx sum translate"),
    ],
)
def test_a_resumed_run_keeps_the_directions_that_it_recorded(corpus, model, recorded):
    direction = Direction(*recorded.split())
    assert directions(corpus, corpus, model, [direction]).split() == [f"{direction.source}>{direction.target}"] * 2


def test_a_stated_language_overrules_a_recorded_one():
    recorded = [Direction("en", "de", "translate")]
    corpus = "{source: a.en, target: a.de, target_language: fr}"
    assert resolved(corpus, resumed=recorded) == [("en -> fr (translate)", False)]
