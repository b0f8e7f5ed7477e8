import pytest

from nmt.config.loading import load_config
from nmt.data.directions import resolve_corpora
from nmt.errors import ConfigError


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.en", "b.en", "a.de", "a.fr", "a.src", "a.tgt"):
        (tmp_path / name).touch()


def resolved(train, dev="", languages=()):
    train, dev = resolve_corpora(load_config(overrides=[f"data.train=[{train}]", f"data.dev=[{dev}]"]).data, languages)
    return [(str(corpus.direction), corpus.noise) for corpus in [*train, *dev]]


@pytest.mark.parametrize(
    ("corpus", "direction", "masked"),
    [
        ("{source: a.en, target: a.de}", "en -> de (translate)", False),
        ("{source: a.en, target: a.de, noise: true}", "en -> de (translate)", True),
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
        ("{text: a.en, language: no}", "quotes"),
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
