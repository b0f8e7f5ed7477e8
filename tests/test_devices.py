import math
import platform

import pytest
import torch

import nmt
from nmt.errors import ConfigError
from nmt.runtime.devices import DTYPES, choose_device, choose_precision
from nmt.runtime.tuning import memory_in_use, release_freed_memory
from tests.helpers import settings


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="a setting of glibc")
def test_freed_memory_is_kept_until_the_process_grows_too_large():
    nmt.tune_process()
    torch.ones(2**26)
    release_freed_memory(above=math.inf)
    kept = memory_in_use()
    release_freed_memory(above=kept // 2)
    assert memory_in_use() < kept - 2**27


@pytest.mark.parametrize("precision", DTYPES)
def test_the_precision_asked_for_is_the_one_computed_in(tmp_path, precision):
    seen = set()

    def note(module, arguments, output):
        if isinstance(module, torch.nn.Linear):
            seen.add(output.dtype)

    with torch.nn.modules.module.register_module_forward_hook(note):
        nmt.finetune(settings(tmp_path, f"train.precision={precision}", "train.steps=1"))
    loaded = nmt.load(tmp_path, device="cpu", precision=precision).transformer
    assert seen == {loaded.shared.weight.dtype} == {DTYPES[precision]}


def test_beside_an_unusable_gpu_the_cpu_must_be_chosen(tmp_path, monkeypatch):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr("nmt.runtime.devices.Path", lambda _: tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.raises(ConfigError, match="This machine has a GPU"):
        choose_device("auto")
    assert choose_device("cpu").type == "cpu"


def test_a_gpu_without_bf16_refuses_it_and_gets_fp16_by_default(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "V100")
    with pytest.raises(ConfigError, match="V100 has no bf16"):
        choose_precision("bf16", torch.device("cuda"))
    assert choose_precision("auto", torch.device("cuda")) == "fp16"
