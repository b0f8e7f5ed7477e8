import itertools

import pytest
import torch
from torch.nn.functional import cross_entropy, kl_div
from transformers import AutoConfig, AutoModelForSeq2SeqLM

from nmt.models import attention, loss
from nmt.models.config import TransformerConfig
from nmt.models.dropout import dropout, random_bits
from nmt.models.factory import create_model, load_weights
from nmt.models.families import FAMILIES
from nmt.models.stock_config import stock_config
from nmt.models.transformer import DropoutConfig
from tests.family_models import batch_of, random_sides, stock_logits

SIZES = {"vocab_size": 50, "d_model": 16, "heads": 4, "ffn_dim": 24, "encoder_layers": 2, "decoder_layers": 3}
# One example; equal lengths, so no padding; and a mix that needs several length buckets and both attention kernels.
LENGTHS = {"one": [(5, 3)], "equal": [(4, 4)] * 3, "mixed": [(150, 9), (7, 140), (1, 1), *[(3, 6), (8, 2)] * 17]}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def twins(folder, **options):
    """transformers' model with random values in every tensor, and ours, loaded from its file."""
    torch.manual_seed(0)
    config = TransformerConfig(**SIZES, **options)
    theirs = AutoModelForSeq2SeqLM.from_config(AutoConfig.for_model(**stock_config(config), dropout=0.0))
    for tensor in theirs.state_dict().values():
        tensor.add_(0.2 * torch.randn_like(tensor))
    theirs.save_pretrained(folder)
    return create_model(config, state_dict=load_weights(folder, config)), theirs


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("lengths", LENGTHS)
@pytest.mark.parametrize(
    "options", [{}, {"scale_embedding": True, "activation": "relu"}, {"architecture": "bart"}], ids=str
)
def test_logits_loss_and_gradients_equal_those_of_transformers(tmp_path, monkeypatch, options, lengths, device):
    monkeypatch.setattr(loss, "TILE_LOGITS", {device: 1})  # the mixed batch then takes several blocks and tiles
    monkeypatch.setattr(loss, "block_rows", lambda *sizes: 90)
    monkeypatch.setattr(attention, "MAX_EAGER_QUERIES", 100)
    ours, theirs = twins(tmp_path, **options)
    sides = random_sides(LENGTHS[lengths])
    logits = stock_logits(theirs, sides)
    expected = cross_entropy(logits, torch.tensor([*itertools.chain(*sides[2])]), label_smoothing=0.1)
    expected.backward()

    batch = batch_of(sides, device)
    actual = ours.to(device)(batch, loss.Objective(0.1), 1 / len(logits)).total / len(logits)
    actual.backward()

    close = {"atol": 1e-4, "rtol": 1e-4, "check_device": False}
    torch.testing.assert_close(ours.logits(ours.hidden_states(batch))[: len(logits)], logits, **close)
    torch.testing.assert_close(actual, expected, **close)
    gradients = {name: parameter.grad for name, parameter in theirs.model.named_parameters()}
    torch.testing.assert_close(
        {name: parameter.grad for name, parameter in ours.named_parameters()}, gradients, **close
    )


def test_r_drop_has_the_gradient_of_its_papers_loss(monkeypatch):
    monkeypatch.setattr(loss, "TILE_LOGITS", {"cpu": 1})
    monkeypatch.setattr(loss, "block_rows", lambda *sizes: 90)
    sides = random_sides(LENGTHS["mixed"])
    model, batch, count = (
        create_model(TransformerConfig(**SIZES), DropoutConfig(0.3)),
        batch_of(sides, twice=True),
        sum(map(len, sides[2])),
    )

    torch.manual_seed(0)
    both = model.logits(model.hidden_states(batch))[: 2 * count].log_softmax(-1)
    first, second = both.chunk(2)
    divergences = [kl_div(*order, reduction="sum", log_target=True) for order in ((first, second), (second, first))]
    plain = cross_entropy(both, batch.labels[: 2 * count], reduction="sum", label_smoothing=0.1)
    total = plain + 3 * sum(divergences) / 2
    expected = torch.autograd.grad(total / count, [*model.parameters()])

    torch.manual_seed(0)
    actual = model(batch, loss.Objective(0.1, 3), 1 / count)
    assert min(divergences) > 0.01 * count
    torch.testing.assert_close(tuple(actual), (total, plain), rtol=1e-5, atol=0)
    torch.testing.assert_close(
        torch.autograd.grad(actual.total / count, [*model.parameters()]), expected, atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("expected_grad", [1.0, 0.5, 1024.0])
def test_weighting_the_loss_or_adding_to_it_gives_the_right_gradient(expected_grad):
    model, batch = create_model(TransformerConfig(**SIZES)), batch_of(random_sides(LENGTHS["mixed"]))
    plain = cross_entropy(model.logits(model.hidden_states(batch)), batch.labels, reduction="sum", ignore_index=-1)
    ours, theirs = (
        torch.autograd.grad(0.5 * value + value.log() + model.shared.weight.square().sum(), [*model.parameters()])
        for value in (model(batch, expected_grad=expected_grad).total, plain)
    )
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-4)


