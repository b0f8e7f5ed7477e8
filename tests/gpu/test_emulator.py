"""Runs the GPU tests on the emulated device, and checks that the emulator objects to what a GPU would."""

import subprocess

import pytest
import torch

from tests.fakecuda import emulated_environment, gpu_test_command
from tests.helpers import ROOT


@pytest.mark.slow
@pytest.mark.skipif(torch.version.cuda is not None, reason="the emulator needs a CPU build of torch")
def test_the_gpu_tests_pass_on_two_emulated_gpus(tmp_path):
    line = [*gpu_test_command(), f"--basetemp={tmp_path}"]
    result = subprocess.run(line, cwd=ROOT, env=emulated_environment(gpus=2), capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout.splitlines()[-1]


@pytest.mark.gpu
def test_the_emulator_refuses_mixed_devices_and_counts_launches_syncs_and_memory(emulated):
    before, x = emulated.used, torch.ones(1000, device="cuda")
    assert (x + x).sum().item() == 2000
    assert (emulated.launches.total(), emulated.syncs.total(), emulated.peak - before) == (3, 1, 8004)
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(1000)
    emulated.total_memory = emulated.used + 3999
    with pytest.raises(torch.OutOfMemoryError):
        x + x
