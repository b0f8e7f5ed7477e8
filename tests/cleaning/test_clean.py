import json
import random

import numpy as np
import pytest

import nmt
from nmt.cleaning import search
from nmt.cleaning.misalignment import choose_threshold
from nmt.data.sources.text import read_lines
from tests.cleaning.planting import planted, sound_pairs, written
from tests.helpers import DATA, ROOT, lines_of, snapshot, write_lines


def removed(folder):
    return {row["line"]: row["reason"] for row in map(json.loads, lines_of(folder / "removed.jsonl"))}


def kept(cleaned):
    return list(zip(read_lines(cleaned.source), read_lines(cleaned.target), strict=True))


@pytest.mark.parametrize("sample", [search.MAX_SAMPLE_PAIRS, 600])
def test_planted_faults_go_and_every_line_is_accounted_for(tmp_path, monkeypatch, sample):
    monkeypatch.setattr(search, "MAX_SAMPLE_PAIRS", sample)
    pairs, faults = planted()
    (inputs := tmp_path / "in").mkdir()
    files, before = written(inputs, pairs), snapshot(inputs)
    cleaned = nmt.clean(*files, tmp_path / "out")
    reasons = removed(tmp_path / "out")

    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["clean.de", "clean.en", "removed.jsonl"]
    assert kept(cleaned) == [pair for line, pair in enumerate(pairs, 1) if line not in reasons]
    assert cleaned.kept == len(pairs) - len(reasons)
    assert snapshot(inputs) == before
    for lines in faults.values():
        assert np.mean([line in reasons for line in lines]) >= 0.9
    assert {reasons[line] for line in faults["copy"]} == {"copy"}
    assert len(set(reasons).difference(*faults.values())) <= 0.01 * len(pairs)


def test_a_missing_line_is_made_up_for(tmp_path):
    pairs = sound_pairs()[:600]
    source = write_lines(tmp_path / "a.en", [pair[0] for pair in pairs])
    target = write_lines(tmp_path / "a.de", [pair[1] for pair in pairs[:300] + pairs[301:]])
    cleaned = nmt.clean(source, target, tmp_path / "out")
    assert set(kept(cleaned)) <= set(pairs)
    assert cleaned.kept >= 590
    assert cleaned.removed["unpaired"] == 1
    [shift] = map(json.loads, lines_of(tmp_path / "out" / "realigned.jsonl"))
    assert shift == {"first_line": pytest.approx(302, abs=3), "last_line": 600, "offset": -1}


def test_twins_of_excluded_lines_go_on_either_side(tmp_path, cli):
    pairs = sound_pairs(split="dev")[:50]
    source, target = written(tmp_path, pairs)
    dev, test = write_lines(tmp_path / "d.en", [pairs[4][0].upper()]), write_lines(tmp_path / "t.de", [pairs[8][1], ""])
    options = "--exclude", dev, "--exclude", test, "--output", tmp_path / "out"
    assert "were not looked for" in cli("clean", "--source", source, "--target", target, *options)
    assert removed(tmp_path / "out") == {5: "excluded", 9: "excluded"}


def test_fields_keep_their_line_breaks_and_the_plain_files_stay_aligned(tmp_path):
    pairs = [(source.replace(". ", ".\n", 1), target) for source, target in sound_pairs("summarize", "dev")[:30]]
    table = write_lines(tmp_path / "a.jsonl", [json.dumps({"text": text, "summary": gist}) for text, gist in pairs])
    cleaned = nmt.clean(f"{table}#text", f"{table}#summary", tmp_path / "out", task="summarize")
    assert kept(cleaned) == pairs
    assert lines_of(tmp_path / "out" / "clean.src") == [text.replace("\n", " ") for text, _ in pairs]


def test_shards_that_end_in_blank_lines_stay_aligned(tmp_path):
    pairs = sound_pairs(split="dev")[:40]
    for name, part in (("1", pairs[:20]), ("2", pairs[20:])):
        write_lines(tmp_path / f"{name}.en", [pair[0] for pair in part] + ["", ""])
        write_lines(tmp_path / f"{name}.de", [pair[1] for pair in part])
    assert kept(nmt.clean(tmp_path / "*.en", tmp_path / "*.de", tmp_path / "out")) == pairs


def test_a_named_model_judges_misalignment(tmp_path):
    pairs = sound_pairs()[:300]
    pairs[:20] = [(source, target) for (source, _), (_, target) in zip(pairs[:20], sound_pairs()[-20:], strict=True)]
    model = nmt.load(ROOT / "tests" / "released" / "0.2.0" / "run")
    nmt.clean(*zip(*pairs, strict=True), tmp_path / "out", source_language="en", target_language="de", model=model)
    lines = list(removed(tmp_path / "out"))
    assert sum(line <= 20 for line in lines) >= 18
    assert len(lines) <= 26


def test_unrelated_files_are_not_thinned_out_at_random(tmp_path):
    sources, targets = zip(*sound_pairs()[:400], strict=True)
    pairs = list(zip(sources, random.Random(0).sample(targets, len(targets)), strict=True))
    cleaned = nmt.clean(*written(tmp_path, pairs), tmp_path / "out")
    assert "misaligned" not in cleaned.removed
    assert "Check that the files belong together" in str(cleaned)


def test_the_threshold_follows_the_share_of_misaligned_pairs():
    rng = np.random.default_rng(0)
    sound, unrelated = rng.normal(4, 1, 5000), rng.normal(0, 1, (2, 5000))
    assert (sound < choose_threshold(sound, unrelated[0])).mean() < 0.001
    # Where 5 * 500 * N(x; 0, 1) = 5000 * N(x; 4, 1).
    assert choose_threshold(np.append(sound, unrelated[1, :500]), unrelated[0]) == pytest.approx(1.83, abs=0.3)


@pytest.mark.parametrize(
    ("target", "more", "message"),
    [
        ("short.de", [], "lines but"),
        ("missing.de", [], "does not exist"),
        ("empty.de", [], "empty.de"),
        (DATA / "translate.dev.en", [], "both sides"),
        (DATA / "translate.dev.de", ["--exclude", "nowhere"], "does not exist"),
        (DATA / "translate.dev.de", ["--output", "."], "would be lost"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(tmp_path, cli, monkeypatch, target, more, message):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "short.de", lines_of(DATA / "translate.dev.de")[:-2])
    (tmp_path / "empty.de").touch()
    arguments = "--source", DATA / "translate.dev.en", "--target", target, "--output", "out", *more
    assert message in cli("clean", *arguments, fails=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["empty.de", "short.de"]
