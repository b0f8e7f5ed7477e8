"""The search that a run chooses on its dev set."""

import json
import math
import os
import signal
from types import SimpleNamespace

import pytest
from sacrebleu import corpus_bleu, corpus_chrf

import nmt
from nmt.errors import Interrupted
from nmt.training import validation
from nmt.training.calibration import Trial, candidates
from tests.helpers import (
    ROOT,
    last_checkpoint,
    lines_of,
    own_pair,
    pair,
    rows,
    settings,
    snapshot,
    transformers_outputs,
)

RELEASED = ROOT / "tests" / "released" / "0.2.0" / "run"


def made_up(ratio, bleu_peak):
    """A model whose outputs grow with the length penalty. chrF likes any growth; BLEU is best at `bleu_peak`."""

    def try_out(options):
        length = ratio * math.exp(0.1 * (options.get("length_penalty", 1) - 1))
        return Trial(options, 20 - 30 * abs(length - bleu_peak), 40 * length, length)

    return try_out


def test_outputs_are_lengthened_to_the_references_and_no_further():
    try_out = made_up(0.8, bleu_peak=1.5)
    assert 0.99 <= try_out(candidates(try_out)[0]).length_ratio <= 1.03


@pytest.mark.parametrize(("ratio", "bleu_peak"), [(0.8, 0.8), (1.01, 1.5)], ids=["BLEU would fall", "long enough"])
def test_otherwise_the_search_stays_as_it_is(ratio, bleu_peak):
    assert candidates(made_up(ratio, bleu_peak)) == []


@pytest.fixture
def config(tmp_path, monkeypatch):
    """References that go on after the translation, so that the model's outputs are too short. Its weights stay."""
    monkeypatch.setattr(validation, "_ENOUGH_TO_CALIBRATE", 0)
    sources, targets = (lines_of(path)[:24] for path in pair("dev").values())
    dev = own_pair(tmp_path, sources, [f"{line[:-1]} am Sonntag in der Küche." for line in targets], "dev")
    options = "train.steps=1", "train.lr=0", "generate.max_length=30"
    return lambda *more: settings(tmp_path / "run", *options, *more, model={"init": str(RELEASED)}, dev=[dev])


def test_the_chosen_search_is_saved_for_transformers_too_and_the_recorded_scores_are_its_own(config):
    result = nmt.finetune(config())
    [dev], folder = config().data.dev, result.folder / "model"
    outputs, references = nmt.load(folder).generate(lines_of(dev.source)), [lines_of(dev.target)]
    assert outputs == transformers_outputs(folder, lines_of(dev.source))

    recorded, plain = json.loads((folder / "training.json").read_text()), rows(result, "dev_chrf")[-1]
    assert recorded["recipe"]["generate.length_penalty"] > 1
    assert recorded["scores"]["en-de"]["chrf"] == result.scores["dev_chrf"] > plain["dev_chrf"]
    assert result.scores["dev_chrf"] == pytest.approx(corpus_chrf(outputs, references).score)
    assert corpus_bleu(outputs, references).score >= plain["dev_bleu"]

    before = snapshot(result.folder)
    assert nmt.finetune(config()).scores == result.scores
    assert snapshot(result.folder) == before


def test_a_run_that_is_killed_while_it_calibrates_does_so_when_it_resumes(config, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(validation, "candidates", lambda _: 1 / 0)
        nmt.finetune(config())
    assert nmt.load(config().output).info.search.length_penalty == 1
    assert nmt.load(nmt.finetune(config()).folder).info.search.length_penalty > 1


def test_a_signal_stops_it_between_trials(config):
    stop = SimpleNamespace(on_validation=lambda run, _: run.step and os.kill(os.getpid(), signal.SIGTERM))
    with pytest.raises(Interrupted):
        nmt.finetune(config(), callbacks=[stop])
    assert last_checkpoint(config().output).state.calibration is None


def test_a_search_that_the_user_stated_stays(config):
    assert last_checkpoint(nmt.finetune(config("generate.length_penalty=1"))).state.calibration == {}
