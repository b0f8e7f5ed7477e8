import json
import random

import lxml.html
import pytest
import sacrebleu

import nmt
from nmt.evaluation.breakdown import Band, by_frequency, by_length
from nmt.evaluation.texts import Texts
from tests.cleaning.planting import foreign_line
from tests.helpers import DATA, ROOT, lines_of, write_lines

SOURCE, REFERENCE = DATA / "translate.test.en", DATA / "translate.test.de"
MODEL = ROOT / "tests" / "released" / "0.2.0" / "run"


def page_of(cli, folder, outputs, references, *more):
    files = "--hypothesis", write_lines(folder / "out", outputs), "--reference", write_lines(folder / "ref", references)
    cli("evaluate", *files, "--report", folder / "report.html", *more)
    return lxml.html.fromstring((folder / "report.html").read_text("utf-8"))


def test_each_kind_of_faulty_output_is_found_at_its_line():
    sources, references = lines_of(SOURCE), lines_of(REFERENCE)
    outputs = lines_of(DATA / "translate.dev.de")[: len(references)]
    outputs[:5] = " ", sources[1].upper(), "Der Hund sieht " * 5, "ein Hund" + "hund" * 20, sources[9]
    outputs[5] = foreign_line(outputs[5] * 2, random.Random(0), "cyrillic")
    sources[6] = outputs[6] = references[6]  # right as it is
    outputs[7] = references[7] = "nein, nein, nein, nein, nein, nein"
    faults = nmt.diagnose(outputs, references, sources=sources, truncated=[i == 8 for i in range(len(outputs))]).faults
    assert set(faults.pop("wrong_language")) - {2} == {5, 6}
    assert faults == {"empty": [1], "copied": [2], "looping": [3, 4], "truncated": [9]}


def test_outputs_that_are_all_in_an_unknown_language_are_told_from_the_references():
    references, rng = lines_of(REFERENCE), random.Random(0)
    assert nmt.diagnose([foreign_line(text, rng) for text in references], references).shares["wrong_language"] == 100


def test_what_cannot_be_checked_is_left_out():
    diagnosis = nmt.diagnose(["ab c", "left out"], [["abcd", "ab cdefgh"], ""])
    assert (diagnosis.length_ratio, diagnosis.faults) == (0.5, {"empty": [], "looping": []})


def test_a_models_outputs_are_saved_and_its_task_picks_the_metrics(cli, tmp_path):
    source, reference = (write_lines(tmp_path / path.name, lines_of(path)[:10]) for path in (SOURCE, REFERENCE))
    arguments = "evaluate", MODEL, "--source", source, "--reference", reference, "--beam", 1, "--max-length", 3
    table = cli(*arguments, "--output", tmp_path / "out.de")
    assert lines_of(tmp_path / "out.de") == nmt.load(MODEL).generate(lines_of(source), beam=1, max_length=3)
    assert [line.split()[0] for line in table.split("\n\n")[0].splitlines()] == ["bleu", "chrf"]
    assert "truncated      100.0%  lines 1, 2, 3, 4, 5, ..." in table

    scores = json.loads(cli(*arguments, "--json"))
    assert {"bleu", "chrf", "ter", "rouge1", "rouge2", "rougeL", "rougeLsum"} < set(scores)
    assert 0 < scores["length_ratio"] < 0.6
    assert list(nmt.evaluate(["a"], ["a"], task="summarize").values) == ["rouge1", "rouge2", "rougeL"]


@pytest.mark.parametrize("option", ["--output", "--report"])
def test_an_input_is_never_overwritten(cli, tmp_path, option):
    reference = write_lines(tmp_path / "a.de", lines_of(REFERENCE))
    error = cli("evaluate", MODEL, "--source", SOURCE, "--reference", reference, option, reference, fails=True)
    assert "is an input too" in error
    assert lines_of(reference) == lines_of(REFERENCE)


def test_the_page_shows_text_as_text_and_loads_nothing(cli, tmp_path):
    hostile = '</template></script><script src="x.js"></script><img src=x> &amp; <!-- "'
    references = ["a b", "AMs هم أعضاء الجمعية", hostile[::-1]]
    page = page_of(cli, tmp_path, [hostile, "AMs هم الجمعية", ""], references)
    cells = page.xpath("//dd")
    assert [cell.text_content() for cell in cells] == [
        "a b",
        hostile,
        references[1],
        "AMs هم الجمعية",
        hostile[::-1],
        "",
    ]
    assert [cell.get("dir") for cell in cells] == ["ltr", "ltr", "rtl", "rtl", "ltr", "ltr"]
    assert len(page.xpath("//script")) == 1
    assert not page.xpath("//*[@src or @href]")


def test_the_page_marks_differences_and_scores_each_sentence(cli, tmp_path):
    outputs, references = ["the big dog ran home", "unscored", "我爱猫。"], ["the dog ran off home.", "", "我爱狗。"]
    page = page_of(cli, tmp_path, outputs, references)
    assert [cell.xpath("mark/text()") for cell in page.xpath("//dd")] == [["off", "."], ["big"], ["狗"], ["猫"]]
    assert page.xpath("//article/@data-line") == ["1", "3"]
    assert page.xpath("//article/@data-score")[0] == f"{sacrebleu.sentence_chrf(outputs[0], references[:1]).score:.2f}"

    baseline = write_lines(tmp_path / "old", ["a big dog ran home", "", "我爱猫。"])
    page = page_of(cli, tmp_path, outputs, references, "--baseline", baseline)
    assert [cell.xpath("mark/text()") for cell in page.xpath("//dd")] == [[], ["a"], ["the"], [], [], []]


def test_scores_are_broken_down_by_length_and_by_frequency():
    long = "a b c d e f g h i j"
    systems = [Texts(["a x", long], [["a k"], [long]], "en")]
    assert list(by_length(systems, "rouge1")) == [Band("0 to 9", 1, [50]), Band("10 to 19", 1, [100])]
    assert list(by_frequency(systems)) == [Band("1", 10, [200 * 9 / 19]), Band("2", 2, [100])]


def test_json_has_the_lines_of_each_fault_that_occurs(cli, tmp_path):
    outputs, references = write_lines(tmp_path / "a", ["", "b"]), write_lines(tmp_path / "b", ["a", "b"])
    scores = json.loads(cli("evaluate", "--hypothesis", outputs, "--reference", references, "--json"))
    assert (scores["length_ratio"], scores["faults"]) == (0.5, {"empty": {"percent": 50, "lines": [1]}})
