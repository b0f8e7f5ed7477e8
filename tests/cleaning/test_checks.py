import re
import shlex

import numpy as np
import pytest

import nmt
from nmt.data.cache import Cache
from nmt.data.checks import duplicates
from nmt.data.checks.scan import Scan, Verdict
from nmt.data.checks.shifts import Stretch
from nmt.data.checks.subwords import Side
from nmt.data.store import TokenStore
from nmt.planning import description
from nmt.tokenizer.languages import Direction
from tests.cleaning.planting import planted, sound_pairs, written
from tests.helpers import CORPORA, lines_of, pair, settings, write_lines

ALARM = re.compile("To mend|be swapped|shifted from")


def scan_of(folder, tokenizer, sources, targets, task="translate", prefix=""):
    files = write_lines(folder / "a", sources), write_lines(folder / "b", targets)
    cache = Cache(str(folder))
    source, target = TokenStore.of(files[0], tokenizer, cache, prefix=prefix), TokenStore.of(files[1], tokenizer, cache)
    direction = Direction("en", "de" if task == "translate" else "en", task)
    return Scan(Side(source, prefix), Side(target), direction, folder)


def lines_with(scan, verdict):
    return (1 + np.flatnonzero(scan.verdicts == verdict)).tolist()


def inspected(*train, dev=()):
    return str(nmt.inspect({"data": {"train": list(train), "dev": list(dev), "dev_size": 0}}, examples=1))


def corpus(files, **more):
    return {"source": str(files[0]), "target": str(files[1]), **more}


@pytest.mark.parametrize(("script", "prefix"), [("latin", ""), ("cyrillic", "translate to German: ")])
def test_each_planted_fault_is_found_at_its_line(tmp_path, tokenizer, script, prefix):
    pairs, faults = planted(script)
    scan = scan_of(tmp_path, tokenizer, *zip(*pairs, strict=True), prefix=prefix)
    for reason in ("duplicate", "copy"):
        assert lines_with(scan, Verdict[reason.upper()]) == faults[reason]
    swapped = lines_with(scan, Verdict.SWAPPED)  # where only one side can be told, that side is in another language
    assert len(set(faults["swapped"]).intersection(swapped)) == len(swapped) >= 65
    assert sorted(swapped + lines_with(scan, Verdict.LANGUAGE)) == sorted(faults["swapped"] + faults["language"])
    odd = set(lines_with(scan, Verdict.LENGTH_RATIO)) - set(faults["misaligned"])
    assert odd == set(faults["length_ratio"])
    assert not scan.shifts


def test_duplicates_are_the_same_in_any_number_of_buckets(tmp_path, monkeypatch):
    monkeypatch.setattr(duplicates, "BUCKET_LINES", 70)
    hashes = np.random.default_rng(0).integers(300, size=500).astype(np.uint64)
    finder = duplicates.Duplicates(tmp_path, len(hashes))
    for lines in np.array_split(np.arange(len(hashes)), 3):
        finder.add(hashes[lines], lines)
    assert sorted(np.concatenate(list(finder))) == [line for line in range(500) if hashes[line] in hashes[:line]]


@pytest.mark.parametrize(("task", "copies"), [("paraphrase", []), ("denoise", []), ("summarize", [1, 2, 3])])
def test_a_copy_is_a_fault_only_where_the_task_forbids_it(tmp_path, tokenizer, task, copies):
    sources, targets = zip(*sound_pairs("paraphrase", "dev"), strict=True)
    assert lines_with(scan_of(tmp_path, tokenizer, sources, sources[:3] + targets[3:], task), Verdict.COPY) == copies


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda t: t[:1000] + t[1001:] + t[:1], [(0, 1000, 0), (1001, 2000, -1)]),
        (lambda t: t[:3] + t[:-3], [(0, 1997, 3)]),
        (lambda t: t[:500] + t[-2:] + t[500:900] + t[902:], [(0, 500, 0), (500, 900, 2), (902, 2000, 0)]),
        (lambda t: t[:1000] + t[:999:-1], [(0, 2000, 0)]),  # unrelated lines are no shift
    ],
)
def test_shifts_are_located(tmp_path, tokenizer, edit, expected):
    sources, targets = zip(*sound_pairs(), strict=True)
    found = scan_of(tmp_path, tokenizer, sources, edit(targets)).stretches
    assert [stretch.offset for stretch in found] == [offset for *_, offset in expected]
    assert np.abs(np.array([(s.first, s.end, s.offset) for s in found]) - expected).max() <= 10


def test_a_shift_is_told_in_line_numbers_from_one():
    assert str(Stretch(6, 9, -1)) == "shifted from line 7 to line 9: each source's target is 1 line above it"


