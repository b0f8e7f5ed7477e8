import json
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

import nmt
from nmt.errors import ModelError
from nmt.tokenizer.storage import load_tokenizer
from tests.helpers import DATA, lines_of, pair, rows, settings, transformers_outputs

WITHOUT_NMT = """
import json, sys
sys.modules["nmt"] = None
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model, report = AutoModelForSeq2SeqLM.from_pretrained(sys.argv[1], output_loading_info=True)
assert not any(report.values()), report
inputs = tokenizer(json.load(sys.stdin), return_tensors="pt", padding=True)
print(json.dumps(tokenizer.batch_decode(model.generate(**inputs), skip_special_tokens=True)))
"""


@pytest.fixture
def moved(trained, tmp_path):
    return shutil.copytree(trained / "model", tmp_path / "moved")


def test_plain_transformers_loads_a_moved_model_and_writes_our_text(moved):
    lines = lines_of(pair("test")["source"])
    command = [sys.executable, "-c", WITHOUT_NMT, moved]
    output = subprocess.run(command, input=json.dumps(lines), capture_output=True, text=True, check=True).stdout
    ours = nmt.load(moved, device="cpu").generate(lines)
    assert json.loads(output) == ours
    assert len(set(ours)) > 50


def test_a_post_norm_model_is_saved_as_bart(tmp_path):
    folder = nmt.finetune(settings(tmp_path, "model.architecture=bart", "train.steps=30")).folder / "model"
    lines = lines_of(pair("test")["source"])[:10]
    assert json.loads((folder / "config.json").read_text())["model_type"] == "bart"
    assert transformers_outputs(folder, lines) == nmt.load(folder, device="cpu").generate(lines)


def test_a_model_folder_names_no_path_of_the_training_machine(trained):
    texts = [path.read_text("utf-8") for path in (trained / "model").glob("*.[jm][sd]*")]
    assert len(texts) >= 6
    assert not any(str(trained) in text or "examples/data" in text for text in texts)


def test_missing_extra_and_misshapen_tensors_are_listed(moved):
    weights = load_file(moved / "model.safetensors")
    weights["renamed"] = weights.pop("model.encoder.layers.0.fc1.bias")
    weights["model.shared.weight"] = weights["model.shared.weight"][:10]
    save_file(weights, moved / "model.safetensors")
    with pytest.raises(ModelError, match=r"1 missing .*fc1\.bias.* 1 unexpected \(renamed\), 1 misshapen .*shared"):
        nmt.load(moved)


@pytest.mark.parametrize(
    "name", ["model.safetensors", "config.json", "nmt.json", "sentencepiece.model", "tokenizer.json"]
)
def test_a_truncated_file_is_named(moved, name):
    (moved / name).write_bytes((moved / name).read_bytes()[:50])
    with pytest.raises(ModelError, match=name):
        nmt.load(moved)


def test_a_later_format_is_refused(moved):
    (moved / "nmt.json").write_text(json.dumps(json.loads((moved / "nmt.json").read_text()) | {"format_version": 99}))
    with pytest.raises(ModelError, match="version 99"):
        nmt.load(moved)


def test_the_model_cards_snippet_runs_and_its_figures_are_the_runs(trained, moved, monkeypatch, capsys):
    card = (moved / "README.md").read_text("utf-8")
    monkeypatch.chdir(moved)
    exec(card.split("```python")[1].split("```")[0])
    assert capsys.readouterr().out == f"{nmt.load(moved).generate(['Your text goes here.'])}\n"
    assert "| en-de | 2,000 |" in card
    assert f" {max(row['dev_bleu'] for row in rows(trained, 'dev_bleu')):.2f} |" in card


class Payload:
    def __reduce__(self):
        return print, ("code ran",)


def test_loading_never_runs_code_from_a_pickle(moved, capsys):
    (moved / "model.safetensors").unlink()
    torch.save({"model.shared.weight": Payload()}, moved / "pytorch_model.bin")
    with pytest.raises(ModelError, match="could run code"):
        nmt.load(moved)
    assert "code ran" not in capsys.readouterr().out


def test_a_slip_in_a_local_path_is_not_taken_for_a_hub_name(moved, monkeypatch):
    monkeypatch.chdir(moved.parent.parent)
    with pytest.raises(ModelError, match=r"does not exist\. Did you mean .*moved"):
        nmt.load(f"{moved.parent.name}/movd")


def test_another_tokenizer_of_equal_size_is_refused_with_both_hashes(moved, tmp_path):
    own = load_tokenizer(moved)
    other = nmt.build_tokenizer([DATA / "mono.de"], tmp_path / "t", vocab_size=len(own), languages=["en", "de"])
    shutil.copy(tmp_path / "t" / "tokenizer.json", moved)
    with pytest.raises(ModelError, match=f"{other.hash[:12]}.*{own.hash[:12]}"):
        nmt.load(moved)


def test_fine_tuning_refuses_a_model_that_lacks_a_tensor(moved, tmp_path):
    weights = {name: tensor.clone() for name, tensor in load_file(moved / "model.safetensors").items()}
    del weights["model.encoder.layers.0.fc1.bias"]
    save_file(weights, moved / "model.safetensors")
    with pytest.raises(ModelError, match=r"1 missing .*fc1\.bias"):
        nmt.finetune(settings(tmp_path / "run", f"model.init={moved}", model={}))


def test_whoever_may_read_a_checkpoints_config_may_read_its_weights(trained):
    folder = min((trained / "checkpoints").iterdir())
    assert (folder / "model.safetensors").stat().st_mode == (folder / "config.json").stat().st_mode
