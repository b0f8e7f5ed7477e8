import pytest
from safetensors.torch import load_file

import nmt
from nmt.errors import ConfigError, RunError
from tests.helpers import (
    assert_same_bits,
    final_weights,
    lines_of,
    pair,
    sample_pair,
    settings,
    transformers_outputs,
    write_lines,
)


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
    result = tuned(trained, tmp_path, "model.lora_rank=2", "train.lr=0.02", "train.steps=8")
    adapted = "proj.weight", "fc1.weight", "fc2.weight", "shared.weight"
    assert all(name.endswith(adapted) for name in changed(trained, result))
    name = "model.decoder.layers.0.fc1.weight"
    values = (final_weights(result)[name] - load_file(trained / "model" / "model.safetensors")[name]).svd().S
    assert values[1] > 1000 * values[2]
    sources = lines_of(pair("dev")["source"])[:20]
    assert transformers_outputs(result.folder / "model", sources) == nmt.load(result).generate(sources)


def test_lora_trains_the_embeddings_of_the_training_text_alone_unless_they_are_frozen(trained, tmp_path):
    corpus, table = sample_pair(tmp_path, 5), "model.shared.weight"
    result = tuned(trained, tmp_path / "run", "model.lora_rank=2", train=[corpus])
    moved = (final_weights(result)[table] != load_file(trained / "model" / "model.safetensors")[table]).any(1)
    tokenizer = nmt.load(result).info.tokenizer
    used = {*tokenizer.encode([line for path in corpus.values() for line in lines_of(path)]).ids.tolist()}
    assert set(moved.nonzero()[:, 0].tolist()) == used | {
        tokenizer.special_tokens[t] for t in ("</s>", "<2en>", "<2de>")
    }
    frozen = tuned(trained, tmp_path / "frozen", "model.lora_rank=2", "model.freeze=[shared]", train=[corpus])
    assert "shared.weight" not in changed(trained, frozen)


def test_default_lora_learns_two_new_tags_and_words_that_the_model_never_wrote(trained, tmp_path):
    sources = lines_of(pair("train")["source"])[:40]
    targets = {"fi": "Kyllä, kiitos.", "ru": "Да, понимаю."}
    english = write_lines(tmp_path / "a.en", sources)
    train = [
        {"source": english, "target": write_lines(tmp_path / f"a.{c}", [text] * 40)} for c, text in targets.items()
    ]
    model = nmt.load(tuned(trained, tmp_path / "run", "model.lora_rank=4", "train.steps=150", train=train))
    for code, text in targets.items():
        assert model.generate(sources[:5], target=code) == [text] * 5


def test_a_lora_run_resumes_bit_for_bit_and_only_at_its_own_rank(trained, tmp_path):
    constant = "model.lora_rank=2", "train.schedule=constant", "train.warmup_steps=1"
    tuned(trained, tmp_path / "straight", *constant, "train.steps=6")
    tuned(trained, tmp_path / "resumed", *constant)
    with pytest.raises(RunError, match="lora_rank is 2, not 4"):
        tuned(trained, tmp_path / "resumed", "model.lora_rank=4")
    assert_same_bits(tuned(trained, tmp_path / "resumed", *constant, "train.steps=6"), tmp_path / "straight")
