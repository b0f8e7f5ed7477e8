"""Whole runs in one process."""

import math
import os
import random
import string
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file
from torch.optim.optimizer import register_optimizer_step_pre_hook
from transformers import AutoModelForSeq2SeqLM

import nmt
from benchmarks.training import stock
from nmt.checkpoint.checkpoints import Checkpoints
from nmt.config.loading import load_config
from nmt.config.request import Request
from nmt.data.sampler import Sampler
from nmt.errors import ConfigError, DataError, RunError
from nmt.models.batch import Batch
from nmt.models.factory import create_model
from nmt.planning import memory
from nmt.planning.plan import make_plan
from nmt.ragged import Ragged
from nmt.tokenizer.pieces import PieceTable
from nmt.tokenizer.storage import save_tokenizer
from nmt.training.engine import Engine
from tests.helpers import (
    DATA,
    assert_same_bits,
    config_file,
    final_weights,
    last_checkpoint,
    lines_of,
    own_pair,
    pair,
    rows,
    run,
    sample_pair,
    settings,
    write_lines,
)

MONO = [{"text": str(DATA / "mono.en")}, {"text": str(DATA / "mono.de")}]
GIBBERISH = "".join(random.Random(0).choices(string.ascii_letters, k=6000))


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    dev = [{"text": str(DATA / f"mono.dev.{code}")} for code in ("en", "de")]
    return nmt.pretrain(settings(tmp_path_factory.mktemp("pre"), "train.steps=20", train=MONO, dev=dev)).folder


def test_a_run_folder_holds_its_model_settings_and_figures(trained):
    expected = {"model", "checkpoints", "config.yaml", "train.log", "tensorboard", "metrics.jsonl"}
    assert expected <= {path.name for path in trained.iterdir()}
    assert set(rows(trained)[0]) == {"step", "loss", "lr", "tokens", "grad_norm", "seconds"}
    assert [row["step"] for row in rows(trained)] == list(range(1, 151))
    assert load_config(trained / "config.yaml").train.warmup_steps == 15


def test_pretraining_validates_each_dev_set_and_learns(pretrained):
    first, *_, last = rows(pretrained, "dev_loss")
    assert last["dev_loss"] == pytest.approx((last["dev_loss/mono.dev.en"] + last["dev_loss/mono.dev.de"]) / 2)
    assert last["dev_loss"] < first["dev_loss"] - 0.2


def test_init_makes_exactly_its_own_updates_with_a_fresh_warm_up(pretrained, tmp_path):
    nmt.finetune(settings(tmp_path, f"model.init={pretrained}", "train.steps=10", "train.warmup_steps=4"))
    assert [row["step"] for row in rows(tmp_path)] == list(range(1, 11))
    assert [row["lr"] for row in rows(tmp_path)[:4]] == pytest.approx([0.0025, 0.005, 0.0075, 0.01])
    optimizer = torch.load(last_checkpoint(tmp_path).folder / "optimizer.pt")
    assert optimizer["optimizers"][0]["state"][0]["step"] == 10


def test_init_brings_its_weights_and_a_missing_tag_is_created(pretrained, tmp_path, caplog):
    overrides = f"model.init={pretrained}", "train.lr=0", "data.train.0.target_language=trg"
    nmt.finetune(settings(tmp_path, *overrides, model={}))
    assert "Adding the language tag <2trg>" in caplog.text
    before, after = load_file(pretrained / "model" / "model.safetensors"), final_weights(tmp_path)
    assert len(after["model.shared.weight"]) == len(before["model.shared.weight"]) + 1
    assert after["model.shared.weight"][:-1].equal(before["model.shared.weight"])
    assert after["model.decoder.layers.0.fc1.weight"].equal(before["model.decoder.layers.0.fc1.weight"])
    assert len(nmt.load(tmp_path).generate(["A dog."], target="trg")) == 1


