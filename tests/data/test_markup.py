import gzip
from xml.etree import ElementTree

import pytest

from nmt.data.sources.text import read_aligned, read_lines
from nmt.errors import DataError
from tests.helpers import CORPORA


def memory(folder, *units, prolog="", encoding="utf-8"):
    def variants(unit):
        return "".join(f'<tuv xml:lang="{code}"><note>no</note><seg>{text}</seg></tuv>' for code, text in unit.items())

    body = "".join(f"<tu>{variants(unit)}</tu>\n" for unit in units)
    content = f'<?xml version="1.0" encoding="{encoding}"?>{prolog}<tmx><header/><body>{body}</body></tmx>'
    (folder / "a.tmx.gz").write_bytes(gzip.compress(content.encode(encoding)))
    return folder / "a.tmx.gz"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "shift_jis"])
def test_units_that_lack_a_language_stay_aligned(tmp_path, encoding):
    units = {"en": "a"}, {"ja": "犬", "EN-us": "b"}, {"ja-JP": "猫"}, {"en": "d", "fr": "x"}
    path = memory(tmp_path, *units, encoding=encoding)
    assert read_aligned(f"{path}#eng", f"{path}#ja") == (["a", "b", "", "d"], ["", "犬", "猫", ""])


def test_inline_codes_are_dropped_and_text_is_kept(tmp_path):
    text = '<bpt i="1">&lt;b></bpt>A<ept i="1">}</ept> &amp; <hi>b<ph>x<sub>y</sub></ph></hi><!-- c --><![CDATA[<]]>&e;'
    path = memory(tmp_path, {"en": text}, prolog='<!DOCTYPE tmx SYSTEM "absent.dtd" [<!ENTITY e "é">]>')
    assert list(read_lines(f"{path}#en")) == ["A & b<é"]


def test_varieties_and_scripts_stay_apart(tmp_path):
    path = memory(tmp_path, {"en-US": "color", "en-GB": "colour", "zh-CN": "猫"}, {"en-US": "a", "zh-TW": "貓"})
    assert read_aligned(f"{path}#en_GB", f"{path}#zh-Hant") == (["colour", ""], ["", "貓"])
    for code, message in [("en", "'en-US', 'en-GB'"), ("zh", "'zh-CN', 'zh-TW'"), ("de", "no unit .* 'en-us'")]:
        with pytest.raises(DataError, match=message):
            list(read_lines(f"{path}#{code}"))


@pytest.mark.parametrize(
    "doctype",
    [
        '[<!ENTITY e SYSTEM "{folder}/other.txt">]',
        'SYSTEM "{folder}/other.dtd"',
        '[<!ENTITY % p SYSTEM "{folder}/other.dtd"> %p;]',
        '[<!ENTITY e0 "ha">'
        + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 9}">' for n in range(12))
        + '<!ENTITY e "&e12;">]',
    ],
    ids=["file", "dtd", "parameter", "expanding"],
)
def test_entities_are_neither_fetched_nor_expanded_without_bound(tmp_path, doctype):
    (tmp_path / "other.txt").write_text("fetched")
    (tmp_path / "other.dtd").write_text('<!ENTITY e "fetched">')
    path = memory(tmp_path, {"en": "a &e; b"}, prolog=f"<!DOCTYPE tmx {doctype.format(folder=tmp_path)}>")
    with pytest.raises(DataError, match="not valid TMX"):
        next(read_lines(f"{path}#en"))


@pytest.mark.corpora
def test_the_tmx_compliance_kit_reads_as_a_whole_tree_does():
    def text_of(element):
        parts = (f"{text_of(child) if child.tag == 'hi' else ''}{child.tail or ''}" for child in element)
        return (element.text or "") + "".join(parts)

    paths = sorted((CORPORA.parent / "samples" / "tmx").glob("*.tmx"))
    assert paths
    for path in paths:
        units = [
            {tuv.get("{http://www.w3.org/XML/1998/namespace}lang").lower(): tuv.find("seg") for tuv in unit.iter("tuv")}
            for unit in ElementTree.parse(path).iter("tu")
        ]
        for code in {code for unit in units for code in unit}:
            assert list(read_lines(f"{path}#{code}")) == [text_of(unit[code]) if code in unit else "" for unit in units]


def test_a_test_set_in_sgml_gives_its_segments(tmp_path):
    (tmp_path / "a.en.sgm").write_text(
        '<refset setid="t">\n<DOC docid="1">\n<p>\n<seg id="1">AT&T &amp; a < b <i>&quot;</seg>\n<seg id="2"></seg>\n'
        '</p></DOC><doc docid="2"><SEG id=1> two\n lines </SEG><seg id="2"/><seg id="3">c</seg>\n</doc>\n</refset>\n'
    )
    assert list(read_lines(tmp_path / "a.en.sgm")) == ['AT&T & a < b <i>"', "", "two lines", "", "c"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("plain text\n", "has no <seg>"),
        ("<seg>a\n<seg>b</seg>", "left open.* line 2"),
        ("<seg>a</seg>\n<seg>b", "never closed"),
        ('<doc docid="d" sysid="A"><seg>a</seg></doc><doc docid="d" sysid="B">', "document d twice"),
    ],
)
def test_broken_sgml_is_refused(tmp_path, content, message):
    (tmp_path / "a.sgm").write_text(content)
    with pytest.raises(DataError, match=message):
        list(read_lines(tmp_path / "a.sgm"))


def test_sgml_has_its_numbered_characters_spelt_out(tmp_path):
    (tmp_path / "a.sgm").write_text('<seg id="1">caf&#233; &#xe9; &amp;lt; R&D &copy</seg>\n')
    assert list(read_lines(tmp_path / "a.sgm")) == ["café é &lt; R&D &copy"]
