import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForSeq2SeqLM

from nmt.model import loss
from nmt.model.batch import Batch
from nmt.model.factory import create_model, grow_vocabulary
from nmt.model.folder import transformers_config
from nmt.model.shape import Shape
from nmt.model.transformer import Dropout
from nmt.ragged import Ragged

SIZES = {"vocab_size": 50, "d_model": 16, "heads": 4, "ffn_dim": 24, "encoder_layers": 2, "decoder_layers": 3}
# One example; equal lengths, so no padding; and a mix that needs several groups and both attention kernels.
LENGTHS = {"one": [(5, 3)], "equal": [(4, 4)] * 3, "mixed": [(150, 9), (7, 140), (1, 1), *[(3, 6), (8, 2)] * 6]}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def twins(folder, **options):
    """transformers' model with random values in every tensor, and ours, loaded from its file."""
    torch.manual_seed(0)
    shape = Shape(**SIZES, **options)
    theirs = AutoModelForSeq2SeqLM.from_config(transformers_config(shape, dropout=0.0))
    for tensor in theirs.state_dict().values():
        tensor.add_(0.2 * torch.randn_like(tensor))
    theirs.save_pretrained(folder)
    return create_model(shape, saved=folder), theirs


def random_sides(lengths):
    draw = np.random.default_rng(0).integers
    return [[draw(2, 50, pair[side]).tolist() for pair in lengths] for side in (0, 1, 1)]


def batch_of(sides, device="cpu"):
    return Batch.build(*map(Ragged.from_lists, sides), SIZES["heads"], torch.device(device))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("lengths", LENGTHS)
@pytest.mark.parametrize("options", [{}, {"scale_embedding": True}, {"architecture": "bart"}], ids=str)
def test_logits_loss_and_gradients_equal_those_of_transformers(tmp_path, monkeypatch, options, lengths, device):
    monkeypatch.setattr(loss, "CHUNK_LOGITS", {device: 1})  # the mixed batch then takes two chunks
    ours, theirs = twins(tmp_path, **options)
    sides = random_sides(LENGTHS[lengths])
    source, target, labels = (pad_sequence([torch.tensor(ids) for ids in side], True, 1) for side in sides)
    logits = theirs(input_ids=source, attention_mask=source != 1, decoder_input_ids=target).logits[labels != 1]
    expected = torch.nn.functional.cross_entropy(logits, labels[labels != 1], label_smoothing=0.1)
    expected.backward()

    batch = batch_of(sides, device)
    actual = ours.to(device)(batch, 0.1, 1 / len(logits))
    actual.backward()

    close = {"atol": 1e-4, "rtol": 1e-4, "check_device": False}
    torch.testing.assert_close(ours.logits(ours.hidden_states(batch)), logits, **close)
    torch.testing.assert_close(actual / len(logits), expected, **close)
    gradients = {name: parameter.grad for name, parameter in theirs.model.named_parameters()}
    torch.testing.assert_close(
        {name: parameter.grad for name, parameter in ours.named_parameters()}, gradients, **close
    )


def test_no_example_sees_another(tmp_path):
    ours, _ = twins(tmp_path)
    sides = random_sides(LENGTHS["mixed"])
    batch = batch_of(sides)
    alone = [ours.hidden_states(batch_of([[ids] for ids in example])) for example in zip(*sides, strict=True)]
    assert len(batch.cross.biases) > 1
    torch.testing.assert_close(ours.hidden_states(batch), torch.cat(alone), atol=1e-4, rtol=1e-4)


def test_recomputing_activations_gives_the_same_gradients_under_dropout():
    gradients = []
    for recompute in (False, True):
        torch.manual_seed(0)
        model = create_model(Shape(**SIZES), dropout=0.3)
        model.encoder.recompute = model.decoder.recompute = recompute
        model(batch_of(random_sides(LENGTHS["mixed"]))).backward()
        gradients.append([parameter.grad for parameter in model.parameters()])
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_drops_its_share_afresh_and_keeps_the_mean(dtype):
    torch.manual_seed(0)
    dropout, ones = Dropout(0.3), torch.ones(999, 101, dtype=dtype)
    dropped = dropout(ones)
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.005)
    assert dropped.float().mean() == pytest.approx(1, abs=0.01)
    assert not dropped.equal(dropout(ones))
    assert dropout.eval()(ones).equal(ones)


@pytest.mark.parametrize("architecture", ["bart", "mbart"])
def test_the_parameter_count_is_known_before_allocating(tmp_path, architecture):
    ours, theirs = twins(tmp_path, architecture=architecture)
    assert ours.shape.parameters == theirs.num_parameters()


def test_a_grown_vocabulary_keeps_the_old_logits(tmp_path):
    model, _ = twins(tmp_path)
    batch = batch_of(random_sides(LENGTHS["one"]))
    before = model.logits(model.hidden_states(batch))
    grow_vocabulary(model, 52)
    torch.testing.assert_close(model.logits(model.hidden_states(batch))[:, :-2], before)