def test_a_carried_optimizer_continues_as_the_earlier_run_would_have(tmp_path):
    constant = "train.schedule=constant", "train.warmup_steps=5"
    nmt.finetune(settings(tmp_path / "straight", *constant, "train.steps=8"))
    first = nmt.finetune(settings(tmp_path / "first", *constant)).folder
    nmt.finetune(settings(tmp_path / "second", f"model.init={first}", "train.reset_optimizer=false", "train.steps=8"))
    assert [row["step"] for row in rows(tmp_path / "second")] == [4, 5, 6, 7, 8]
    assert_same_bits(tmp_path / "second", tmp_path / "straight")


def test_a_carried_optimizer_allows_new_tags_but_not_a_spent_budget(pretrained, tmp_path):
    carried = f"model.init={pretrained}", "train.reset_optimizer=false", "data.train.0.target_language=trg"
    with pytest.raises(ConfigError, match="made 20 updates"):
        nmt.finetune(settings(tmp_path, *carried, "train.steps=10"))
    assert nmt.finetune(settings(tmp_path, *carried, "train.steps=22")).step == 22


def test_a_budget_in_epochs_ends_on_the_last_example(tmp_path):
    corpus = sample_pair(tmp_path, 47)
    result = nmt.finetune(settings(tmp_path / "run", "train.steps=null", "train.epochs=2", train=[corpus]))
    targets = nmt.load(result).info.tokenizer.encode(lines_of(corpus["target"]))
    assert rows(result)[-1]["tokens"] == 2 * sum(len(ids) + 1 for ids in targets)


def test_a_budget_in_minutes_warms_up_decays_and_ends(tmp_path):
    nmt.finetune(settings(tmp_path, "train.steps=null", "train.minutes=0.03"))
    *earlier, last = rows(tmp_path)
    assert earlier[-1]["seconds"] <= 1.8 <= last["seconds"]
    assert earlier[0]["lr"] < max(row["lr"] for row in earlier) == pytest.approx(0.01) != last["lr"]


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_every_optimizer_learns_in_half_precision_as_in_fp32(tmp_path, optimizer, precision):
    common = f"train.optimizer={optimizer}", "train.steps=12", "train.lr=0.01", "train.batch_tokens=128"
    exact = rows(nmt.finetune(settings(tmp_path / "fp32", *common)))
    actual = rows(nmt.finetune(settings(tmp_path / "run", *common, f"train.precision={precision}")))
    assert actual[-1]["loss"] < actual[0]["loss"] - 0.3
    assert actual[-1]["loss"] != exact[-1]["loss"]
    assert actual[0]["grad_norm"] == pytest.approx(exact[0]["grad_norm"], rel=0.15)
    assert actual[-1]["loss"] == pytest.approx(exact[-1]["loss"], abs=0.25)


def test_a_5000_character_word_cannot_overflow_the_positions(tmp_path, caplog):
    text = write_lines(tmp_path / "a.en", [*lines_of(DATA / "mono.en")[:20], GIBBERISH[:5000]])
    nmt.pretrain(
        settings(tmp_path / "run", "model.positions=64", "train.steps=null", "train.epochs=1", train=[{"text": text}])
    )
    assert "1 line split at the length limit (line 21)" in caplog.text


@pytest.mark.parametrize("side", [0, 1])
def test_a_huge_dev_line_is_cut_reported_and_scored_against_the_whole_reference(trained, tmp_path, caplog, side):
    sides = [lines_of(path)[:5] for path in pair("dev").values()]
    sides[side][2] = " ".join(GIBBERISH)
    options = f"model.init={trained}", "generate.max_length=24"
    result = nmt.finetune(settings(tmp_path / "run", *options, dev=[own_pair(tmp_path, *sides)], model={}))
    assert "1 line cut to the length limit (line 3)" in caplog.text
    assert result.scores["dev_chrf"] == nmt.evaluate(nmt.load(result).generate(sides[0]), sides[1]).values["chrf"]


