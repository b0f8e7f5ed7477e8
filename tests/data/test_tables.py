import csv
import gzip
import json

import pyarrow
import pyarrow.parquet
import pytest

from nmt.data.sources.text import read_aligned, read_lines
from nmt.errors import DataError

ENGLISH, GERMAN = ['He said "no", twice.', "two\nlines; NA", "007"], ["Er sagte nein.", "", "NA"]
ROWS = [{"id": 1, "translation": {"en": en, "de": de or None}} for en, de in zip(ENGLISH, GERMAN, strict=True)]


def field(tmp_path, name, content):
    (tmp_path / name.partition("#")[0]).write_bytes(content.encode())
    return list(read_lines(tmp_path / name))


@pytest.mark.parametrize("separator", ",;\t|")
def test_csv_keeps_quotes_line_breaks_and_what_looks_like_numbers(tmp_path, separator):
    with (tmp_path / "a.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=separator).writerows([("EN", " De "), *zip(ENGLISH, GERMAN, strict=True)])
    assert read_aligned(tmp_path / "a.csv#en", tmp_path / "a.csv#de") == (ENGLISH, GERMAN)


def test_nested_fields_read_alike_from_json_lines_and_parquet(tmp_path):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress("\n\n".join(map(json.dumps, ROWS)).encode()))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "a.parquet")
    for name in ("a.jsonl.gz", "a.parquet"):
        assert read_aligned(*(tmp_path / f"{name}#translation.{code}" for code in ("en", "de"))) == (ENGLISH, GERMAN)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv#2", '"a\tx\n\n\t\nb\ty\n'),
        ("a.tsv#de", "My corpus\n\nen\tDE\r\na\tx\r\nb\ty\t\r\n"),
        ("a.csv#de", "sep=;\nen;de\na, b;x\n;\nb;y"),
        ("a.csv#de", "de\nen,de\na,x\nb,y\n"),
        ("a.csv#2", "a, b;x\nb;y\n"),
        ("a.csv#de", 'en, de\na, x\nb, "y"\n'),
        ("a.tsv#de", '"en"\t"de"\n"a\nb"\t"x"\n"c"\t"y"\n'),
        ("a.txt#2", "a\tx\nb\ty\n"),
        ("a.jsonl#refs.1", '{"Refs": ["a", "x"]}\n{"refs": ["b", "y"]}\n'),
        ("a.jsonl#a.b", '{"a.b": "x"}\n{"a": {"b": ["y"]}}\n'),
    ],
)
def test_tables_as_people_save_them_give_the_clean_result(tmp_path, name, content):
    assert field(tmp_path, name, content) == ["x", "y"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "en,de\n", r"is a table.*a\.csv#1"),
        ("a.csv#english", "englsh,de\na,b\n", "Did you mean englsh"),
        ("a.csv#en", "en,EN\na,b\n", "twice"),
        ("a.csv#en", 'en,de\na,b\n"c,d\ne,f\n', "row from line 3"),
        ("a.csv#en", "en,de\na,b\nc, d,e\n", "Line 3 .* has 3 fields, not 2"),
        ("a.csv#1", "a,b;c\nd,e;f\n", "could be separated by"),
        ("a.tsv#2", "a\tb\nc\n", "Line 2 .* has 1 fields"),
        ("a.tsv#0", "a\tb\n", "count from 1"),
        ("a.json#en", '[\n{"en": "a"}]', "Line 1 .* not valid JSON"),
        ("a.jsonl#en", '{"en": "a"}\n{"de": "b"}', "Line 2 .* no field 'en'.* 'de'"),
        ("a.jsonl#t", '{"t": {"en": "a"}}', "Name a field within it: 'en'"),
        ("a.jsonl#en", '{"en": "\\ud83d"}', "not valid JSON text"),
        ("a.parquet#en", "plain text", "cannot be read as Parquet"),
    ],
)
def test_what_is_broken_or_ambiguous_is_refused_with_its_cause(tmp_path, name, content, message):
    with pytest.raises(DataError, match=message):
        field(tmp_path, name, content)


def test_a_blank_value_in_a_single_column_keeps_its_row(tmp_path):
    assert field(tmp_path, "a.csv#text", 'text\na\n""\n\nb\n\n') == ["a", "", "", "b"]


def test_tsv_keeps_quotes_as_text_but_undoes_a_spreadsheets_doubling(tmp_path):
    content = '"He said ""no""."\ta\n"Go."\tb\n"Open\tc\n'
    assert field(tmp_path, "a.tsv#1", content) == ['He said "no".', '"Go."', '"Open']
