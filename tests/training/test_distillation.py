"""Token-level distillation: its loss against plain torch, and runs with a teacher."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import cross_entropy, kl_div

import nmt
from nmt.config.request import Request
from nmt.errors import ConfigError, ModelError, RunError
from nmt.interop.yanmtt.commands import translated
from nmt.models import loss
from nmt.models.config import TransformerConfig
from nmt.models.distillation import soft_targets
from nmt.models.factory import create_model
from nmt.models.transformer import DropoutConfig
from nmt.planning.memory import MemoryEstimate
from nmt.planning.plan import make_plan
from tests.family_folders import TO_GERMAN, save_stock_folder
from tests.family_models import batch_of, own_logits, random_sides
from tests.helpers import (
    assert_same_bits,
    last_checkpoint,
    lines_of,
    own_pair,
    pair,
    rows,
    sample_pair,
    settings,
    stock_pair,
    transformers_outputs,
)

SIZES = {"vocab_size": 50, "heads": 2, "ffn_dim": 24, "encoder_layers": 1, "decoder_layers": 1}


def plan_of(config):
    return make_plan(Request.load(config), "finetune", torch.device("cpu"))


@pytest.mark.parametrize(("weight", "temperature", "r_drop"), [(0.7, 1, 0), (1, 2.5, 0), (0.4, 0.5, 3)])
def test_the_loss_and_its_gradient_are_those_of_the_plain_formula(monkeypatch, weight, temperature, r_drop):
    monkeypatch.setattr(loss, "TILE_LOGITS", {"cpu": 1})  # several blocks and tiles
    monkeypatch.setattr(loss, "block_rows", lambda *sizes: 20)
    torch.manual_seed(0)
    student = create_model(TransformerConfig(**SIZES, d_model=16), DropoutConfig(0.3))
    teacher = create_model(TransformerConfig(**SIZES, d_model=24, architecture="bart")).requires_grad_(False).eval()
    teacher.final_logits_bias.normal_(std=2)
    sides, copies = random_sides([(30, 9), (7, 40), (1, 1), (3, 7)]), 2 if r_drop else 1
    batch, count = batch_of(sides, twice=bool(r_drop)), copies * sum(map(len, sides[2]))

    torch.manual_seed(1)
    logits, taught = student.logits(student.hidden_states(batch))[:count], own_logits(teacher, sides).repeat(copies, 1)
    plain = cross_entropy(logits, batch.labels[:count], reduction="sum", label_smoothing=0.1)
    softened = ((side / temperature).log_softmax(-1) for side in (logits, taught))
    total = (1 - weight) * plain + weight * temperature**2 * kl_div(*softened, reduction="sum", log_target=True)
    if r_drop:
        pair = logits.log_softmax(-1).chunk(2)
        total += r_drop / 2 * sum(kl_div(*order, reduction="sum", log_target=True) for order in (pair, pair[::-1]))

    torch.manual_seed(1)
    actual = student(batch, loss.Objective(0.1, r_drop, weight, temperature), 4.0, soft_targets(teacher, batch))
    torch.testing.assert_close(tuple(actual), (total, plain), rtol=1e-5, atol=0)
    ours, theirs = (torch.autograd.grad(value.sqrt(), [*student.parameters()]) for value in (actual.total, total))
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-4)


def test_the_teacher_reads_the_examples_as_the_student_does_after_every_transform(trained, tmp_path):
    """A student that is its own teacher, and has no other loss, has nothing to learn. Under dropout it has."""
    options = f"model.teacher={trained}", "train.distillation_weight=1", "train.steps=1", "train.r_drop=0"
    corpus = sample_pair(tmp_path, 20) | {"noise": True}
    for dropout in (0, 0.1):
        model = {"init": str(trained), "dropout": dropout}
        nmt.finetune(settings(tmp_path / str(dropout), *options, model=model, train=[corpus]))
    assert rows(tmp_path / "0")[0]["grad_norm"] < 1e-4 < 0.1 < rows(tmp_path / "0.1")[0]["grad_norm"]


def test_a_new_student_takes_the_tokenizer_and_its_records_name_no_path(trained, tmp_path, caplog):
    options = f"model.teacher={trained}", "train.r_drop=1", "train.precision=bf16", "train.distillation_weight=0.25"
    corpus = own_pair(tmp_path, ["A cook found the ball."] * 9, ["Ein Koch fand den Ball."] * 9)
    folder = nmt.finetune(settings(tmp_path / "run", *options, train=[corpus])).folder
    assert nmt.load(folder).info.tokenizer.pieces == nmt.load(trained).info.tokenizer.pieces
    assert f"Teacher  {trained}, " in caplog.text
    card, recipe = (folder / "model" / "README.md").read_text(), nmt.info(folder).recipe
    assert f"distilled, token by token, from {recipe['model.teacher']}" in card
    assert recipe["train.distillation_weight"] == 0.25
    assert trained.name not in card + (folder / "model" / "training.json").read_text()


@pytest.mark.parametrize("kind", ["nllb", "t5", "marian"])
def test_an_imported_teacher_with_spare_rows_and_unknown_characters_gives_a_stock_student(tmp_path, kind):
    teacher, lines = save_stock_folder(tmp_path / kind, kind), lines_of(pair("dev")["source"])[:4]
    corpus = own_pair(tmp_path, lines, [f"{line} ŋ" for line in lines_of(pair("dev")["target"])[:4]])
    options = f"model.teacher={teacher}", "train.steps=1", "generate.max_length=5"
    folder = nmt.finetune(settings(tmp_path / "run", *options, train=[corpus])).folder / "model"
    prefix = TO_GERMAN if kind == "t5" else ""
    assert (last_checkpoint(folder.parent).config.data.train[0].prefix or "") == prefix
    assert "ŋ" in stock_pair(folder)[0].get_vocab()
    assert transformers_outputs(folder, [prefix + lines[0]]) == nmt.load(folder).generate(lines[:1])


def test_a_teacher_that_does_not_fit_the_run_is_refused(trained, tmp_path):
    teacher, other = f"model.teacher={trained}", tmp_path / "tokenizer"
    nmt.build_tokenizer(list(pair("dev").values()), other, vocab_size=400)
    with pytest.raises(ConfigError, match=r"another tokenizer than tokenizer\.path: its id \d+ is"):
        plan_of(settings(tmp_path, teacher, f"tokenizer.path={other}"))
    with pytest.raises(ConfigError, match="not trained for de -> en"):
        plan_of(settings(tmp_path, teacher, train=[pair("train") | {"both_directions": True}]))
    with pytest.raises(ModelError, match=r"model\.teacher: The model .*missing does not exist"):
        plan_of(settings(tmp_path, f"model.teacher={tmp_path / 'missing'}"))
    with pytest.raises(ConfigError, match="a vocabulary for each side"):
        plan_of(settings(tmp_path, f"model.teacher={save_stock_folder(tmp_path / 'marian', 'marian_separate')}"))


def test_a_run_resumes_with_its_teacher_moved_but_not_with_another(trained, tmp_path):
    first, moved = shutil.copytree(trained / "model", tmp_path / "first"), tmp_path / "moved"
    straight, resumed = (
        settings(tmp_path / name, f"model.teacher={first}", "train.schedule=constant", "train.warmup_steps=0")
        for name in ("straight", "resumed")
    )
    nmt.finetune(straight, ["train.weight_decay=0.1"])
    nmt.finetune(resumed, ["train.weight_decay=0.1", "train.steps=2"])
    first.rename(moved)
    nmt.finetune(resumed, [f"model.teacher={moved}"])
    assert_same_bits(resumed.output, straight.output)

    weights = {name: 2 * tensor for name, tensor in load_file(moved / "model.safetensors").items()}
    save_file(weights, moved / "model.safetensors")
    with pytest.raises(RunError, match=r"the weights of its model\.teacher, .*moved, have changed"):
        nmt.finetune({"output": resumed.output}, ["train.steps=4"])


def test_the_memory_estimate_has_the_teachers_weights(trained, tmp_path):
    plans = (plan_of(settings(tmp_path, f"{name}={trained / 'model'}")) for name in ("tokenizer.path", "model.teacher"))
    alone, taught = (MemoryEstimate(plan, torch.device("cpu")) for plan in plans)
    assert taught.persistent - alone.persistent == 4 * nmt.info(trained).sizes["parameters"]
    assert taught.total(256) > alone.total(256) + taught.persistent - alone.persistent


def test_yanmtts_flags_ask_for_it(trained):
    source, target = pair("train").values()
    flags = ["--train_src", source, "--train_tgt", target, "--train_slang", "en", "--train_tlang", "de"]
    flags += ["--distillation", "--parent_pretrained_model", f"{trained}.pure_model", "--parent_d_model", "64"]
    [command] = translated("train", [*flags, "--distillation_temperature", "2", "--distillation_styles=cross_entropy"])
    config = Request.load(overrides=command[2:]).config
    assert config.model.teacher == str(trained)
    assert (config.train.distillation_weight, config.train.distillation_temperature) == (0.7, 2)
    with pytest.raises(ConfigError, match="only cross_entropy"):
        translated("train", [*flags, "--distillation_styles", "cross_entropy,hidden_layer_regression"])
