"""The published t5-small and flan-t5-small, through the commands."""

import pytest

import nmt
from tests.family_folders import TO_GERMAN, run_readme
from tests.helpers import own_pair, stock_outputs, stock_pair

pytestmark = [pytest.mark.hub, pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])]

ENGLISH = ["The house is wonderful.", "Two men are playing football in the park.", "I like that fruit."]
GERMAN = ["Das Haus ist wunderbar.", "Zwei Männer spielen im Park Fußball.", "Äpfel mag ich."]


def test_it_translates_by_its_own_prefix_as_transformers_and_ctranslate2_do(name, cli, tmp_path, monkeypatch):
    written = cli("generate", name, "--from", "en", "--to", "de", "--max-length", 30, stdin="\n".join(ENGLISH).encode())
    generate = run_readme(nmt.to_ctranslate2(name, tmp_path / "converted"), monkeypatch)["generate"]

    assert written.startswith("Das Haus ist")
    assert written.splitlines() == stock_outputs(
        *stock_pair(name), [TO_GERMAN + line for line in ENGLISH], max_length=30
    )
    assert written.splitlines() == generate(ENGLISH, TO_GERMAN)


def test_tuned_it_is_a_stock_model_that_has_learnt_new_characters(name, cli, tmp_path):
    files = own_pair(tmp_path, ENGLISH, GERMAN)
    arguments = "--source", files["source"], "--target", files["target"], "--output", tmp_path / "run"
    cli(
        "finetune", "--init", name, *arguments, "train.steps=2", "train.batch_examples=3", "train.lr=1e-4", "device=cpu"
    )

    model, (tokenizer, theirs) = nmt.load(tmp_path / "run", device="cpu"), stock_pair(tmp_path / "run/model")
    sources = [TO_GERMAN + line for line in ENGLISH]
    assert model.generate(ENGLISH) == model.generate(ENGLISH, batch_size=1) == stock_outputs(tokenizer, theirs, sources)
    labels = tokenizer(GERMAN[2], return_tensors="pt").input_ids
    assert tokenizer.decode(labels[0], skip_special_tokens=True) == GERMAN[2]
    loss = theirs(**tokenizer(sources[2], return_tensors="pt"), labels=labels).loss.item()
    [score] = model.score([(ENGLISH[2], GERMAN[2])])
    assert -score.log_probability / score.tokens == pytest.approx(loss, abs=1e-4)
