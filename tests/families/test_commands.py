"""Every command on every published kind of model, with transformers as the oracle for all that is saved."""

import json
import re

import pytest
import torch
from safetensors.torch import load_file

import nmt
from nmt.editing.saved import Saved
from tests.family_folders import KINDS, MAX_LENGTH, run_readme, save_stock_folder
from tests.helpers import as_one_line, lines_of, own_pair, pair, stock_outputs, stock_pair, write_lines

SOURCES, TARGETS = (lines_of(path)[:4] for path in pair("test").values())
TAGGED = ["nllb", "nllb_legacy", "m2m_100", "marian_multi", "madlad"]
BRIEF = (
    *("device=cpu", "data.dev_size=0", "train.steps=2", "train.batch_tokens=320", "train.lr=0.01"),
    *("train.precision=fp32", f"generate.max_length={MAX_LENGTH}"),
)


def kinds(*usual, among=KINDS):
    """All of them are tested, and the `usual` ones by default."""
    return pytest.mark.parametrize(
        "kind", [k if k in usual else pytest.param(k, marks=pytest.mark.slow) for k in among]
    )


def finetune(cli, init, files, output, *more):
    cli(
        "finetune",
        "--init",
        init,
        "--source",
        files["source"],
        "--target",
        files["target"],
        "--output",
        output,
        *BRIEF,
        *more,
    )
    return output / "model"


def typed(folder):
    """What the model's card has a user of transformers type before the text."""
    card = (folder / "README.md").read_text("utf-8")
    return card.partition('tokenizer(["')[2].partition("Your text")[0]


def assert_stock(folder, lead="", sources=SOURCES, targets=TARGETS):
    """Plain transformers writes our text and gives our scores, and batches change nothing."""
    model, (tokenizer, theirs) = nmt.load(folder, device="cpu"), stock_pair(folder)
    search = {"max_length": MAX_LENGTH, "min_length": 6}
    written = model.generate(sources, **search)
    assert written == stock_outputs(tokenizer, theirs, [lead + line for line in sources], **search)
    assert written == model.generate(sources, batch_size=1, **search)

    config = theirs.generation_config
    start = [config.decoder_start_token_id, *filter(None, [config.forced_bos_token_id])]
    for source, target, score in zip(sources, targets, model.score(zip(sources, targets, strict=True)), strict=True):
        ids = torch.tensor(
            [[*start, *tokenizer(text_target=target, add_special_tokens=False).input_ids, config.eos_token_id]]
        )
        logits = theirs(**tokenizer(lead + source, return_tensors="pt"), decoder_input_ids=ids[:, :-1]).logits
        expected = logits.log_softmax(-1).gather(2, ids[:, 1:, None]).sum().item()
        assert score.log_probability == pytest.approx(expected, rel=1e-4)

    if theirs.config.model_type == "marian":
        assert config.bad_words_ids == [[config.decoder_start_token_id]]
        assert not theirs.get_decoder().embed_tokens.weight[config.decoder_start_token_id].any()
        assert theirs.config.pad_token_id == config.decoder_start_token_id
    return written


def assert_converts(folder, output, monkeypatch):
    model = nmt.load(folder, device="cpu")
    generate = run_readme(nmt.to_ctranslate2(folder, output), monkeypatch)["generate"]
    (source, target), template = model.info.first_languages, model.info.tokenizer.template
    arguments = [source] * template.tags_source + [target] * template.tags_target
    arguments += [prefixes[0] for prefixes in model.info.prefixes_in_use.values()]
    lines = [*SOURCES, "The cook </s> sees <2de> a dog."]
    expected = model.generate(lines, beam=1, max_length=MAX_LENGTH, force_eos=False)
    theirs = generate(lines, *arguments, beam_size=1, max_decoding_length=MAX_LENGTH - 1)
    assert list(map(as_one_line, theirs)) == expected


@kinds()
def test_a_published_model_writes_what_it_does_in_transformers(kind, stock_folder, cli):
    tokenizer, theirs = stock_pair(stock_folder(kind))
    lead = {"marian_multi": ">>deu<< ", "madlad": "<2de> ", "t5": "translate English to German: "}.get(kind, "")
    options = {}
    if KINDS[kind] == "nllb":
        tokenizer.src_lang, tag = ("en", "__de__") if kind == "m2m_100" else ("eng_Latn", "deu_Latn")
        options["forced_bos_token_id"] = tokenizer.convert_tokens_to_ids(tag)

    ours = cli(
        "generate", stock_folder(kind), "--from", "en", "--to", "de", "--beam", 3, stdin="\n".join(SOURCES).encode()
    )

    expected = stock_outputs(tokenizer, theirs, [lead + line for line in SOURCES], beam=3, **options)
    assert ours.split("\n")[:-1] == [re.sub(r" ?<extra_id_\d+>", "", text) for text in expected]  # it shows mT5's


