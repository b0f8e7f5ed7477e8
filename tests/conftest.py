import gc
import io
import os
import sys

import pytest
import torch
from hypothesis import settings as hypothesis_settings

import nmt
from nmt.cli import main
from tests.helpers import DATA, pair, settings

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis_settings.load_profile("seeded")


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
    """A cache of the tests' own, and one thread per process: the models are tiny and the processes many."""
    os.environ.setdefault("HF_HOME", os.path.expanduser("~/.cache/huggingface"))  # noqa: PTH111
    os.environ.update(XDG_CACHE_HOME=str(tmp_path_factory.mktemp("cache")), OMP_NUM_THREADS="1")
    torch.set_num_threads(1)
    gc.freeze()  # or each full collection goes through all of torch and transformers


@pytest.fixture(scope="session")
def tokenizer(tmp_path_factory):
    return nmt.build_tokenizer([DATA / "mono.en", DATA / "mono.de"], tmp_path_factory.mktemp("t"), vocab_size=700)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The folder of a run that has half learnt to translate, so that beams still disagree."""
    overrides = (
        "model.d_model=64",
        "model.decoder_layers=2",
        "train.steps=150",
        "train.lr=0.006",
        "train.batch_tokens=512",
    )
    return nmt.finetune(settings(tmp_path_factory.mktemp("trained"), *overrides, dev=[pair("dev")])).folder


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