@pytest.mark.parametrize("lines", [["a"], ["", "a", "", "7"], ["1 2", "..."] * 150, ["the same line"] * 300])
def test_tiny_and_degenerate_texts_can_be_checked(tmp_path, tokenizer, lines):
    scan = scan_of(tmp_path, tokenizer, lines, [line and f"{line} 1" for line in lines])
    assert set(scan.counts()) <= {"blank", "duplicate"}
    assert not scan.shifts


def test_inspect_counts_faults_and_prints_a_command_that_mends_them(tmp_path, cli, monkeypatch):
    pairs, faults = planted()
    files = written(tmp_path, pairs, ("a", "b"), "my corpus")
    shown = inspected(corpus(files, source_language="en", target_language="de"))
    assert f"70 lines with the source copied as the target (lines {faults['copy'][0]}, {faults['copy'][1]}," in shown
    assert f"70 lines in another language or script (lines {faults['language'][0]}," in shown

    monkeypatch.chdir(tmp_path)
    cli(*shlex.split(re.search("To mend these: nmt (.*)", shown)[1]))
    assert not ALARM.search(inspected(corpus(["cleaned/clean.en", "cleaned/clean.de"])))


def test_a_run_reports_faults_when_it_starts(tmp_path, caplog):
    pairs = sound_pairs(split="dev")[:100]
    with caplog.at_level("INFO", "nmt"):
        nmt.finetune(settings(tmp_path / "run", "train.steps=1", train=[corpus(written(tmp_path, pairs + pairs[:30]))]))
    assert "30 lines duplicating an earlier one (lines 101, 102, 103, 104, 105, ...)" in caplog.text


@pytest.mark.parametrize("task", ["translate", "summarize", "paraphrase"])
def test_the_example_corpora_raise_no_alarm(task):
    assert not ALARM.search(inspected(pair("train", task) | {"task": task}))


def test_swapped_files_are_told_by_function_words_by_length_or_by_another_corpus(tmp_path):
    backwards = [pair[::-1] for pair in sound_pairs(split="dev")]
    assert "the source reads like de" in inspected(corpus(written(tmp_path, backwards)))
    summaries = written(tmp_path, [pair[::-1] for pair in sound_pairs("summarize", "dev")], ("src", "tgt"))
    assert "the summaries are longer" in inspected(corpus(summaries, task="summarize"))

    train = corpus(written(tmp_path, sound_pairs(split="test"), ("hch", "shp")))
    assert "swapped, either here or" in inspected(
        train, dev=[corpus(written(tmp_path, backwards, ("hch", "shp"), "d"))]
    )


def test_swapped_files_are_told_by_script(tmp_path):
    greek = str.maketrans("abcdefghijklmnopqrstuvwxyz", "αβψδεφγηιξκλμνοπςρστθωωχυζ")
    pairs = [(source.lower().translate(greek), target) for source, target in sound_pairs(split="dev")]
    assert "be swapped" in inspected(corpus(written(tmp_path, pairs, ("fi", "el"))))
    assert "be swapped" not in inspected(corpus(written(tmp_path, pairs, ("el", "fi"))))


@pytest.mark.corpora
@pytest.mark.parametrize(
    ("stem", "codes", "task"),
    [
        *((f"{name}/train", codes, None) for name, codes in [("alt", "en vi"), ("kyoto", "ja en")]),
        *((f"{name}/train", codes, None) for name, codes in [("multi30k", "en cs"), ("lower_sorbian", "dsb de")]),
        *((f"americasnlp/{code}/train", f"es {code}", None) for code in ("cni", "hch", "oto", "shp", "tar")),
        *(("ntrex/test", f"en {code}", None) for code in ("am", "ar", "he", "ko", "th", "zh")),
        ("disflqa/train", "src tgt", "paraphrase"),
        ("scitldr/train", "src tgt", "summarize"),
    ],
)
def test_sound_public_corpora_raise_no_alarm(stem, codes, task):
    assert not ALARM.search(inspected(corpus([CORPORA / f"{stem}.{code}.gz" for code in codes.split()], task=task)))


def test_a_run_checks_the_start_of_a_huge_corpus_and_inspect_all_of_it(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(description, "CHECKED_AT_START", 100)
    sources, targets = (lines_of(path)[:200] for path in pair("train").values())
    corpus = {
        "source": sources,
        "target": targets[:90] + sources[90:],
        "source_language": "en",
        "target_language": "de",
    }
    nmt.finetune(config := settings(tmp_path, train=[corpus]))
    assert "10 lines with the source copied" in caplog.text
    assert "the first 100 lines were checked" in caplog.text
    assert "110 lines with the source copied" in nmt.inspect(config).plain