@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        ("data.max_length=2000", ConfigError, "only 1,024 positions"),
        ("data.max_length=128 train.batch_tokens=64", ConfigError, "train.batch_tokens is 64"),
        ("train.micro_batch_tokens=8", ConfigError, "train.micro_batch_tokens is 8"),
        ("model.positions=12", DataError, "over a tenth"),
        ("model.heads=5", ConfigError, "multiple of model.heads"),
        ("model.d_model=1000000", RunError, r"needs [\d,.]+ GB .* has [\d,.]+ GB free.*model\.d_model"),
        ("train.keep=100000000000", RunError, "disk"),
        ("train.patience=2", ConfigError, "needs a dev set"),
        ("data.train.0.target=missing.de", DataError, "missing.de does not exist"),
    ],
)
def test_what_would_fail_later_is_refused_before_the_first_update(tmp_path, overrides, error, message):
    with pytest.raises(error, match=message):
        nmt.finetune(settings(tmp_path, *overrides.split()))
    assert not (tmp_path / "metrics.jsonl").exists()
    assert nmt.finetune(settings(tmp_path, "train.steps=1")).step == 1  # the folder is none the worse


def test_a_line_over_the_token_budget_is_refused_rather_than_stalling(tmp_path):
    corpus = own_pair(tmp_path, ["a"], [" ".join(GIBBERISH[:200])])
    with pytest.raises(ConfigError, match=r"train\.batch_tokens is 64"):
        nmt.finetune(settings(tmp_path / "run", "train.batch_tokens=64", train=[corpus]))


def test_init_refuses_another_shape_or_tokenizer(pretrained, trained, tmp_path):
    with pytest.raises(ConfigError, match=r"model\.d_model of 32, not 64"):
        nmt.finetune(settings(tmp_path, f"model.init={pretrained}", "model.d_model=64"))
    with pytest.raises(ConfigError, match="is not the tokenizer of"):
        nmt.finetune(settings(tmp_path, f"model.init={pretrained}", f"tokenizer.path={trained / 'model'}"))


def test_a_huge_vocabulary_is_refused_by_name_before_it_is_allocated(tokenizer, tmp_path, monkeypatch):
    table = PieceTable(tokenizer.backend)
    for number in range(100_000 - len(tokenizer)):
        table.add([f"word{number}"])
    save_tokenizer(replace(tokenizer, backend=table.backend()), tmp_path, "en", "de")
    monkeypatch.setattr(memory, "free_memory", lambda device: 2**31)
    with pytest.raises(RunError, match=r"vocabulary of 100,000 \(tokenizer\.vocab_size\)"):
        nmt.finetune(settings(tmp_path / "run", "model.d_model=2048", f"tokenizer.path={tmp_path}"))


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA works here")
def test_a_gpu_that_is_asked_for_is_never_replaced_by_the_cpu(tmp_path):
    with pytest.raises(ConfigError, match="cannot use CUDA"):
        nmt.finetune(settings(tmp_path, "device=cuda"))


def test_the_micro_batch_shrinks_until_the_worst_pass_fits(tmp_path, monkeypatch):
    def small_device(module, arguments):
        if len(getattr(arguments[0], "labels", [])) > 100:
            raise torch.OutOfMemoryError

    with torch.nn.modules.module.register_module_forward_pre_hook(small_device):
        nmt.finetune(settings(tmp_path / "found"))
        with pytest.raises(RunError, match="does not fit in memory"):
            nmt.finetune(settings(tmp_path / "given", "train.micro_batch_tokens=200"))
    assert 60 < load_config(tmp_path / "found" / "config.yaml").train.micro_batch_tokens <= 100


def test_the_memory_estimate_covers_what_autograd_keeps(trained):
    plan, kept = (
        make_plan(Request.load(load_config(trained / "config.yaml")), "finetune", torch.device("cpu"), None),
        {},
    )
    model, length = create_model(plan.info.config, plan.info.dropout), plan.corpora.train[0].report.longest_target

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        loss = model(Batch.build(*[Ragged.from_lists([[5] * length] * 100)] * 3, model.device))
    estimate = 100 * length * memory.MemoryEstimate(plan, model.device).per_token
    assert loss.total.requires_grad
    assert estimate / 3 < sum(kept.values()) < estimate


