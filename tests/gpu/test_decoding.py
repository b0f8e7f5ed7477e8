"""What a decoding step asks of a GPU."""

import pytest

import nmt
from benchmarks.emulated import decoding_step
from tests.helpers import DATA, SEARCHES, lines_of


@pytest.mark.gpu
def test_every_search_writes_on_a_gpu_what_it_does_on_the_cpu(trained):
    on_cpu, on_gpu = (nmt.load(trained, device=device, precision="fp32") for device in ("cpu", "cuda"))
    lines = lines_of(DATA / "translate.test.en")[:3]
    for options in [*SEARCHES[2:], {"sample": True, "top_k": 5}]:
        assert on_gpu.generate(lines, **options) == on_cpu.generate(lines, **options), options


@pytest.mark.gpu
def test_a_step_of_six_layers_takes_few_launches_and_waits_once_but_to_compact_the_cache(emulated):
    launches, syncs = decoding_step(d_model=32, ffn_dim=32, vocab_size=300)
    assert launches <= 120
    assert syncs <= 1 + 1 / 8
