"""Codes are compared as languages, and every command reads a file's name alike."""

import tarfile
from dataclasses import replace
from types import SimpleNamespace

import pytest

from nmt.cli.options import languages_for
from nmt.errors import ConfigError, ModelError
from nmt.tokenizer.directions import choose_direction
from nmt.tokenizer.languages import Direction, best_match, language_of, primary_language, same_language, script_of
from nmt.tokenizer.template import BART


@pytest.mark.parametrize(
    ("code", "known", "match"),
    [
        ("eng", "en de", "en"),
        ("deu_Latn", "en de", "de"),
        ("de-DE", "en de", "de"),
        ("ger", "en_XX de_DE", "de_DE"),
        ("en-GB", "en_XX de_DE", "en_XX"),
        ("de", "eng_Latn deu_Latn", "deu_Latn"),
        ("zh", "zho_Hant zho_Hans yue_Hant", "zho_Hans"),
        ("zh-TW", "zho_Hans zho_Hant", "zho_Hant"),
        ("zh_Hant", "zh_CN", None),
        ("ar", "arb_Latn arb_Arab arz_Arab", "arb_Arab"),
        ("fa", "prs_Arab pes_Arab", "pes_Arab"),
        ("prs", "prs_Arab pes_Arab", "prs_Arab"),
        ("no", "nno_Latn nob_Latn", "nob_Latn"),
        ("tw", "aka_Latn twi_Latn", "twi_Latn"),
        ("srp-latn", "sr_Cyrl sr_Latn", "sr_Latn"),
        ("sr_Latn", "sr_Cyrl", None),
        ("pt-br", "pt pt_BR", "pt_BR"),
        ("pt_PT", "pt_BR pt", "pt"),
        ("pt_PT", "pt_BR", None),
        ("eng", "en_summary en", "en"),
        ("en_summary", "en", None),
        ("eng_summary", "en en_summary", "en_summary"),
        ("trg", "xx trg", "trg"),
        ("yy", "xx", None),
        ("x", "i a1 en_US_x", None),
    ],
)
def test_a_code_finds_its_language_however_that_is_spelt(code, known, match):
    assert best_match(code, known.split()) == match


@pytest.mark.parametrize(("code", "known"), [("sr", ["sr_Latn", "sr_Cyrl"]), ("pt", ["pt_BR", "pt_PT"])])
def test_a_code_that_could_mean_two_languages_is_refused(code, known):
    with pytest.raises(ConfigError, match=" or ".join(known)):
        best_match(code, known)
    assert all(same_language(code, name) for name in known)
    assert not same_language(*known)


def test_the_primary_language_and_the_script():
    codes = ["cmn_Hant", "zh_CN", "jpn", "en_summary", "arb_Arab", "tl_XX", "shp", "xx", "a1"]
    assert list(map(primary_language, codes)) == ["zh", "zh", "ja", "en", "ar", "tl", "shp", "xx", "xx"]
    assert list(map(script_of, ["tam", "zh_TW", "hi_Latn", "xx"])) == ["Taml", "Hant", "Latn", None]


@pytest.mark.parametrize(
    ("name", "language"),
    [
        ("a.EN.gz", "en"),
        ("a.en.zip", "en"),
        ("a.es-tar.tar.gz", "tar"),
        ("a.en.new", "en"),
        ("a.new", "new"),
        ("a.es-shp.shp", "shp"),
        ("a.de.seg", "de"),
        ("a.lst", None),
        ("a.zh_tw", "zh_tw"),
        ("a.fr-ca", "fr-ca"),
        ("a.zip", None),
        ("a.pt_BR", "pt_BR"),
        ("a.pt-br", "pt-br"),
        ("a.eng.txt", "eng"),
        ("a.de.tok.bpe.gz", "de"),
        ("en-de.en", "en"),
        ("a.en-de.txt", None),
        ("a.tar", "tar"),
        ("a.shp", "shp"),
        ("a.bam.txt", "bam"),
        ("a.yy", "yy"),
        ("a.yy.txt", None),
        ("a.all.txt", None),
        ("a.src", None),
        ("a.sum", None),
        ("a.en.out", None),
        ("a.txt.gz", None),
        ("de", None),
        ("a.jsonl#translation.de", "de"),
        ("a.tmx#de-DE", "de-DE"),
        ("a.tmx#es-419", "es-419"),
        ("a.de.tsv#2", None),
        ("a.csv#text", None),
    ],
)
def test_a_name_gives_a_language_unless_it_gives_a_role(name, language):
    assert language_of(name) == language


EN_DE = [Direction("en", "de", "translate"), Direction("de", "de", "denoise")]


def without_tags(tokenizer):
    return replace(tokenizer, template=BART, languages=[])


@pytest.mark.parametrize("kind", [lambda tokenizer: tokenizer, without_tags])
def test_a_request_finds_its_direction_or_is_refused(tokenizer, kind):
    tokenizer = kind(tokenizer)
    for request in ((None, None), ("eng", None), (None, "deu_Latn"), ("en-US", "de-DE")):
        assert choose_direction(tokenizer, EN_DE, *request) == EN_DE[0]
    with pytest.raises(ModelError, match="fr"):
        choose_direction(tokenizer, EN_DE, None, "fr")


@pytest.mark.parametrize("kind", [lambda tokenizer: tokenizer, without_tags])
def test_a_name_that_contradicts_the_model_is_refused_unless_the_language_is_stated(tokenizer, kind):
    model = SimpleNamespace(info=SimpleNamespace(tokenizer=kind(tokenizer), directions=EN_DE, prefixes={}))
    assert languages_for(model, ("a.eng.txt", None), ("a.tmx#de-DE", None)) == ["en", "de"]
    assert languages_for(model, ("a.src", None), ("a.foo", None)) == [None, None]
    assert languages_for(model, ("test.de", "en")) == ["en"]
    with pytest.raises(ConfigError, match=r"test\.de is in de, but the model reads en"):
        languages_for(model, ("test.de", None))
    with pytest.raises(ConfigError, match=r"test\.fr is in fr, but the model writes de"):
        languages_for(model, ("test.en", None), ("test.fr", None))


def test_an_archive_is_not_taken_for_raramuri(tmp_path):
    for name in ("a.tar.gz", "a.en.tar.gz"):
        with tarfile.open(tmp_path / name, "w:gz") as archive:
            archive.add(__file__, "text")
    (tmp_path / "b.tar").write_text("Kuira ba.\n")
    assert [language_of(tmp_path / name) for name in ("a.tar.gz", "a.en.tar.gz", "b.tar")] == [None, "en", "tar"]