def test_the_best_model_is_kept_and_patience_stops_the_run(tmp_path):
    overfitting = "train.steps=400", "train.lr=0.03", "train.validate_every=10", "train.patience=3", "train.keep=2"
    overfitting += ("generate.max_length=4",)
    train, dev = sample_pair(tmp_path, 8), sample_pair(tmp_path, 8, "dev")
    result = nmt.finetune(settings(tmp_path / "run", *overfitting, "train.select_by=loss", train=[train], dev=[dev]))
    best = min(rows(result, "dev_loss"), key=lambda row: row["dev_loss"])["step"]
    checkpoints = Checkpoints(result.folder)
    assert checkpoints.steps() == [best, best + 20, best + 30]
    weights = [folder / "model.safetensors" for folder in (result.folder / "model", checkpoints.path(best))]
    assert weights[0].read_bytes() == weights[1].read_bytes()


def poison(monkeypatch, calls):
    """Makes the gradient NaN in the given updates, counted from 1."""
    update, count = Engine.update, iter(range(1, 1000))

    def poisoned(self, *arguments):
        factor = math.nan if next(count) in calls else 1
        with self.model.shared.weight.register_hook(lambda gradient: gradient * factor):
            return update(self, *arguments)

    monkeypatch.setattr(Engine, "update", poisoned)


def test_a_non_finite_update_is_skipped_and_does_not_count(tmp_path, monkeypatch):
    poison(monkeypatch, {2, 3})
    nmt.finetune(settings(tmp_path))
    assert [row["step"] for row in rows(tmp_path)] == [1, 2, 3]
    assert all(tensor.isfinite().all() for tensor in final_weights(tmp_path).values())


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_streak_of_non_finite_updates_stops_and_names_the_last_good_checkpoint(tmp_path, monkeypatch, precision):
    poison(monkeypatch, range(8, 1000))
    with pytest.raises(RunError, match=r"10 updates in a row.*last good checkpoint is .*step-0000000\d"):
        nmt.finetune(settings(tmp_path, "train.steps=50", "train.save_every=2", f"train.precision={precision}"))


def test_fp16_may_search_for_its_first_scale_for_longer_than_a_streak(tmp_path, monkeypatch):
    poison(monkeypatch, range(13))
    assert nmt.finetune(settings(tmp_path, "train.precision=fp16")).step == 3
    assert last_checkpoint(tmp_path).state.loss_scale["scale"] == 2**16 / 2**12


def test_non_finite_weights_are_never_saved(tmp_path):
    with pytest.raises(RunError, match="diverged"):
        nmt.finetune(settings(tmp_path, "train.lr=1e39", "train.optimizer=adamw", "train.steps=1"))
    assert not list(tmp_path.glob("**/*.safetensors"))


def test_denoising_and_pairs_in_both_directions_mix_in_one_run(tmp_path):
    train = [*MONO, pair("train") | {"both_directions": True}]
    result = nmt.finetune(settings(tmp_path, "generate.beam=2", train=train, dev=[pair("dev")]))
    info = nmt.load(result).info
    assert [(d.source, d.target) for d in info.directions] == [("en", "de"), ("de", "en"), ("en", "en"), ("de", "de")]
    assert all(last_checkpoint(result).state.cursor.taken)
    assert info.search.beam == 2


def test_the_fast_path_learns_what_the_plain_transformers_loop_does_on_the_same_batches(tmp_path):
    start = nmt.finetune(settings(tmp_path / "start", "train.lr=0", "train.steps=1", "model.dropout=0")).folder
    recipe = (
        "train.optimizer=adamw",
        "train.lr=0.003",
        "train.steps=30",
        "train.schedule=constant",
        "train.warmup_steps=0",
        "train.weight_decay=0.1",
    )
    config = settings(tmp_path / "run", f"model.init={start}", "model.dropout=0", *recipe)
    plan = make_plan(Request.load(config), "finetune", torch.device("cpu"), None)
    sampler, maker = (
        Sampler([plan.corpora.train[0].spans], config.seed, plan.initial_state().cursor),
        plan.example_builder(plan.corpora.train, 1),
    )
    batches = [stock.padded(stock.sequences(maker(sampler.draw(256)))) for _ in range(30)]
    job = {"device": "cpu", "precision": "fp32", "lr": 0.003, "label_smoothing": 0.1}
    theirs = [
        float(loss) for loss, _ in stock.loop(AutoModelForSeq2SeqLM.from_pretrained(start / "model"), batches, job)
    ]
    assert [row["loss"] for row in rows(nmt.finetune(config))] == pytest.approx(theirs, abs=2e-3)
    assert theirs[-1] < theirs[0] - 1


