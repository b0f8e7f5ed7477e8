"""The manual's commands run, its links lead somewhere, and its generated page is current."""

import os
import re
import subprocess

import pytest

from scripts.maintenance.settings_reference import page
from tests.helpers import ROOT
from tests.warm import warm_programs

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{warm_programs()}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["README.md", "docs/tutorial.md", "docs/python.md", "docs/extending.md"])
def test_the_examples_run_as_written(checkout, name):
    blocks = re.findall(r"```(bash|python)\n(.*?)```", (ROOT / name).read_text("utf-8"), re.DOTALL)
    blocks = [(language, code) for language, code in blocks if not re.search("^make ", code, re.MULTILINE)]
    assert blocks
    for language, code in blocks:
        shell = ["bash", "-ec"] if language == "bash" else ["python", "-c"]
        result = subprocess.run([*shell, code], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr


def test_the_example_of_evaluation_runs_as_written(capsys):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "evaluation.md").read_text("utf-8"), re.DOTALL)
    exec(code, {})
    assert "'exact': 50.0" in capsys.readouterr().out


@pytest.mark.slow
def test_the_demo_learns_each_task_better_than_copying(checkout):
    output = subprocess.run(["bash", "examples/demo.sh"], capture_output=True, text=True, check=True).stdout
    scores = [float(score) for score in re.findall(r"^bleu +([\d.]+)", output, re.MULTILINE)]
    assert len(scores) == 6
    assert all(model > copying + 10 for model, copying in zip(scores[::2], scores[1::2], strict=True))


def test_the_settings_reference_is_current():
    assert (ROOT / "docs" / "settings.md").read_text("utf-8") == f"{page()}\n", "Run `make docs`."


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_to_files_and_headings(path):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", path.read_text("utf-8")):
        assert (path.parent / file).exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", (path.parent / file).read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-").replace(",", "") for heading in headings]
