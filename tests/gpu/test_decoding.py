"""What a decoding step asks of a GPU."""

import itertools

import pytest

import nmt
from benchmarks.emulated import decoding_step
from nmt.generation.kv_cache import KVCache
from tests.helpers import DATA, SEARCHES, lines_of

STEERED = [{"terms": {"the": "Xy"}, "target_prefix": "Heute"}, {"mbr": 3}, {"beam_threshold": 2.0}]


@pytest.mark.gpu
def test_every_search_writes_on_a_gpu_what_it_does_on_the_cpu(trained):
    on_cpu, on_gpu = (nmt.load(trained, device=device, precision="fp32") for device in ("cpu", "cuda"))
    lines = lines_of(DATA / "translate.test.en")[:3]
    for options in [*SEARCHES[2:], {"sample": True, "top_k": 5}, *STEERED]:
        assert on_gpu.generate(lines, **options) == on_cpu.generate(lines, **options), options


@pytest.mark.gpu
def test_a_step_of_six_layers_takes_few_launches_and_waits_once(emulated):
    launches, syncs = decoding_step(d_model=32, ffn_dim=32, vocab_size=300)
    assert launches <= 120
    assert syncs <= 1


@pytest.mark.gpu
@pytest.mark.parametrize("options", [SEARCHES[7], SEARCHES[8], *STEERED], ids=str)
def test_no_step_waits_twice_as_inputs_finish_or_under_constraints(emulated, trained, monkeypatch, options):
    waits, step = [], KVCache.step

    def counting_step(cache, tokens):
        waits.append((cache, emulated.syncs.total()))
        step(cache, tokens)

    monkeypatch.setattr(KVCache, "step", counting_step)
    nmt.load(trained, device="cuda").generate(lines_of(DATA / "translate.test.en")[:3], **options)
    assert max(after - before for (one, before), (same, after) in itertools.pairwise(waits) if one is same) == 1