@pytest.mark.slow
def test_a_compiled_run_learns_the_same_and_compiles_only_before_its_first_update(tmp_path, monkeypatch):
    plain, update = nmt.finetune(settings(tmp_path / "plain", "train.steps=12")), Engine.update
    monkeypatch.setattr(Engine, "update", torch.compiler.set_stance("fail_on_recompile")(update))
    compiled = nmt.finetune(settings(tmp_path / "compiled", "train.steps=12", "train.compile=true"))
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] >= 3
    assert [row["loss"] for row in rows(compiled)] == pytest.approx([row["loss"] for row in rows(plain)], abs=1e-3)


@pytest.mark.slow
def test_without_a_compiler_the_run_goes_on_and_says_so(tmp_path):
    bare = os.environ | {"CXX": str(tmp_path / "none"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")}
    result = run("finetune", config_file(settings(tmp_path / "run", "train.compile=true")), env=bare)
    assert "Going on uncompiled" in result.stderr
    assert len(rows(tmp_path / "run")) == 3


def test_the_micro_batch_size_leaves_the_length_limit_alone_and_a_result_stands_for_its_folder(tmp_path):
    first = nmt.finetune(settings(tmp_path / "a"))
    second = nmt.finetune(settings(tmp_path / "b", "train.micro_batch_tokens=40", model={"init": first}))
    assert nmt.load(second).info.max_length == nmt.load(first).info.max_length > 40


def test_an_absurd_learning_rate_stops_the_run_and_names_the_step(tmp_path):
    with pytest.raises(RunError, match=r"diverged at step \d+"):
        nmt.finetune(settings(tmp_path, "train.lr=1e6", "train.steps=50", "train.save_every=1"))
    assert all(tensor.isfinite().all() for tensor in final_weights(tmp_path).values())


def test_validation_reports_outputs_that_hit_the_limit(trained, tmp_path, caplog):
    dev = [sample_pair(tmp_path, 5, "dev")]
    nmt.finetune(settings(tmp_path / "run", f"model.init={trained}", "generate.max_length=3", dev=dev, model={}))
    assert "with output stopped by the length limit" in caplog.text


def test_each_update_has_its_own_dropout(tmp_path):
    same_example = own_pair(tmp_path, ["The cook sees a dog."], ["Der Koch sieht einen Hund."])
    standing = "train.lr=0", "train.batch_tokens=null", "train.batch_examples=1"
    result = nmt.finetune(settings(tmp_path / "run", *standing, train=[same_example]))
    assert len({row["loss"] for row in rows(result)}) == 3


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_matrices_and_token_embeddings_decay_alike_and_nothing_else_does(tmp_path, optimizer):
    one_step = "train.steps=1", "train.lr=1e-6", f"train.optimizer={optimizer}"
    kept, halved = (
        final_weights(nmt.finetune(settings(tmp_path / decay, *one_step, f"train.weight_decay={decay}")))
        for decay in ("0", "500000")
    )
    for name, tensor in kept.items():
        factor = 0.5 if tensor.ndim == 2 and "embed_positions" not in name else 1
        torch.testing.assert_close(halved[name], factor * tensor, atol=1e-5, rtol=0)


@pytest.mark.parametrize("limit", [0, 0.01, 1000])
def test_the_optimizer_gets_a_gradient_no_longer_than_the_clipping_norm(tmp_path, limit):
    seen = []

    def note(optimizer, *arguments):
        seen.append(
            torch.nn.utils.get_total_norm([p.grad for group in optimizer.param_groups for p in group["params"]])
        )

    with register_optimizer_step_pre_hook(note):
        nmt.finetune(settings(tmp_path, "train.optimizer=adamw", f"train.clip_norm={limit}"))
    assert seen == pytest.approx([min(row["grad_norm"], limit or math.inf) for row in rows(tmp_path)], rel=1e-3)
