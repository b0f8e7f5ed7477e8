"""Models that nmt did not save. Folder names say nothing of what they hold."""

import json

import pytest
import torch
from transformers import AutoTokenizer, LEDConfig

import nmt
from nmt.data.sources.text import read_lines
from nmt.errors import ConfigError, ModelError
from nmt.models.batch import Batch
from tests.foreign import FAMILIES, save_family
from tests.helpers import (
    CORPORA,
    DATA,
    SEARCHES,
    as_one_line,
    last_checkpoint,
    lines_of,
    own_pair,
    pair,
    settings,
    stock_outputs,
    stock_pair,
    transformers_outputs,
    write_lines,
)

SOURCES, TARGETS = (lines_of(path)[:6] for path in pair("test").values())


def assert_same_logits(model, stock, sources, targets):
    tokenizer, direction = model.info.tokenizer, model.direction("en", "de")
    layout = tokenizer.layout(direction.source, direction.target)
    for source, target in zip(sources, targets, strict=True):
        x, y = tokenizer.encode([source]), tokenizer.encode([target])
        sides = layout.encoder_input(x), layout.decoder_input(y), layout.labels(y)
        ours = model.transformer.logits(model.transformer.hidden_states(Batch.build(*sides, torch.device("cpu"))))
        theirs = stock(torch.tensor(list(sides[0])), decoder_input_ids=torch.tensor(list(sides[1]))).logits[0]
        torch.testing.assert_close(ours[: len(theirs)], theirs, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_ids_logits_and_outputs_are_those_of_transformers(tmp_path, family):
    stock, encoder_input, options = save_family(tmp_path, family)
    model = nmt.load(tmp_path, device="cpu")
    tokenizer, direction = model.info.tokenizer, model.direction("en", "de")
    layout = tokenizer.layout(direction.source, direction.target)
    assert list(layout.encoder_input(tokenizer.encode(SOURCES))) == list(map(encoder_input, SOURCES))
    assert_same_logits(model, stock, SOURCES, TARGETS)
    theirs = [
        stock.generate(torch.tensor([encoder_input(line)]), num_beams=3, max_length=12, **options)[0]
        for line in SOURCES
    ]
    expected = [as_one_line(text) for text in tokenizer.decode(ids.tolist() for ids in theirs)]
    assert model.generate(SOURCES, "en", "de", beam=3, max_length=12) == expected
    assert len(set(expected)) > 1


@pytest.mark.parametrize("family", ["bart", "mbart25", "mbart50"])
def test_training_uses_the_labels_and_the_shift_of_transformers(tmp_path, family):
    stock, _, _ = save_family(tmp_path, family)
    languages = {} if family == "bart" else {"src_lang": "en_XX", "tgt_lang": "de_DE"}
    inputs = AutoTokenizer.from_pretrained(tmp_path, **languages)(
        SOURCES[0], text_target=TARGETS[0], return_tensors="pt"
    )
    [score] = nmt.load(tmp_path, device="cpu").score([(SOURCES[0], TARGETS[0])], "en", "de")
    assert score.tokens == inputs["labels"].numel()
    assert -score.log_probability / score.tokens == pytest.approx(stock(**inputs).loss.item(), abs=1e-4)


@pytest.mark.parametrize("side", ["source_language", "target_language"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_fine_tuned_model_with_a_new_language_runs_in_plain_transformers(tmp_path, family, side):
    save_family(tmp_path / "a", family)
    corpus = own_pair(tmp_path, SOURCES, TARGETS) | {side: "gsw"}
    overrides = f"model.init={tmp_path / 'a'}", "train.steps=80", "train.lr=0.01", "model.dropout=0"
    result = nmt.finetune(settings(tmp_path / "run", *overrides, train=[corpus], model={}, tokenizer={}))
    assert last_checkpoint(result).config.train.optimizer == "adamw"
    ours = nmt.load(result, device="cpu").generate(SOURCES)
    assert transformers_outputs(result.folder / "model", SOURCES) == ours
    assert nmt.evaluate(ours, TARGETS, metrics=["chrf"]).values["chrf"] > 30


@pytest.mark.parametrize("family", FAMILIES)
def test_text_never_becomes_a_control_token_and_unk_is_never_hidden(tmp_path, family):
    save_family(tmp_path, family)
    tokenizer = nmt.load(tmp_path, device="cpu").info.tokenizer
    encoded = tokenizer.encode(["a </s> b <2de> de_DE <mask> [MASK] <pad>", "鹰"])
    assert {tokenizer.pieces[i] for i in encoded.ids if tokenizer.is_special[i]} <= {"<unk>"}
    assert tokenizer.decode(encoded)[1] == ("鹰" if family == "bart" else "<unk>")


def test_an_imported_tokenizer_learns_missing_characters_and_what_it_still_alters_is_reported(tmp_path):
    save_family(tmp_path, "mbart50")
    text = write_lines(tmp_path / "a.en", ["the dog", "the  dog", "the 鹰"])
    shown = nmt.inspect({"model": {"init": str(tmp_path)}, "data": {"train": [{"text": text}]}}).plain
    assert "en_XX -> en_XX (denoise)" in shown
    assert "1 line altered by the tokenizer (line 2)" in shown
    assert "en_XX the 鹰</s>" in shown
    assert "<unk>" not in shown


def test_bart_joins_the_lines_of_a_document_with_a_space(tmp_path):
    save_family(tmp_path, "bart")
    corpus = {"text": write_lines(tmp_path / "a.en", ["One.", "Two."]), "documents": True}
    assert "<s>One. Two.</s>" in nmt.inspect({"model": {"init": str(tmp_path)}, "data": {"train": [corpus]}}).plain


def test_bart_refuses_two_targets_that_it_could_not_tell_apart(tmp_path):
    save_family(tmp_path, "bart")
    train = [pair("dev"), pair("dev") | {"target_language": "fr"}]
    with pytest.raises(ConfigError, match="no language tags"):
        nmt.inspect({"model": {"init": str(tmp_path)}, "data": {"train": train}})


def test_another_architecture_or_a_missing_tokenizer_is_refused_by_name(tmp_path):
    save_family(tmp_path, "mbart25")
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"decoder_attention_heads": 2}))
    with pytest.raises(ModelError, match="decoder_attention_heads: 2"):
        nmt.load(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(config | {"vocab_size": 100}))
    with pytest.raises(ModelError, match="100 embeddings but a tokenizer of"):
        nmt.load(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(config | {"no_scale_attention_embedding": False}))
    assert nmt.load(tmp_path).info.tokenizer.template.target == "L Y </s>"  # as YANMTT, which wrote that key, tunes it
    (tmp_path / "config.json").write_text(json.dumps(config | {"no_scale_attention_embedding": True}))
    with pytest.raises(ModelError, match="no_scale_attention_embedding"):
        nmt.load(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "tokenizer.json").unlink()
    with pytest.raises(ModelError, match="tokenizer in"):
        nmt.load(tmp_path)
    LEDConfig().save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="of type led"):
        nmt.load(tmp_path)