def test_no_example_sees_another(tmp_path):
    ours, _ = twins(tmp_path)
    sides = random_sides(LENGTHS["mixed"])
    batch = batch_of(sides)
    alone = [ours.hidden_states(batch_of([[ids] for ids in one]))[: len(one[1])] for one in zip(*sides, strict=True)]
    assert len(batch.cross_attn.masks) > 1
    torch.testing.assert_close(
        ours.hidden_states(batch)[: sum(map(len, alone))], torch.cat(alone), atol=1e-4, rtol=1e-4
    )


def gradients_and_saved_bytes(model, batch):
    """The bytes are those that the forward pass keeps for the backward pass."""
    storages = {}

    def note(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        total = model(batch).total
    return torch.autograd.grad(total, [*model.parameters()]), sum(storages.values())


@pytest.mark.parametrize("architecture", FAMILIES)
def test_activation_checkpointing_keeps_a_fraction_of_the_memory_and_the_same_gradients_under_dropout(architecture):
    model = create_model(TransformerConfig(**SIZES, architecture=architecture), DropoutConfig(0.3, 0.2, 0.1))
    batch, results = batch_of(random_sides(LENGTHS["mixed"])), []
    for recompute in (False, True):
        torch.manual_seed(0)
        model.encoder.recompute = model.decoder.recompute = recompute
        results.append(gradients_and_saved_bytes(model, batch))
    (gradients, saved_bytes), (recomputed_gradients, checkpointed_bytes) = results
    assert checkpointed_bytes < saved_bytes / 20
    torch.testing.assert_close(recomputed_gradients, gradients)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_drops_its_share_afresh_and_keeps_the_mean(dtype):
    torch.manual_seed(0)
    ones = torch.ones(999, 101, dtype=dtype)
    dropped = dropout(ones, 0.3, random_bits(ones, 0.3))
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.005)
    assert dropped.float().mean() == pytest.approx(1, abs=0.01)
    assert not dropped.equal(dropout(ones, 0.3, random_bits(ones, 0.3)))


@pytest.mark.parametrize("kind", vars(DropoutConfig()))
def test_each_dropout_acts_in_training_alone(kind):
    model, batch = (
        create_model(TransformerConfig(**SIZES), DropoutConfig(**{kind: 0.3})),
        batch_of(random_sides(LENGTHS["one"])),
    )
    assert model(batch).total != model(batch).total
    assert model.eval()(batch) == model(batch)


def test_in_a_new_model_like_attends_to_like_and_the_source_is_passed_on():
    torch.manual_seed(0)
    block, x = (
        create_model(TransformerConfig(**SIZES | {"d_model": 128})).decoder.layers[0].encoder_attn,
        torch.randn(20, 128),
    )
    queries, keys, values = (part.view(20, 4, -1).transpose(0, 1) for part in block.project(x, "qkv").chunk(3, dim=1))
    mixed = (
        attention.attend(queries[None], keys[None], values[None], torch.zeros(()), block.scale)[0]
        .transpose(0, 1)
        .flatten(1)
    )
    assert torch.cosine_similarity(block.out_proj(mixed), x).min() > 0.7
