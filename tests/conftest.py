import io
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from hypothesis import settings as hypothesis_settings

import nmt
from nmt.cli import main
from nmt.runtime.tuning import loading_for_good
from tests.helpers import DATA, pair, settings

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis_settings.load_profile("seeded")


SHARED = "NMT_TESTS_FOLDER"  # for what xdist's workers, and a pytest that a test starts, need make only once


def pytest_configure(config):
    """One thread per process, since the models are tiny and the processes many. Workers inherit the environment."""
    os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"], "1"))
    torch.set_num_threads(1)
    if SHARED not in os.environ:
        os.environ[SHARED] = tempfile.mkdtemp(prefix="nmt-tests-")
        config.add_cleanup(lambda: shutil.rmtree(os.environ.pop(SHARED)))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with loading_for_good():  # or each full collection of garbage goes through all of torch and transformers
        return (yield)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    needs_bf16 = item.get_closest_marker("gpu") and "bf16" in item.name
    if needs_bf16 and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("needs a GPU with bf16")


@pytest.fixture
def emulated():
    """The emulated GPU's settings and counters, which are put back afterwards."""
    if "tests.fakecuda.install" not in sys.modules:
        pytest.skip("needs the emulated GPU")
    gpu = sys.modules["tests.fakecuda.device"].gpu
    before = {name: getattr(gpu, name) for name in ("major", "total_memory", "computes")}
    gpu.reset_counters()
    yield gpu
    vars(gpu).update(before)


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    """A cache of the tests' own."""
    os.environ.setdefault("HF_HOME", os.path.expanduser("~/.cache/huggingface"))  # noqa: PTH111
    os.environ.update(XDG_CACHE_HOME=str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def tokenizer(tmp_path_factory):
    return nmt.build_tokenizer([DATA / "mono.en", DATA / "mono.de"], tmp_path_factory.mktemp("t"), vocab_size=700)


@pytest.fixture(scope="session")
def trained():
    """The folder of a run that has half learnt to translate, so that beams still disagree. Leave it unchanged."""
    overrides = (
        "model.d_model=64",
        "model.decoder_layers=2",
        "train.steps=150",
        "train.lr=0.006",
        "train.batch_tokens=512",
    )
    folder = Path(os.environ[SHARED], "half-learnt")
    with FileLock(folder.with_suffix(".lock")):
        return nmt.finetune(settings(folder, *overrides, dev=[pair("dev")])).folder  # at once, if it is finished


@pytest.fixture
def cli(capfd, monkeypatch):
    """Runs a command in this process, and returns its standard output or, if it must fail, its error."""

    def call(*arguments, stdin=b"", fails=False):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        assert bool(stop.value.code) == fails, err
        return err if fails else out

    return call
