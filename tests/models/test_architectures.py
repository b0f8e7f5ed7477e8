"""Every family on our one transformer, against transformers' own classes."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from nmt.errors import ConfigError, ModelError
from nmt.generation.kv_cache import KVCache
from nmt.models import attention, loss
from nmt.models.factory import create_model, with_vocab_size
from nmt.models.inference import optimize_for_inference
from nmt.models.stock_config import read_config, read_dropout, stock_config, stock_dropout
from nmt.models.transformer import DropoutConfig
from nmt.models.weights import BIAS, POSITION_TABLES, own_names, save_weights
from nmt.ragged import Ragged
from tests.family_models import KINDS, batch_of, load_ours, own_logits, random_sides, save_stock_model, stock_logits

# Several length buckets, both attention kernels, and distances beyond T5's last bucket.
MIXED = [(150, 9), (7, 140), (1, 1), *[(3, 6), (8, 2)] * 5]
SHORT = [(5, 3), (9, 12)]
CLOSE = {"atol": 1e-4, "rtol": 1e-4, "check_device": False, "check_dtype": False}


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    """For a kind, transformers' model and the folder that it saved."""
    made = {}

    def get(kind):
        if kind not in made:
            folder = tmp_path_factory.mktemp(kind)
            made[kind] = save_stock_model(folder, kind), folder
        return made[kind]

    return get


def assert_same_logits_loss_and_gradients(ours, theirs, sides, gradient_error=1e-4):
    logits, labels = stock_logits(theirs, sides), torch.from_numpy(Ragged.from_lists(sides[2]).ids)
    expected = cross_entropy(logits, labels, label_smoothing=0.1)
    trained = {name: parameter for name, parameter in theirs.named_parameters() if parameter.requires_grad}
    gradients = dict(zip(trained, torch.autograd.grad(expected, [*trained.values()]), strict=True))
    gradients = own_names(gradients, Path(), ours.config)
    for buffer in (BIAS, *(POSITION_TABLES if ours.config.family.sinusoids else ())):
        del gradients[buffer]
    if ours.config.family.frozen_pad_row:  # transformers trains Marian's start vector through the output layer
        gradients["shared.weight"][theirs.config.pad_token_id] = 0

    actual = ours(batch_of(sides, ours.device), loss.Objective(0.1), 1 / len(labels)).total / len(labels)
    actual.backward()

    torch.testing.assert_close(own_logits(ours, sides), logits, **CLOSE)
    torch.testing.assert_close(actual, expected, **CLOSE)
    found = {name: tensor.grad for name, tensor in ours.named_parameters()}
    torch.testing.assert_close(found, gradients, **CLOSE | {"atol": gradient_error})
    assert ours.config.parameters == sum(parameter.numel() for parameter in trained.values())
    assert all(gradient.abs().max() > 1e-3 for name, gradient in gradients.items() if "position_bias" in name)


def assert_transformers_loads_our_save(ours, folder, sides):
    ids = {"pad_token_id": 1} if ours.config.pad_id is None else {}
    (folder / "config.json").write_text(json.dumps(stock_config(ours.config) | ids))
    save_weights(ours.state_dict(), folder)
    theirs, report = AutoModelForSeq2SeqLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    assert type(theirs).__name__ == ours.config.family.stock_class
    torch.testing.assert_close(stock_logits(theirs, sides), own_logits(ours, sides), **CLOSE)
    again = load_ours(folder)
    assert again.config == ours.config
    torch.testing.assert_close(again.state_dict(), ours.state_dict(), rtol=0, atol=0)


