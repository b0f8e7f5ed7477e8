import csv
import datetime
import gzip
import io
import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, strategies

from nmt.data.sources import records, workbooks
from nmt.data.sources.text import read_aligned, read_lines
from nmt.errors import DataError
from tests.helpers import CORPORA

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
        ("a.tsv#2", '"a"\t"x"\n"b\nc"\t"y"\n'),
        ("a.tsv#3", '1\t"a"\t"x"\n2\t"b"\t"y"\n'),
        ("a.tsv##1 Text", "#1 ID\t#1 Text\n1\tx\n2\ty\n"),
        ("a.csv#de/AT, kurz", 'en,"de/AT, kurz"\na,x\nb,y\n'),
        ("a.tsv#de", "\ten\tde\n0\ta\tx\n1\tb\ty\n"),
        ("a.json#de", '\ufeff [\n {"de": "x", "n": 1.5},\n {"DE": ["y"]}\n]\n'),
        ("a.json#de", '{"de": "x"}\n{"de": "y"}\n'),
        ("a.json#1", '["a", "x"]\n["b", "y"]\n'),
        ("a.json#1", '[["a", "x"],\n["b", "y"]]\n'),
        ("a.csv#de", "en,de\ra,x\rb,y\r"),
        ("a.jsonl#de", '[{"de": "x", "en": "\\ud83d\\ude00 \\\\ud83d"}, {"de": "y"}]'),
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
        ("a.json#en", '[\n{"en": "a"},\n{"en": "b"', "Item 2 .* not valid JSON"),
        ("a.json#en", '[{"en": "a"}, {"de": "b"}]', "Item 2 .* no field 'en'"),
        ("a.json#en", '[{"en": "a"}] x', "not valid JSON"),
        ("a.json#en", '[{"en": "\\ud83d"}]', "half a character"),
        ("a.json#en", "[" * 200, "levels deep"),
        ("a.json#en", '{"en": ["a", "b"], "de": ["x", "y"]}', "a whole column"),
        ("a.tsv#1", "\ten\tde\n7\ta\tx\n3\tb\ty\n", r"looks like a header.*a\.tsv#en"),
        ("a.csv#2", "Source text,Target text\na,x\n", "looks like a header"),
        ("a.csv#2", "English,German\na,x\n", r"a\.csv#German"),
        ("a.tsv#2", "de\thsb\nEin Hund.\tPsyk.\n", "looks like a header"),
        ("a.tsv#2", "row\teng_Latn\tdeu_Latn\n1\ta\tx\n", "looks like a header"),
        ("a.csv#1", "My corpus,\nen,de\na,x\n", "looks like a header: 'en', 'de'"),
        ("a.csv#1", "0,1\na,x\n", "looks like a header"),
        ("a.tsv#1", "0\ta\tx\n1\tb\ty\n", "holds numbers"),
        ("a.tsv#1", 'a\t"x\nb\n', "Line 2 .* has 1 fields"),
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
    assert field(tmp_path, "a.tsv#text", 'text\n"a\nb"\n""\n"Go."\n') == ["a\nb", "", '"Go."']


def test_tsv_keeps_quotes_as_text_but_undoes_a_spreadsheets_doubling(tmp_path):
    content = '"He said ""no""."\ta\n"Go."\tb\n"Open\tc\n'
    assert field(tmp_path, "a.tsv#1", content) == ['He said "no".', '"Go."', '"Open']


def test_quotes_that_span_whole_rows_of_tsv_stay_text(tmp_path):
    assert field(tmp_path, "a.tsv#1", '"I came.\tx\nI saw."\ty\n') == ['"I came.', 'I saw."']


CELLS = strategies.lists(strategies.sampled_from(["a", " ", '"', "\n", "\n\n", ","])).map(
    lambda cut: f"x{''.join(cut)}"
)


@given(strategies.lists(strategies.tuples(CELLS, CELLS), min_size=1), strategies.booleans(), strategies.booleans())
def test_tsv_from_pythons_csv_reads_back(tmp_path_factory, rows, has_header, quotes_all):
    rows = rows + [("a", "b")] * 40 + rows + [("a\tb", "c")]
    written = io.StringIO()
    writer = csv.writer(written, delimiter="\t", quoting=csv.QUOTE_ALL if quotes_all else csv.QUOTE_MINIMAL)
    writer.writerows([("en", "de")] * has_header + rows)
    for column, name in enumerate(["en", "de"] if has_header else "12"):
        values = field(tmp_path_factory.getbasetemp(), f"a.tsv#{name}", written.getvalue())
        assert values == [row[column] for row in rows]


@pytest.mark.parametrize("first", ["Hello\tHallo", "yes\tja", "1\tone", "Hi\tHallo", "Text\tText", "Summary.\tFazit."])
def test_a_short_first_example_is_no_header(tmp_path, first):
    assert field(tmp_path, "a.tsv#1", f"{first}\n2\ttwo\n") == [first.split("\t")[0], "2"]


