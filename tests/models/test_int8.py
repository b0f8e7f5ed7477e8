"""The int8 model and its kernels. All are slow tests, as the first must wait for the compiler."""

import copy
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import nmt
from nmt.errors import ConfigError, ModelError
from nmt.models.inference import inference_precision, load_for_inference
from nmt.ragged import Ragged
from tests.family_models import KINDS, load_ours, random_sides, save_stock_model, stock_logits
from tests.helpers import lines_of, pair

pytestmark = pytest.mark.slow

LINES = lines_of(pair("test")["source"])[:40]
CPU = torch.device("cpu")
DOT = """
import numba, numpy as np
from nmt.models.int8.simd import *

@numba.njit
def run(inputs, weights, sums):
    store(sums, (0,), dot(int_panel(7), inputs[0], load_panel(weights, (0, 0))))

weights = np.random.default_rng(0).integers(-MAX_WEIGHT, MAX_WEIGHT, (PANEL, 4), np.int8)
weights[:2] = [[MAX_WEIGHT], [-MAX_WEIGHT]]
inputs, sums = np.array([255, 255, 3, 128], np.uint8), np.empty(PANEL, np.int32)
run(inputs.view(np.int32), weights.view(np.int32), sums)
assert (sums == 7 + weights.astype(int) @ inputs).all()
print(INSTRUCTIONS)
"""


@pytest.fixture(scope="module")
def model(trained):
    return nmt.load(trained, device="cpu", precision="int8")


@pytest.fixture
def three_threads(monkeypatch):
    """And work divided among them, however small."""
    monkeypatch.setattr("nmt.models.int8.forward._THREAD_WORK", 1)
    monkeypatch.setattr("nmt.models.int8.forward._THREAD_ATTENTION", 1)
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(1)


def with_rounded_matrices(stock):
    """To the seven bits that AVX2 leaves a weight. It shows what rounding alone costs, which differs by family."""
    stock = copy.deepcopy(stock).requires_grad_(False)
    for matrix in (module.weight for module in stock.modules() if isinstance(module, torch.nn.Linear)):
        steps = (matrix.abs().amax(1, keepdim=True) / 63).clamp(min=1e-20)
        matrix.copy_((matrix / steps).round() * steps)
    return stock


@pytest.mark.parametrize("kind", KINDS)
def test_log_probabilities_are_near_transformers_and_the_cache_gives_the_same(tmp_path, kind):
    from nmt.generation.int8_cache import Int8Cache

    theirs = save_stock_model(tmp_path, kind)
    ours = load_for_inference(tmp_path, load_ours(tmp_path).config, "int8", CPU)
    sides = random_sides([(5, 40), (140, 40)], theirs.config.decoder_start_token_id)
    sources, targets, labels = map(Ragged.from_lists, sides)
    expected, rounded = (
        stock_logits(stock, sides).detach().log_softmax(-1).numpy()[np.arange(80), labels.ids]
        for stock in (theirs, with_rounded_matrices(theirs))
    )
    found = ours.log_probabilities(sources, targets, labels.ids)
    assert np.abs(found - expected).mean() < 2.5 * np.abs(rounded - expected).mean()

    cache, order, stepwise = Int8Cache(ours, sources, 2), np.array([0, 0, 1]), []
    cache.reorder(order)
    for tokens, wanted in zip(*(np.array(side)[order].T for side in sides[1:]), strict=True):
        cache.step(tokens)
        stepwise.append(cache.log_softmax(cache.logits()).numpy()[[1, 2], wanted[1:]])
        cache.reorder(np.array([1, 0, 2]))
    np.testing.assert_array_equal(np.array(stepwise).T.ravel(), found)


@pytest.mark.parametrize("options", [{}, {"beam_threshold": 2.0}, {"mbr": 4}, {"terms": {"dog": "Wauwau"}}], ids=str)
def test_a_result_depends_on_no_neighbour_to_the_last_bit(model, options):
    assert list(model.stream(LINES, **options)) == list(model.stream(LINES, batch_size=1, **options))


def test_threads_change_no_result_and_leave_torch_its_own(model, request):
    pairs = list(zip(LINES, LINES[::-1], strict=True))
    outputs, scores = list(model.stream(LINES)), [next(model.score([one])) for one in pairs]
    request.getfixturevalue("three_threads")
    assert list(model.stream(LINES)) == outputs
    assert list(model.stream(LINES[:1])) == outputs[:1]
    assert list(model.score(pairs)) == scores
    assert torch.get_num_threads() == 3


def test_fast_gives_nearly_what_fp32_does(model, trained, cli):
    exact = nmt.load(trained, device="cpu")
    fast = cli("generate", trained, "--fast", "--device", "cpu", stdin="\n".join(LINES).encode()).splitlines()
    assert nmt.evaluate(fast, exact.generate(LINES), metrics=["chrf"]).values["chrf"] > 90
    np.testing.assert_allclose(model.embed(LINES), exact.embed(LINES), atol=0.05)
    ours, theirs = (each.cross_attention(LINES[0], fast[0]).weights for each in (model, exact))
    np.testing.assert_allclose(ours, theirs, atol=0.05)
    twins = nmt.load(trained, device="cpu", precision="int8", ensemble=[trained])
    assert twins.generate(LINES) == model.generate(LINES)


def test_scores_that_are_not_numbers_are_an_error_in_any_thread(trained, three_threads):
    broken = nmt.load(trained, device="cpu", precision="int8")
    broken.transformer._decoder.fc2.terms[0, 2, 0] = np.nan
    with pytest.raises(ModelError, match="not numbers"):
        broken.generate(LINES)


def test_a_gpu_refuses_int8():
    with pytest.raises(ConfigError, match="CPU only"):
        inference_precision("int8", torch.device("cuda"), fast=False, allow_fp16=True)


@pytest.mark.parametrize("instructions", ["avxvnni", "avx2", "portable"])
def test_the_instructions_of_other_cpus_give_exact_sums(instructions):
    from numba.core.codegen import get_host_cpu_features

    features = "" if instructions == "portable" else f"+{instructions}"
    if features not in ["", *get_host_cpu_features().split(",")]:
        pytest.skip(f"needs {instructions}")
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    assert subprocess.check_output([sys.executable, "-c", DOT], env=environment, text=True).strip() == instructions
