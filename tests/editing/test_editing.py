import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

import nmt
from nmt.checkpoint.checkpoints import Checkpoints
from nmt.editing.saved import Saved
from nmt.errors import ConfigError, ModelError
from tests.foreign import FAMILIES, save_family
from tests.helpers import lines_of, pair, settings, stock_pair, transformers_outputs, write_lines

LINES = lines_of(pair("test")["source"])[:12]
RUSSIAN = ["собака видит повара", "повар видит собаку и кошку"] * 20


def weights_of(folder):
    return load_file(folder / "model.safetensors")


@pytest.fixture(params=["own", *FAMILIES])
def any_model(request, trained, tmp_path):
    """Each family, saved by nmt, so that plain transformers loads it without options."""
    if request.param == "own":
        return trained / "model"
    save_family(tmp_path / "foreign", request.param)
    return nmt.adapt(tmp_path / "foreign", tmp_path / "model", positions=128)


def test_a_new_language_starts_as_its_relative_and_old_directions_still_work(trained, tmp_path):
    grown = nmt.adapt(trained, tmp_path / "new", add_languages={"gsw": "de", "fr": None})
    old, new = (weights_of(folder)["model.shared.weight"] for folder in (trained / "model", grown))
    before, after = nmt.load(trained), nmt.load(grown)
    assert new[:-2].equal(old)
    assert (
        after.generate(LINES, "en", "gsw")
        == after.generate(LINES)
        == before.generate(LINES)
        == transformers_outputs(grown, LINES)
    )
    assert len(set(after.info.tokenizer.special_tokens.values())) == len(before.info.tokenizer.special_tokens) + 2


def test_new_subwords_shorten_the_new_text_and_move_no_id(any_model, tmp_path):
    grown = nmt.adapt(any_model, tmp_path / "new", add_subwords=40, texts=[write_lines(tmp_path / "a.ru", RUSSIAN)])
    old, new = (nmt.load(folder).info.tokenizer for folder in (any_model, grown))
    assert new.pieces[: len(old)] == old.pieces
    assert len(old) + 25 < len(new) <= len(old) + 40
    assert weights_of(grown)["model.shared.weight"][: len(old)].equal(weights_of(any_model)["model.shared.weight"])
    assert list(new.encode(LINES)) == list(old.encode(LINES))
    assert new.decode(new.encode(RUSSIAN)) == RUSSIAN
    assert new.encode(RUSSIAN).lengths[0] < 12
    assert stock_pair(grown)[0](RUSSIAN, add_special_tokens=False).input_ids == list(new.encode(RUSSIAN))


def test_a_trimmed_model_gives_the_same_logits_on_the_rows_that_it_keeps(any_model, tmp_path):
    trimmed = nmt.adapt(any_model, tmp_path / "new", trim=True, texts=[write_lines(tmp_path / "a.en", LINES)])
    old, new = (nmt.load(folder).info.tokenizer for folder in (any_model, trimmed))
    logits = []
    for tokenizer, model in map(stock_pair, (any_model, trimmed)):
        ids = tokenizer(LINES, return_tensors="pt", padding=True).input_ids
        logits.append(model(ids, decoder_input_ids=ids).logits)
    assert len(new) < len(old) - 40
    torch.testing.assert_close(logits[1], logits[0][..., [old.pieces.index(piece) for piece in new.pieces]])
    assert new.decode(new.encode(["Der Hund 鹰"])) == old.decode(old.encode(["Der Hund 鹰"]))


def test_chosen_layers_are_kept_in_the_order_given(trained, tmp_path):
    folder = nmt.adapt(trained, tmp_path / "new", decoder_layers=[1], encoder_layers=[0, 0])
    old, new = weights_of(trained / "model"), weights_of(folder)
    assert new["model.decoder.layers.0.fc1.weight"].equal(old["model.decoder.layers.1.fc1.weight"])
    assert new["model.encoder.layers.1.fc1.weight"].equal(old["model.encoder.layers.0.fc1.weight"])
    assert transformers_outputs(folder, LINES) == nmt.load(folder).generate(LINES)


def test_a_longer_position_table_leaves_short_inputs_alone(trained, tmp_path):
    longer = nmt.load(nmt.adapt(trained, tmp_path / "new", positions=1500))
    assert longer.generate(LINES) == nmt.load(trained).generate(LINES)
    assert next(longer.score([("dog", " ".join(["the"] * 1400))])).tokens == 1401


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "No change"),
        ({"trim": True}, "need --text"),
        ({"decoder_layers": [2]}, "no layer 2"),
        ({"positions": 10}, "Ask for more"),
        ({"add_languages": {"de": None}}, "already"),
        ({"add_languages": {"gsw": "fr"}}, "no language 'fr'"),
    ],
)
def test_a_senseless_change_is_refused_and_writes_nothing(trained, tmp_path, change, message):
    with pytest.raises(nmt.NmtError, match=message):
        nmt.adapt(trained, tmp_path / "new", **change)
    assert not list(tmp_path.iterdir())


def test_averaging_a_run_takes_the_mean_of_its_last_checkpoints(trained, tmp_path):
    run = nmt.finetune(settings(tmp_path / "run", "train.steps=6", "train.keep_every=2", "train.keep=1")).folder
    assert Checkpoints(run).steps() == [2, 4, 6]
    mean, parts = (
        weights_of(nmt.average([run], tmp_path / "mean", last=2)),
        [weights_of(Checkpoints(run).path(n)) for n in (4, 6)],
    )
    torch.testing.assert_close(mean, {name: (parts[0][name] + parts[1][name]) / 2 for name in mean})
    with pytest.raises(ModelError, match="differ in their d_model"):
        nmt.average([run, trained], tmp_path / "other")
    with pytest.raises(ConfigError, match="would be lost"):
        nmt.average([run], tmp_path / "mean")


def test_edits_carry_over_no_record_of_the_old_weights(trained, tmp_path):
    source = shutil.copytree(trained / "model", tmp_path / "source")
    for record in ("README.md", "training.json"):
        (source / record).write_text('{"dev_bleu": 12.3}')
    for edited in (nmt.adapt(source, tmp_path / "a", decoder_layers=[0]), nmt.average([source] * 2, tmp_path / "b")):
        assert not [file for file in edited.iterdir() if b"dev_bleu" in file.read_bytes()]


def test_a_mean_has_all_its_models_directions_and_no_base_model_that_is_only_ones(trained, tmp_path):
    saved, folders = Saved.load(trained), [tmp_path / "en", tmp_path / "de"]
    (forward,) = saved.info.directions
    directions = [forward, replace(forward, source=forward.target, target=forward.source)]
    for folder, direction, base in zip(folders, directions, ["some/model", None], strict=True):
        folder.mkdir()
        Saved(replace(saved.info, directions=[direction], base_model=base), saved.weights).save(folder)
    mean = Saved.load(nmt.average(folders, tmp_path / "mean")).info
    assert (mean.directions, mean.base_model) == (directions, None)