@pytest.mark.hub
def test_bart_base_has_the_ids_logits_and_outputs_of_transformers():
    model, (tokenizer, stock) = nmt.load("facebook/bart-base", device="cpu"), stock_pair("facebook/bart-base")
    lines = [*lines_of(DATA / "summarize.test.src")[:2], " Odd  spacing, “quotes” and 鹰."]
    ours = model.info.tokenizer
    assert list(ours.layout("xx", "xx").encoder_input(ours.encode(lines))) == tokenizer(lines).input_ids
    assert_same_logits(model, stock, lines, lines)
    clean = [" ".join(line.split()) for line in lines]  # what nmt makes of odd spacing before it decodes
    for options in ({"max_length": 22} | options for options in SEARCHES):
        assert model.generate(lines, **options) == stock_outputs(tokenizer, stock, clean, **options), options
    masked = ["The capital of France is <mask>.", "<mask> went home after <mask> day"]
    assert model.generate(masked, fill_masks=True, max_length=30) == stock_outputs(
        tokenizer, stock, masked, max_length=30
    )


@pytest.mark.hub
@pytest.mark.corpora
def test_bart_large_cnn_summarizes_as_in_transformers_with_its_own_settings():
    name, abstracts = "facebook/bart-large-cnn", list(read_lines(CORPORA / "scitldr" / "dev.src.gz"))[:1]
    model, stock = nmt.load(name, device="cpu"), stock_pair(name)
    for options in ({}, {"beam": 1, "min_length": 0, "max_length": 10}):
        assert model.generate(abstracts, **options) == stock_outputs(*stock, abstracts, **options), options
    with pytest.raises(ModelError, match="no embedding for <mask>"):
        model.generate(["a <mask>"], fill_masks=True)


def test_a_model_that_states_no_length_is_not_stopped_at_20_tokens(tmp_path):
    save_family(tmp_path, "mbart25")
    info = nmt.load(tmp_path, device="cpu").info
    assert info.search.max_length == info.config.positions > 20
