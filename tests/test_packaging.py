import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import ROOT, config_file, settings


@pytest.mark.slow
def test_a_built_wheel_trains_and_decodes_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "nmt", source / "nmt")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site, source], check=True
    )
    assert (site / "nmt" / "py.typed").exists()
    job = "import nmt; print(nmt.__file__, len(nmt.load(nmt.finetune('run.yaml')).generate(['A dog.'])))"
    config_file(settings(tmp_path / "run"))
    output = subprocess.check_output(
        [sys.executable, "-c", job], cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, text=True
    )
    assert output == f"{site / 'nmt' / '__init__.py'} 1\n"
