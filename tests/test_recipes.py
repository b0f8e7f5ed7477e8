"""The scripts behind docs/results.md run from a folder of corpora to their scores, here briefly and on toy text."""

import gzip
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import nmt
from scripts.recipes import published_scores
from tests.foreign import save_family
from tests.helpers import CORPORA, ROOT, TINY, lines_of, pair, python, settings, write_lines

SETS = {"multi30k": "en de fr cs lc.tok.de", "multi30k_mono": "en de", "alt": "en vi", "kyoto": "ja en"}
SETS |= {
    "scitldr": "src tgt",
    "disflqa": "src tgt",
    "mafand/bam": "fr bam",
    "mafand/wol": "fr wol",
    "mafand/yor": "en yor",
    "sorbian": "hsb de",
    "lower_sorbian": "dsb de",
}
BRIEFLY = """#!/usr/bin/env bash
case "$*" in
    *facebook/bart-base*) more=(model.init={bart} model.freeze=[] data.max_length=64) ;;
    pretrain* | finetune*) more=({tiny}) ;;
    backtranslate*) more=(--reverse {reverse}) ;;
    *) exec {python} -m nmt "$@" ;;
esac
exec {python} -m nmt "$@" "${{more[@]}}" train.steps=2 generate.max_length=6 data.accept=[overlap] data.augment=[]
"""


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    folder, (sources, targets) = tmp_path_factory.mktemp("recipes"), map(lines_of, pair("dev").values())
    for name, codes in SETS.items():
        (folder / name).mkdir(parents=True)
        start = 12 if name in ("multi30k_mono", "sorbian") else 0  # or it would all be dev sentences
        for index, code in enumerate(codes.split()):
            text = "".join(f"{line}\n" for line in (targets if index else sources)[start : start + 12])
            for split in ("train", "dev", "test"):
                (folder / name / f"{split}.{code}.gz").write_bytes(gzip.compress(text.encode()))
    (folder / "lower_sorbian" / "mono.dsb.gz").write_bytes((folder / "multi30k_mono" / "train.en.gz").read_bytes())
    records = "".join(json.dumps({"references": [line]}) + "\n" for line in targets[:12])
    (folder / "scitldr" / "test.jsonl.gz").write_bytes(gzip.compress(records.encode()))
    (folder / "samsum").mkdir()
    dialogues = [{"dialogue": f"A: {line}\nB: Yes.", "summary": line} for line in sources[:12]]
    for split in ("train", "test"):
        (folder / "samsum" / f"{split}.json.gz").write_bytes(gzip.compress(json.dumps(dialogues).encode()))
    save_family(folder / "bart", "bart")
    tiny = " ".join(f"model.{name}={size}" for name, size in TINY.items())
    backwards = dict(zip(("target", "source"), pair("train").values(), strict=True))
    both = [backwards, backwards | {"target_language": "dsb"}]
    reverse = nmt.finetune(settings(folder / "reverse", "train.steps=60", train=both)).folder
    (folder / "nmt").write_text(
        BRIEFLY.format(bart=folder / "bart", reverse=reverse, tiny=tiny, python=python(warm=True))
    )
    (folder / "nmt").chmod(0o755)
    path = os.pathsep.join([str(folder), str(Path(sys.executable).parent), os.environ["PATH"]])

    def call(name):
        line = [ROOT / "scripts" / "recipes" / f"{name}.sh", folder, folder / "my runs"]
        result = subprocess.run(line, capture_output=True, text=True, env=os.environ | {"PATH": path})
        assert result.returncode == 0, result.stderr
        return result.stdout

    return call


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "scores"),
    [
        ("multi30k distillation terms", 7),
        ("ensemble", 4),
        ("mafand", 6),
        ("sorbian lower_sorbian", 5),
        ("multi30k_pretrained multi30k_5k", 5),
        ("multi30k_multilingual", 3),
        ("ten_minutes", 2),
        ("disflqa scitldr samsum", 4),
    ],
)
def test_each_recipe_runs_to_its_scores(recipe, names, scores):
    output = "".join(map(recipe, names.split()))
    assert len(re.findall(r"^bleu +\d|^rouge1 +\d|stemming: rouge1 \d", output, re.MULTILINE)) == scores


def test_all_of_a_summarys_scores_come_from_the_reference_with_the_best_rouge_1(tmp_path):
    outputs = write_lines(tmp_path / "out.txt", ["a b c d"])
    references = write_lines(tmp_path / "test.jsonl", [json.dumps({"references": ["a b x y", "d c b a"]})])
    line, _ = published_scores.scitldr(outputs, f"{references}#references")
    assert line.endswith("rouge1 100.00, rouge2 0.00, rougeL 25.00")


@pytest.mark.corpora
def test_multi30k_is_tokenized_exactly_as_its_published_references():
    [line] = published_scores.multi30k(*(str(CORPORA / f"multi30k/test.{name}.gz") for name in ("de", "lc.tok.de")))
    assert "BLEU = 100.00" in line