def test_a_long_field_is_read_without_changing_the_hosts_csv_module(tmp_path):
    text = "a" * (csv.field_size_limit() + 1)
    assert field(tmp_path, "a.csv#en", f"en,de\n{text},x\n") == [text]
    assert csv.field_size_limit() == len(text) - 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_reads_like_json_lines(tmp_path, indent, encoding):
    (tmp_path / "a.json").write_text(json.dumps(ROWS * 500, indent=indent), encoding=encoding)
    names = (tmp_path / f"a.json#translation.{code}" for code in ("en", "de"))
    assert read_aligned(*names) == (ENGLISH * 500, GERMAN * 500)
    assert set(read_lines(tmp_path / "a.json#id")) == {"1"}


def test_an_item_of_an_array_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_LINE_BYTES", 2**17)
    assert len(field(tmp_path, "a.json#en", json.dumps([{"en": "a" * 2**15}] * 9))) == 9
    with pytest.raises(DataError, match=r"Item 2 .* is over"):
        field(tmp_path, "a.json#en", json.dumps([{"en": "a"}, {"en": "a" * 2**19}]))


@pytest.mark.corpora
def test_samsum_reads_as_it_is():
    path = CORPORA / "samsum" / "train.json.gz"
    rows = json.loads(gzip.decompress(path.read_bytes()))
    expected = [row["dialogue"] for row in rows], [row["summary"] for row in rows]
    assert read_aligned(f"{path}#dialogue", f"{path}#summary") == expected


def workbook(folder, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(folder / "a.xlsx")
    return folder / "a.xlsx"


def test_a_workbook_reads_like_csv(tmp_path):
    rows = list(zip(ENGLISH, GERMAN, strict=True))
    path = workbook(tmp_path, Notes=[["Read me"]], Pairs=[["en"], [], ["EN", " De "], rows[0], [], *rows[1:]])
    assert read_aligned(f"{path}#en", f"{path}#de") == (ENGLISH, GERMAN)
    path = workbook(tmp_path, Pairs=rows)
    assert read_aligned(f"{path}#1", f"{path}#2") == (ENGLISH, GERMAN)


def test_cells_that_are_not_text_are_spelt_plainly(tmp_path):
    cells = [42, 0.1 + 0.2, True, datetime.date(2024, 1, 2), None, "a_x000D_\nb"]
    path = workbook(tmp_path, Pairs=[["text"], *([cell] for cell in cells)])
    assert list(read_lines(f"{path}#text")) == ["42", "0.3", "TRUE", "2024-01-02", "", "a\r\nb"]


def test_of_several_sheets_with_the_field_one_must_be_named(tmp_path):
    path = workbook(tmp_path, train=[["en", "de"], ["a", "x"]], dev=[["en", "de"], ["b", "y"]])
    with pytest.raises(DataError, match=r"sheets 'train', 'dev'.*a\.xlsx#train\.de"):
        list(read_lines(f"{path}#de"))
    assert list(read_lines(f"{path}#dev.de")) == ["y"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("de", "Cell B3 .* shows an error"), ("1", "like a header"), ("fr", "first row is 'en', 'de'")],
)
def test_a_workbook_that_cannot_be_read_right_is_refused(tmp_path, name, message):
    path = workbook(tmp_path, Pairs=[["en", "de"], ["a", "x"], ["b", "#NAME?"]])
    with pytest.raises(DataError, match=message):
        list(read_lines(f"{path}#{name}"))


def test_a_workbook_that_is_too_large_or_cut_short_is_refused(tmp_path, monkeypatch):
    path = workbook(tmp_path, Pairs=[["en"], ["a"]])
    monkeypatch.setattr(workbooks, "MAX_WORKBOOK_BYTES", 1000)
    with pytest.raises(DataError, match="unpacks to over"):
        list(read_lines(f"{path}#en"))
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(DataError, match="cannot be read as a workbook"):
        list(read_lines(f"{path}#en"))


@pytest.mark.parametrize(
    "header",
    [
        "English\tDeutsch",
        "English (US)\tGerman (Germany)",
        "Source Segment\tTarget Segment",
        "inputs\ttargets",
        "# en\tde",
    ],
)
def test_a_header_in_other_words_is_no_example_either(tmp_path, header):
    (tmp_path / "a.tsv").write_text(f"{header}\nA dog.\tEin Hund.\nA cat.\tEine Katze.\n")
    with pytest.raises(DataError, match="looks like a header"):
        list(read_lines(f"{tmp_path}/a.tsv#1"))


@pytest.mark.parametrize("top", ["Languages:,en,de\nid,en,de\n1,", "Corpus en, de\n\nen,de\n"])
def test_a_title_that_names_the_fields_is_not_the_header(tmp_path, top):
    (tmp_path / "a.csv").write_text(f"{top}A dog.,Ein Hund.\n")
    assert [list(read_lines(f"{tmp_path}/a.csv#{field}")) for field in ("en", "de")] == [["A dog."], ["Ein Hund."]]
