import pytest
from safetensors.torch import load_file

import nmt
from nmt.errors import ConfigError, RunError
from tests.helpers import assert_same_bits, final_weights, lines_of, pair, settings, transformers_outputs


def tuned(trained, folder, *overrides, **more):
    return nmt.finetune(settings(folder, f"model.init={trained}", *overrides, model={}, **more))


def changed(trained, result):
    before = load_file(trained / "model" / "model.safetensors")
    return {
        name.removeprefix("model.") for name, tensor in final_weights(result).items() if not tensor.equal(before[name])
    }


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_frozen_parameters_stay_as_they_were(trained, tmp_path, optimizer):
    patterns = "model.freeze=[encoder,shared,'*.fc2']", "model.unfreeze=[encoder.layer_norm]"
    names = changed(trained, tuned(trained, tmp_path, *patterns, f"train.optimizer={optimizer}"))
    assert {name for name in names if not name.startswith("decoder")} == {
        "encoder.layer_norm.weight",
        "encoder.layer_norm.bias",
    }
    assert "decoder.layers.0.fc1.weight" in names
    assert not any("fc2" in name for name in names)


@pytest.mark.parametrize(("patterns", "message"), [("[encodr]", "matches no parameter"), ("['*']", "nothing to train")])
def test_a_pattern_that_matches_nothing_or_everything_is_refused(trained, tmp_path, patterns, message):
    with pytest.raises(ConfigError, match=message):
        tuned(trained, tmp_path, f"model.freeze={patterns}")


def test_lora_is_merged_into_a_stock_model_by_changes_of_low_rank(trained, tmp_path):
    result = tuned(trained, tmp_path, "model.lora_rank=2", "train.lr=0.02", "train.steps=8", dev=[pair("dev")])
    assert all(name.endswith(("proj.weight", "fc1.weight", "fc2.weight")) for name in changed(trained, result))
    name = "model.decoder.layers.0.fc1.weight"
    values = (final_weights(result)[name] - load_file(trained / "model" / "model.safetensors")[name]).svd().S
    assert values[1] > 1000 * values[2]
    sources, references = map(lines_of, pair("dev").values())
    outputs = transformers_outputs(result.folder / "model", sources)
    assert nmt.evaluate(outputs, references, "de", ["bleu"]).values["bleu"] == result.scores["dev_bleu"]


def test_a_lora_run_resumes_bit_for_bit_and_only_at_its_own_rank(trained, tmp_path):
    constant = "model.lora_rank=2", "train.schedule=constant", "train.warmup_steps=1"
    tuned(trained, tmp_path / "straight", *constant, "train.steps=6")
    tuned(trained, tmp_path / "resumed", *constant)
    with pytest.raises(RunError, match="lora_rank is 2, not 4"):
        tuned(trained, tmp_path / "resumed", "model.lora_rank=4")
    assert_same_bits(tuned(trained, tmp_path / "resumed", *constant, "train.steps=6"), tmp_path / "straight")