@kinds("nllb", "marian_multi", "t5")
def test_a_tuned_model_runs_here_in_transformers_and_in_ctranslate2(
    kind, stock_folder, corpus, cli, tmp_path, monkeypatch
):
    dev = corpus["dev"]
    validating = "--dev-source", dev["source"], "--dev-target", dev["target"]
    folder = finetune(cli, stock_folder(kind), corpus["train"], tmp_path / "run", *validating)

    assert_stock(folder, typed(folder))
    assert_converts(folder, tmp_path / "converted", monkeypatch)

    card = run_readme(folder, monkeypatch)
    model = nmt.load(folder, device="cpu")
    [shown] = card["tokenizer"].batch_decode(card["model"].generate(**card["inputs"]), skip_special_tokens=True)
    assert [as_one_line(shown)] == model.generate(["Your text goes here."], max_length=MAX_LENGTH)
    assert card["inputs"].input_ids.shape[1] == len(model.cross_attention("Your text goes here.", "Text").source)

    scores = json.loads(cli("evaluate", folder, "--source", dev["source"], "--reference", dev["target"], "--json"))
    [recorded] = json.loads(cli("info", folder, "--json"))["scores"].values()
    assert scores["chrf"] == pytest.approx(recorded["chrf"], abs=0.01)
    rows = map(
        json.loads, cli("score", folder, "--source", dev["source"], "--target", dev["target"], "--json").splitlines()
    )
    total, tokens = map(sum, zip(*((row["log_probability"], row["tokens"]) for row in rows), strict=True))
    assert -total / tokens == pytest.approx(recorded["loss"], abs=0.01)
    shown = cli(
        "inspect", "--init", stock_folder(kind), "--source", dev["source"], "--target", dev["target"], "--examples", 3
    )
    assert all(line in shown for line in lines_of(dev["target"]))


@kinds("marian")
def test_lora_freezing_and_their_mean(kind, stock_folder, corpus, cli, tmp_path):
    start = stock_folder(kind)
    adapted = finetune(cli, start, corpus["train"], tmp_path / "lora", "model.lora_rank=2")
    frozen = finetune(cli, start, corpus["train"], tmp_path / "frozen", "model.freeze=[encoder]")
    cli("average", adapted, frozen, "--output", tmp_path / "mean")

    before = Saved.load(start).weights
    changed = [
        {name for name, tensor in Saved.load(folder).weights.items() if not tensor.equal(before[name])}
        for folder in (adapted, frozen)
    ]
    assert {"shared.weight", "encoder.layers.0.fc2.weight", "decoder.layers.0.encoder_attn.v_proj.weight"} <= changed[0]
    assert not any("norm" in name or "position" in name for name in changed[0])
    assert {"shared.weight", "decoder.layers.0.final_layer_norm.weight"} <= changed[1]
    assert not any(name.startswith("encoder.layers") for name in changed[1])
    assert ("decoder.position_bias.weight" in changed[1]) == ("decoder.position_bias.weight" in before)
    for folder in (adapted, tmp_path / "mean"):
        assert_stock(folder, typed(adapted))


@kinds("marian")
def test_characters_that_the_tokenizer_lacks_are_learnt(kind, stock_folder, cli, tmp_path, monkeypatch):
    sources, targets = [line.replace(" ", " ɛ", 1) for line in SOURCES], [f"Ŋɔ {line}" for line in TARGETS]
    folder = finetune(cli, stock_folder(kind), own_pair(tmp_path, sources, targets), tmp_path / "run")

    tokenizer = nmt.load(folder).info.tokenizer
    for side, lines in ((tokenizer, sources), (tokenizer.target_side, targets)):
        assert side.decode(side.encode(lines)) == lines
    table, side = Saved.load(folder).weights["shared.weight"], tokenizer.target_side
    if kind != "byt5":  # it starts as what the model took it for
        assert torch.cdist(table[None, side.pieces.index("Ŋ")], table[: side.pieces.index("ɛ")]).argmin() == side.unk_id
    assert_stock(folder, typed(folder), sources, targets)
    assert_converts(folder, tmp_path / "converted", monkeypatch)