@torch.inference_mode()
def assert_kv_cache_matches_the_full_forward_pass(model, sources, steps, beams=3):
    """Beams take random tokens and random parents, and halfway the first input leaves."""
    torch.manual_seed(0)
    cache = KVCache(optimize_for_inference(model.config, model.state_dict()), Ragged.from_lists(sources), beams)
    inputs, tokens = torch.arange(len(sources)), torch.empty(len(sources), 0, dtype=torch.int64)
    logits = torch.empty(len(sources), 0, model.config.vocab_size)
    for step in range(steps):
        tokens = torch.cat([tokens, torch.randint(3, 49, (len(inputs), 1))], dim=1)
        cache.step(tokens[:, -1].numpy())
        logits = torch.cat([logits, cache.logits()[:, None]], dim=1)
        live = [(inputs == index).nonzero()[:, 0] for index in range(step >= steps // 2, len(sources))]
        parents = torch.cat([rows[torch.randint(len(rows), (1 + (step + len(rows)) % beams,))] for rows in live])
        cache.reorder(parents.numpy())
        inputs, tokens, logits = inputs[parents], tokens[parents], logits[parents]
    targets = tokens.tolist()
    expected = own_logits(model, [[sources[index] for index in inputs], targets, targets])
    torch.testing.assert_close(logits.flatten(0, 1), expected, **CLOSE)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("kind", KINDS)
def test_logits_loss_gradients_and_parameter_count_equal_those_of_transformers(stock, monkeypatch, kind, device):
    monkeypatch.setattr(attention, "MAX_EAGER_QUERIES", 100)
    theirs, folder = stock(kind)
    sides = random_sides(MIXED, theirs.config.decoder_start_token_id)
    assert_same_logits_loss_and_gradients(load_ours(folder).to(device), theirs, sides)


@pytest.mark.parametrize("kind", KINDS)
def test_transformers_loads_what_we_save(stock, tmp_path, kind):
    assert_transformers_loads_our_save(load_ours(stock(kind)[1]), tmp_path, random_sides(SHORT))


@pytest.mark.parametrize("kind", KINDS)
def test_the_kv_cache_gives_the_logits_of_the_full_forward_pass(stock, kind):
    sources = random_sides([(4, 1), (20, 1), (9, 1)])[0]
    assert_kv_cache_matches_the_full_forward_pass(load_ours(stock(kind)[1]), sources, 140 if kind == "t5" else 24)


@pytest.mark.hub
@pytest.mark.parametrize(("name", "tied"), [("google-t5/t5-small", True), ("google/flan-t5-small", False)])
def test_real_t5_models_equal_transformers(tmp_path, name, tied):
    folder = Path(snapshot_download(name, allow_patterns=["*.json", "*.model", "model.safetensors"]))
    # In fp32, transformers' own gradients of these models are off by up to 2e-3.
    ours, theirs = load_ours(folder), AutoModelForSeq2SeqLM.from_pretrained(folder).double()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    english = ["A dog runs.", "Two young men in blue shirts are standing near many bushes outside a very old house."]
    sources = tokenizer([f"translate English to German: {line}" for line in english]).input_ids
    labels = tokenizer(["Ein Hund rennt.", "Zwei junge Männer in blauen Hemden stehen vor einem alten Haus."]).input_ids
    sides = sources, [[0, *ids[:-1]] for ids in labels], labels

    assert (ours.config.tied_output, ours.config.scale_output, ours.config.positions) == (tied, tied, 512)
    assert_same_logits_loss_and_gradients(ours, theirs, sides, gradient_error=3e-4)
    assert_kv_cache_matches_the_full_forward_pass(ours, sources, 12)
    assert_transformers_loads_our_save(ours, tmp_path, sides)


@pytest.mark.parametrize("kind", KINDS)
def test_a_fresh_model_of_the_family_learns_and_transformers_loads_it(stock, tmp_path, kind):
    torch.manual_seed(0)
    theirs, folder = stock(kind)
    model, sides = create_model(load_ours(folder).config), random_sides(SHORT, theirs.config.decoder_start_token_id)
    optimizer, batch, losses = torch.optim.AdamW(model.parameters(), 0.01), batch_of(sides), []
    for _ in range(6):
        optimizer.zero_grad()
        losses.append(model(batch, loss.Objective(0.1)).total)
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.95 * losses[0]
    if kind.startswith("marian"):
        assert not model.shared.weight[theirs.config.decoder_start_token_id].any()
    assert_transformers_loads_our_save(model, tmp_path, sides)


@pytest.mark.parametrize("kind", ["nllb", "marian-separate", "t5", "flan-t5"])
def test_the_flop_count_is_that_of_the_matmuls_with_weights(stock, kind):
    model = load_ours(stock(kind)[1])
    with FlopCounterMode(display=False) as counter:
        own_logits(model, random_sides([(16, 8)] * 2))
    counts = counter.get_flop_counts()["Global"]
    forward = sum(counts.get(operator, 0) for operator in (torch.ops.aten.mm, torch.ops.aten.addmm))
    assert model.config.training_flop(32, 16) == 3 * forward


@pytest.mark.parametrize("kind", KINDS)
def test_a_grown_vocabulary_keeps_the_old_logits(stock, kind):
    model, sides = load_ours(stock(kind)[1]), random_sides(SHORT)
    source_size = model.config.source_vocab_size and 60
    config = replace(model.config, vocab_size=52, source_vocab_size=source_size)
    grown = create_model(config, state_dict=with_vocab_size(model.state_dict(), 52, source_size))
    torch.testing.assert_close(own_logits(grown, sides)[:, :50], own_logits(model, sides))


@pytest.mark.parametrize(("kind", "tables"), [("marian", 1), ("marian-separate", 2), ("t5", 1), ("flan-t5", 2)])
def test_token_tables_and_lora_targets_are_all_the_matrices_but_those_of_positions(stock, kind, tables):
    model = load_ours(stock(kind)[1])
    named = {id(table.weight) for table in model.token_tables().values()}
    others = {name.split(".")[-2] for name, p in model.named_parameters() if p.ndim == 2 and id(p) not in named}
    assert len(named) == tables
    assert id(model.output_matrix) in named
    assert others - {"position_bias"} == set(model.lora_targets())


@pytest.mark.parametrize(("kind", "tied"), [("t5", True), ("mt5", False)])
def test_tying_is_decided_by_the_tensors_where_a_file_names_them_all(stock, tmp_path, kind, tied):
    theirs, _ = stock(kind)
    theirs.config.save_pretrained(tmp_path)
    torch.save(theirs.state_dict(), tmp_path / "pytorch_model.bin")
    ours, sides = load_ours(tmp_path), random_sides(SHORT)
    assert ours.config.tied_output == tied
    torch.testing.assert_close(own_logits(ours, sides), stock_logits(theirs, sides), **CLOSE)


def test_the_madlad_kind_has_no_shared_table(stock):
    tables = {name for name in load_file(stock("madlad")[1] / "model.safetensors") if "layer" not in name}
    assert tables == {"decoder.embed_tokens.weight", "lm_head.weight"}


def test_t5_in_bf16_has_nearly_the_gradients_of_fp32(stock):
    model, batch, gradients = load_ours(stock("flan-t5")[1]), batch_of(random_sides(MIXED)), []
    for enabled in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=enabled):
            total = model(batch).total
        gradients.append(torch.autograd.grad(total, [*model.parameters()]))
    assert min(torch.cosine_similarity(a.flatten(), b.flatten(), 0) for a, b in zip(*gradients, strict=True)) > 0.9


def test_t5_has_one_dropout_rate_for_everything(stock):
    config = load_ours(stock("t5")[1]).config
    assert read_dropout({"dropout_rate": 0.2}, config) == DropoutConfig(0.2, 0.2, 0.2)
    assert stock_dropout(DropoutConfig(0.3, 0.1), config) == {"dropout_rate": 0.3}


@pytest.mark.parametrize(
    ("kind", "entries", "message"),
    [
        ("t5", {"model_type": "umt5"}, "type umt5"),
        ("t5", {"dense_act_fn": "mish"}, "mish"),
        ("marian", {"decoder_ffn_dim": 8}, "decoder_ffn_dim: 8"),
        ("pegasus", {"tie_word_embeddings": False}, "tie_word_embeddings: False"),
        ("nllb", {"pad_token_id": 0}, "pad_token_id: 0"),
    ],
)
def test_what_we_would_compute_differently_is_refused_by_name(stock, kind, entries, message):
    folder = stock(kind)[1]
    with pytest.raises(ModelError, match=message):
        read_config(json.loads((folder / "config.json").read_text()) | entries, folder)


def test_a_part_that_a_family_could_not_save_is_refused(stock):
    with pytest.raises(ConfigError, match="T5 models have no scale_embedding"):
        replace(load_ours(stock("t5")[1]).config, scale_embedding=True)
