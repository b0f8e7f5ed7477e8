import json
import re
import shlex
import shutil

import pytest

from tests.helpers import ROOT, lines_of, pair, write_lines


@pytest.mark.slow
def test_the_nllb_tutorial_runs_as_written(stock_folder, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(stock_folder("nllb"), "facebook/nllb-200-distilled-600M")  # a folder goes before a hub name
    for split, count in (("train", 40), ("dev", 3), ("test", 3)):
        english, german = (lines_of(file)[:count] for file in pair(split).values())
        write_lines(tmp_path / f"{split}.en", english)
        write_lines(tmp_path / f"{split}.gsw", [line.replace("ch", "ǩ") for line in german])
    page, printed, names = (ROOT / "docs/nllb.md").read_text("utf-8"), "", {}

    for language, code in re.findall(r"```(bash|python)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, names)
        else:
            printed += "".join(cli(*shlex.split(line)[1:]) for line in code.replace("\\\n", "").splitlines())

    assert "</s>gsw_Latn" in printed
    assert "eng_Latn -> gsw_Latn (translate)" in printed
    assert len(lines_of("hypotheses.gsw")) == 3
    assert {"gsw_Latn", "ǩ"} <= set(json.loads((tmp_path / "en-gsw-int8/shared_vocabulary.json").read_text("utf-8")))
    assert len(names["translate"](["A dog.", "A cat."])) == 2