@kinds("m2m_100", among=TAGGED)
def test_a_new_language_starts_as_its_relative_and_can_be_trained(kind, stock_folder, corpus, cli, tmp_path):
    cli("adapt", stock_folder(kind), "--add-language", "gsw=de", "--output", tmp_path / "adapted")
    model = nmt.load(tmp_path / "adapted", device="cpu")
    as_german, as_swiss = (model.cross_attention(SOURCES[0], TARGETS[0], "en", code) for code in ("de", "gsw"))
    assert as_swiss.source + as_swiss.target != as_german.source + as_german.target
    assert (as_swiss.weights == as_german.weights).all()

    folder = finetune(cli, tmp_path / "adapted", corpus["train"], tmp_path / "run", "--to", "gsw")

    assert nmt.info(folder).sizes["vocab_size"] == model.info.config.vocab_size
    assert nmt.load(folder).direction().target.startswith("gsw")
    assert_stock(folder, typed(folder))


@kinds("marian", among=[kind for kind in KINDS if kind not in ("byt5", "marian_separate")])
def test_subwords_are_added_and_trimmed(kind, stock_folder, corpus, cli, tmp_path, monkeypatch):
    tuned = finetune(cli, stock_folder(kind), corpus["train"], tmp_path / "run")
    texts = "--text", write_lines(tmp_path / "a.en", SOURCES * 2), "--text", write_lines(tmp_path / "a.de", TARGETS * 2)
    cli("adapt", tuned, "--add-subwords", 8, *texts, "--output", tmp_path / "grown")
    cli("adapt", tuned, "--trim", *texts, "--output", tmp_path / "trimmed")

    before, grown, trimmed = (nmt.load(tmp_path / name, device="cpu") for name in ("run", "grown", "trimmed"))
    assert trimmed.info.config.vocab_size < before.info.config.vocab_size == grown.info.config.vocab_size - 8
    old, new = (model.cross_attention(SOURCES[0], TARGETS[0]) for model in (before, trimmed))
    assert (new.source, new.target) == (old.source, old.target)
    torch.testing.assert_close(new.weights, old.weights)
    for name in ("grown", "trimmed"):
        assert_stock(tmp_path / name, typed(tuned))
    assert_converts(tmp_path / "trimmed", tmp_path / "converted", monkeypatch)


@kinds("t5")
def test_pretraining_uses_the_objective_that_the_model_knows(kind, stock_folder, corpus, cli, tmp_path):
    text = "--init", stock_folder(kind), "--text", corpus["train"]["target"]
    if kind.startswith("marian"):
        assert "cannot learn to denoise" in cli("pretrain", *text, "--output", tmp_path / "no", fails=True)
        return
    if kind == "m2m_100":  # it has no mask
        assert "noise.objective=span_corruption" in cli("pretrain", *text, "--output", tmp_path / "no", fails=True)
        text += ("noise.objective=span_corruption",)
    cli("pretrain", *text, "--output", tmp_path / "run", *BRIEF)

    by_spans = KINDS[kind] not in ("nllb", "pegasus") or kind == "m2m_100"
    assert f"objective: {'span_corruption' if by_spans else 'infilling'}" in (tmp_path / "run/config.yaml").read_text()
    assert_stock(tmp_path / "run/model", typed(tmp_path / "run/model"), TARGETS)


def test_a_t5_is_pretrained_from_scratch_and_tuned(corpus, cli, tmp_path):
    sizes = "model.architecture=t5", "model.d_model=16", "model.heads=2", "model.ffn_dim=16", "tokenizer.vocab_size=400"
    texts = [part for file in corpus["train"].values() for part in ("--text", file)]
    cli("pretrain", *texts, "--output", tmp_path / "pretrained", *sizes, "model.decoder_layers=1", *BRIEF)

    folder = finetune(cli, tmp_path / "pretrained", corpus["train"], tmp_path / "run")

    assert "decoder.block.0.layer.0.SelfAttention.q.weight" in load_file(folder / "model.safetensors")
    model, (tokenizer, theirs) = nmt.load(folder, device="cpu"), stock_pair(folder)
    assert model.generate(SOURCES, max_length=9) == stock_outputs(tokenizer, theirs, SOURCES, max_length=9)


@pytest.mark.slow
def test_marian_never_writes_its_start_token_even_if_its_files_forget_the_ban(tmp_path, monkeypatch):
    folder = save_stock_folder(tmp_path / "model", "marian")
    generation = json.loads((folder / "generation_config.json").read_text())
    [[pad]] = generation.pop("bad_words_ids")
    (folder / "generation_config.json").write_text(json.dumps(generation))
    saved = Saved.load(folder)
    saved.weights["final_logits_bias"][0, pad] = 100
    (tmp_path / "tempted").mkdir()
    saved.save(tmp_path / "tempted")

    assert all(assert_stock(tmp_path / "tempted"))
    assert_converts(tmp_path / "tempted", tmp_path / "converted", monkeypatch)
