"""Installed elsewhere, and with the oldest transformers that it supports."""

import os
import re
import shutil
import subprocess
import sys
from functools import partial

import pytest

from tests.helpers import ROOT, config_file, settings

pytestmark = pytest.mark.slow


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


def as_git_url(source):
    git = partial(subprocess.run, cwd=source, check=True, capture_output=True)
    for arguments in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit --no-gpg-sign -m all"):
        git(["git", *arguments.split()])
    return f"git+{source.as_uri()}"


def test_an_installed_copy_trains_and_decodes_outside_the_checkout(tmp_path):
    """pip clones the repository, builds a wheel from the folder and installs that, so this covers all three forms."""
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "nmt", source / "nmt", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    pip("install", "--no-deps", "--target", site, as_git_url(source))
    assert (site / "nmt" / "py.typed").exists()

    output = partial(subprocess.check_output, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, text=True)
    assert output([sys.executable, "-c", "import nmt; print(nmt.__file__)"]).startswith(str(site))
    output([site / "bin" / "nmt", "finetune", config_file(settings(tmp_path / "run"))])
    assert output([site / "bin" / "nmt", "generate", "run"], input="A dog.\nA cat.\n").count("\n") == 2


def test_the_oldest_supported_transformers_agrees_with_our_models(tmp_path):
    oldest = re.search(r'"transformers>=([\d.]+)"', (ROOT / "pyproject.toml").read_text())[1]
    pip("install", "--target", tmp_path, "--no-compile", f"transformers=={oldest}")
    # The newer hub client that is also on the path registers a pytest plugin, which the older one lacks.
    older = os.environ | {"PYTHONPATH": str(tmp_path), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    python = partial(subprocess.run, cwd=ROOT, env=older, capture_output=True, text=True)
    assert python([sys.executable, "-c", "import transformers; print(transformers.__version__)"]).stdout.startswith(
        oldest
    )
    names = (
        "models/test_folder",
        "models/test_architectures",
        "tokenizer/test_foreign",
        "generation/test_generation_config",
    )
    suites = (f"tests/{name}.py" for name in names)
    result = python([sys.executable, "-m", "pytest", "--quiet", "-p", "no:cacheprovider", *suites])
    assert result.returncode == 0, result.stdout + result.stderr
