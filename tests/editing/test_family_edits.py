"""Edits and probes of the weights of each family, with transformers as the oracle. The tokenizer is one of ours."""

from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM

import nmt
from nmt.config.search import SearchConfig
from nmt.editing.saved import Saved
from nmt.generation import probes
from nmt.models.info import ModelInfo
from nmt.ragged import Ragged
from tests.family_models import load_ours, random_sides, save_stock_model, stock_logits

SIDES = random_sides([(5, 3), (9, 12)])
CLOSE = {"atol": 1e-4, "rtol": 1e-4}


@pytest.fixture(params=["nllb", "marian-separate", "pegasus", "flan-t5"])
def family_model(request, tokenizer, tmp_path):
    """transformers' model, and ours as saved in tmp_path / "model"."""
    theirs = save_stock_model(tmp_path, request.param, len(tokenizer), pad_token_id=tokenizer.special_tokens["<pad>"])
    ours = load_ours(tmp_path)
    saved = Saved(ModelInfo(ours.config, tokenizer, [], 100, SearchConfig(max_length=100)), ours.state_dict())
    (tmp_path / "model").mkdir()
    saved.save(tmp_path / "model")
    return theirs, saved


def logits_of(folder, sides=SIDES):
    return stock_logits(AutoModelForSeq2SeqLM.from_pretrained(folder), sides)


def test_dropping_the_first_layers_keeps_the_positions(family_model, tmp_path):
    theirs, _ = family_model
    edited = nmt.adapt(tmp_path / "model", tmp_path / "new", encoder_layers=[1], decoder_layers=[1, 2])
    for stack in (theirs.get_encoder(), theirs.get_decoder()):
        if hasattr(stack, "block"):
            first, second = (block.layer[0].SelfAttention for block in stack.block[:2])
            second.relative_attention_bias, second.has_relative_attention_bias = first.relative_attention_bias, True
        del (stack.block if hasattr(stack, "block") else stack.layers)[0]
    torch.testing.assert_close(logits_of(edited), stock_logits(theirs, SIDES), **CLOSE)


def test_more_positions_are_those_of_a_model_that_always_had_them(family_model, tmp_path):
    theirs, _ = family_model
    edited = nmt.adapt(tmp_path / "model", tmp_path / "new", positions=1100)
    theirs.config.max_position_embeddings = 1100
    longer = AutoModelForSeq2SeqLM.from_config(theirs.config).eval()
    longer.lm_head.weight = theirs.lm_head.weight  # which may be untied
    longer.load_state_dict({k: v for k, v in theirs.state_dict().items() if "embed_positions" not in k}, strict=False)
    sides = random_sides([(200, 170)])
    assert Saved.load(edited).info.config.positions == 1100
    torch.testing.assert_close(logits_of(edited, sides), stock_logits(longer, sides), **CLOSE)


def test_the_mean_of_a_model_and_its_triple_is_its_double(family_model, tmp_path):
    theirs, saved = family_model
    (tmp_path / "triple").mkdir()
    tripled = {name: tensor if "embed_positions" in name else 3 * tensor for name, tensor in saved.weights.items()}
    replace(saved, weights=tripled).save(tmp_path / "triple")
    mean = AutoModelForSeq2SeqLM.from_pretrained(nmt.average([tmp_path / "model", tmp_path / "triple"], tmp_path / "m"))
    expected = {name: t if "embed_positions" in name else 2 * t for name, t in theirs.state_dict().items()}
    if (source_table := "model.encoder.embed_tokens.weight") in expected:  # rows beyond the tokenizer's ids are dropped
        expected[source_table] = expected[source_table][: len(saved.info.tokenizer)]
    torch.testing.assert_close(mean.state_dict(), expected)


def test_probes_give_transformers_scores_vectors_and_cross_attention(family_model, tmp_path):
    _, saved = family_model
    ours, layout = load_ours(tmp_path / "model"), saved.info.tokenizer.layout("en", "de")
    source, target = (Ragged.from_lists(side[1:]) for side in SIDES[:2])
    inputs, decoder_inputs, labels = (
        torch.from_numpy(part.ids)[None]
        for part in (layout.encoder_input(source), layout.decoder_input(target), layout.labels(target))
    )
    theirs = AutoModelForSeq2SeqLM.from_pretrained(tmp_path, attn_implementation="eager")
    with torch.no_grad():
        output = theirs(inputs, decoder_input_ids=decoder_inputs, output_attentions=True)

    (score,) = probes.pair_scores(ours, source, target, layout)
    vectors = probes.sentence_vectors(ours, layout.encoder_input(source))
    weights = probes.cross_attention(ours, source, target, layout)

    expected = output.logits.log_softmax(-1).gather(2, labels[..., None]).sum().item()
    assert score.log_probability == pytest.approx(expected, abs=1e-3)
    torch.testing.assert_close(torch.from_numpy(vectors), output.encoder_last_hidden_state.mean(1), **CLOSE)
    torch.testing.assert_close(torch.from_numpy(weights), torch.cat(output.cross_attentions), **CLOSE)
