"""Codes are compared as languages, and every command reads a file's name alike."""

import pytest

from nmt.errors import ConfigError
from nmt.tokenizer.languages import best_match, language_of, primary_language, same_language, script_of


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
