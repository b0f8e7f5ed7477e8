import json
import logging
import shlex
import subprocess

import pytest
import torch

import nmt
from nmt.cli.yanmtt import main
from nmt.config.loading import load_config
from nmt.errors import ConfigError, ModelError
from nmt.interop.yanmtt.commands import translated
from tests.foreign import save_family, stock_model, yanmtt_tokenizer
from tests.helpers import DATA, ROOT, last_checkpoint, lines_of, pair, rows, run, write_lines

LINES = lines_of(pair("test")["source"])[:5]
SHAPE = (
    "--encoder_layers 1 --decoder_layers 1 --encoder_attention_heads 2 --decoder_attention_heads 2 "
    "--encoder_ffn_dim 64 --decoder_ffn_dim 64 --d_model 32"
)
MONO = f"--tokenizer_name_or_path tokenizers/mbart-bpe --langs xx --mono_src data/train.xx {SHAPE} --warmup_steps 16000"
# Three command lines from reports of YANMTT's users, scaled down.
A = (
    f"-n 1 -nr 0 -g 2 --model_path models/base512 {MONO} --batch_size 64 --multistep_optimizer_steps 16 "
    "--num_batches 2 --max_length 512 --fp16"
)
B = (
    f"-n 1 -nr 0 -g 2 --model_path models/base {MONO} --batch_size 64 --multistep_optimizer_steps 4 --num_batches 6 "
    "--max_length 128 --lr 1e-4 --hard_truncate_length 1024 --shard_files"
)
C = (
    "-n 1 -nr 0 -g 1 --model_path models/base_ft --pretrained_model models/base "
    "--tokenizer_name_or_path tokenizers/mbart-bpe --train_slang src --train_tlang trg --dev_slang src --dev_tlang trg "
    "--train_src data/train.src --train_tgt data/train.trg --dev_src data/test.src --dev_tgt data/test.trg "
    "--max_src 128 --max_tgt 128 --batch_size_indicates_lines --batch_size 32 "
    f"--num_batches 4 {SHAPE} --lr 3e-5 --hard_truncate_length 1024 --shard_files"
)
PAIR = f"--train_src {DATA}/paraphrase.dev.src --train_tgt {DATA}/paraphrase.dev.tgt --train_slang en --train_tlang en"


def config_of(script, line):
    [command] = translated(script, shlex.split(line))
    return load_config(overrides=[word for word in command if "=" in word and not word.startswith("-")])


@pytest.mark.slow
def test_reported_command_lines_run_from_tokenizer_to_decoding(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    write_lines(tmp_path / "data/train.xx", lines_of(DATA / "mono.en"))
    for split, count in (("train", 200), ("test", 5)):
        for side, path in zip(("src", "trg"), pair(split).values(), strict=True):
            write_lines(tmp_path / f"data/{split}.{side}", lines_of(path)[:count])
    arguments = ["data/train.xx", "500", "tokenizers/mbart-bpe", "mbart", ".", "1000000", "1.0"]
    subprocess.run([ROOT / "scripts/create_autotokenizer.sh", *arguments], check=True)
    for line in (A, B):
        assert (
            "torchrun --standalone --nproc-per-node=2 -m nmt pretrain"
            in run(*line.split(), script=ROOT / "scripts/pretrain_nmt.py").stderr
        )
    run(*C.split(), script=ROOT / "scripts/train_nmt.py")
    assert [last_checkpoint(f"models/{name}").state.step for name in ("base512", "base", "base_ft")] == [2, 6, 4]
    assert rows("models/base_ft")[-1]["lr"] > 0

    main("average", ["--inputs", "models/base_ft.4", "models/base_ft.pure_model", "--output", "models/mean"])
    files = "--test_src data/test.src --test_tgt out --test_ref data/test.trg --max_decode_length_multiplier=-9"
    main("decode", f"--model_path models/base_ft.best_dev_bleu.global --slang src --tlang trg {files} {SHAPE}".split())
    assert lines_of("out") == nmt.load("models/mean").generate(lines_of("data/test.src"), max_length=9)
    assert "bleu" in capfd.readouterr().out


def test_a_batch_is_per_gpu_and_micro_batch_and_a_cap_in_words_becomes_subwords(caplog):
    caplog.set_level(logging.INFO)
    config = config_of(
        "pretrain", f"-g 2 -n 3 --langs en --mono_src {DATA}/mono.en --multi 4 --max_length=100 --shard_files"
    )
    assert (config.train.batch_tokens, config.data.max_length, config.train.optimizer) == (4096 * 24, 200, "adamw")
    assert (config.model.d_model, config.model.heads, config.noise.mask_ratio) == (1024, 16, 0.3)
    assert "--shard_files is not needed" in caplog.text
    assert "100 words becomes one of 200 subwords" in caplog.text


def test_a_same_language_pair_is_masked_unless_it_is_summarization():
    assert config_of("train", PAIR).data.train[0].task == "denoise"
    assert config_of("train", f"{PAIR} --is_summarization").data.train[0].task == "summarize"


def test_the_optimizer_is_carried_over_unless_declined(trained):
    assert not config_of("train", f"{PAIR} --pretrained_model {trained}").train.reset_optimizer
    assert config_of("train", f"{PAIR} --pretrained_model {trained} --no_reload").train.reset_optimizer


def test_parallel_data_gets_its_stated_share_of_pretraining():
    config = config_of(
        "pretrain", f"{PAIR} --langs en,de --mono_src {DATA}/mono.en,{DATA}/mono.de --bilingual_train_frequency 0.2"
    )
    assert [corpus.weight for corpus in config.data.train] == [0.4, 0.4, 0.2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--use_moe", "--use_moe"),
        ("--wait_k=3", "--wait_k"),
        ("--remap_encoder 1-2", "nmt adapt"),
        ("--layerdrop 0.1", "--layerdrop"),
        ("--decoder_ffn_dim 64", "--decoder_ffn_dim"),
        ("--token_masking_probs_range 0.1 0.4", "one ratio"),
        ("--lr_scheduler cosine_with_restarts", "--lr_scheduler"),
        ("--train_slang en,de", "--train_slang has 2"),
        ("--max 3", "could match"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(flags, message):
    with pytest.raises(ConfigError, match=message):
        config_of("train", f"{PAIR} {flags}")


@pytest.mark.parametrize("kind", ["albert", "mbart"])
def test_a_checkpoint_converts_with_either_tokenizer(tmp_path, kind, cli):
    encode, ids = yanmtt_tokenizer(tmp_path / "words", kind)
    stock = stock_model(max(ids.values()) + 1, eos_token_id=ids["</s>"], forced_eos_token_id=None)
    torch.save({"model": {f"module.{name}": t for name, t in stock.state_dict().items()}, "ctr": 5}, tmp_path / "M")
    cli("convert", tmp_path / "M", "--tokenizer", tmp_path / "words", "--heads", 4, "--output", tmp_path / "new")

    model = nmt.load(tmp_path / "new", device="cpu")
    tokenizer, lines = model.info.tokenizer, [*lines_of(DATA / "mono.de")[:200], " Der  ﬁne Hund "]
    assert list(tokenizer.encode(lines)) == list(map(encode, lines))
    assert tokenizer.decode(tokenizer.encode(["鹰"])) == ["<unk>"]
    assert tokenizer.decode([[ids["<formal>"]]]) == ["<formal>"]
    assert tokenizer.encode(["<formal> the"]).ids[0] == ids["<formal>"]
    inputs = (torch.tensor([[*encode(line), ids["</s>"], ids["<2en>"]]]) for line in LINES)
    theirs = [stock.generate(one, decoder_start_token_id=ids["<2de>"], max_length=10)[0].tolist() for one in inputs]
    assert model.generate(LINES, "en", "de", beam=1, max_length=10) == tokenizer.decode(theirs)

    with pytest.raises(ConfigError, match="--heads"):
        nmt.from_yanmtt(tmp_path / "M", tmp_path / "other", tokenizer=tmp_path / "words")
    yanmtt_tokenizer(tmp_path / "wrong", "mbart" if kind == "albert" else "albert")
    with pytest.raises(ModelError, match="tokenizer that it was trained with"):
        nmt.from_yanmtt(tmp_path / "M", tmp_path / "other", tokenizer=tmp_path / "wrong", heads=4)


def test_a_tuned_official_model_keeps_the_decoder_prefix_that_yanmtt_taught_it(tmp_path):
    stock, encoder_input, options = save_family(tmp_path / "official", "mbart50")
    torch.save(stock.state_dict(), tmp_path / "M.pure_model")
    model = nmt.load(nmt.from_yanmtt(tmp_path / "M.pure_model", tmp_path / "new", official=tmp_path / "official"))
    start = {"decoder_start_token_id": options["forced_bos_token_id"], "forced_eos_token_id": None}
    theirs = stock.generate(torch.tensor([encoder_input(LINES[0])]), max_length=10, **start).tolist()
    assert model.generate(LINES[:1], "en", "de", beam=1, max_length=10) == model.info.tokenizer.decode(theirs)


# As in IndicBART's instructions.
SEARCH = (
    "--max_decode_length_multiplier -60 --min_decode_length_multiplier -10 --no_repeat_ngram_size 4 "
    "--length_penalty 0.8"
)


def test_the_search_flags_of_training_and_of_decoding_mean_the_same(trained):
    wanted = {"max_length": 60, "min_length": 10, "no_repeat_ngram": 4, "length_penalty": 0.8}
    assert config_of("train", f"{PAIR} --is_summarization {SEARCH}").generate.items() >= wanted.items()
    [command] = translated("decode", f"-m {trained} --test_src a --test_tgt b {SEARCH}".split())
    assert {"--max-length=60", "--min-length=10", "--no-repeat-ngram=4", "--length-penalty=0.8"} <= set(command)


def test_extra_tokens_become_tags_and_search_flags_are_saved_with_the_model(tmp_path):
    words, output = tmp_path / "words", tmp_path / "run"
    main("tokenizer", [f"{DATA}/mono.dev.en", "400", str(words), "mbart", "<2alt>,<2wikinews>,<2en>,<formal>"])
    flags = (
        f"{PAIR} --train_tlang wikinews -m {output} --tokenizer_name_or_path {words} {SHAPE} --num_batches 1 "
        "--batch_size 128 --max_decode_length_multiplier 1.5 --encoder_no_repeat_ngram_size 3 --repetition_penalty 1.2"
    )
    main("train", flags.split())

    info = nmt.load(output).info
    assert info.tokenizer.languages == ["en", "alt", "wikinews"]
    assert {"<2alt>", "<2wikinews>", "<formal>"} <= set(info.tokenizer.pieces)
    assert (info.search.max_length_ratio, info.search.no_source_ngram, info.search.repetition_penalty) == (1.5, 3, 1.2)
    inputs = write_lines(tmp_path / "inputs", LINES[:2])
    main("decode", f"-m {output} --test_src {inputs} --test_tgt {tmp_path}/out --length_penalty 0.8".split())
    assert len(lines_of(tmp_path / "out")) == 2


# Of the entries that YANMTT adds to the config of an mBART, at their defaults.
SWITCHES = {
    "wait_k": -1,
    "softmax_temperature": 1.0,
    "no_scale_attention_embedding": False,
    "positional_encodings": False,
    "alibi_encoding": [False],
    "encoder_tying_config": None,
    "embed_low_rank_dim": 0,
    "num_experts": 8,
    "transformers_version": "4.3.2",
}


def deploy(folder, model, entries, state_dict=None):
    folder.mkdir(exist_ok=True)
    for newer in ("model.safetensors", "generation_config.json"):
        (folder / newer).unlink(missing_ok=True)
    (folder / "config.json").write_text(json.dumps(json.loads(model.config.to_json_string()) | entries))
    torch.save(state_dict or model.state_dict(), folder / "pytorch_model.bin")
    return folder


def log_probability(model, source, target, temperature=1):
    logits = model(torch.tensor([source]), decoder_input_ids=torch.tensor([target[:-1]])).logits[0] / temperature
    return -torch.nn.functional.cross_entropy(logits, torch.tensor(target[1:]), reduction="sum").item()


def scored(model, folder, cli, *options):
    source, target = (write_lines(folder / name, [line]) for name, line in zip("st", LINES, strict=False))
    return float(cli("score", model, "--source", source, "--target", target, *options))


@pytest.mark.parametrize("switch", [{}, {"softmax_temperature": 2.0}, {"positional_encodings": True}], ids=str)
def test_a_deploy_folder_gives_the_scores_of_yanmtt_as_it_is_or_once_converted(tmp_path, cli, switch):
    encode, ids = yanmtt_tokenizer(tmp_path / "M_deploy", "mbart")
    stock = stock_model(max(ids.values()) + 1, max_position_embeddings=1024, forced_eos_token_id=None)
    stock.final_logits_bias.normal_()
    stock.model.decoder.layer_norm.bias.normal_()
    state_dict = stock.state_dict()
    if "positional_encodings" in switch:  # its table has no offset
        state_dict |= {name: table[2:] for name, table in state_dict.items() if "embed_positions" in name}
    models = [deploy(tmp_path / "M_deploy", stock, SWITCHES | switch, state_dict)]
    if switch:
        with pytest.raises(ModelError, match=f"--{next(iter(switch))}.*nmt convert"):
            nmt.load(models[0])
        torch.save(state_dict, tmp_path / "M.best_dev_bleu.global.pure_model")
        models = [tmp_path / "from folder", tmp_path / "from file"]
        cli("convert", tmp_path / "M_deploy", "--output", models[0])
        cli("convert", tmp_path / "M.best_dev_bleu.global.pure_model", "--output", models[1])

    source, target = [*encode(LINES[0]), 2, ids["<2en>"]], [ids["<2de>"], *encode(LINES[1]), 2]
    expected = log_probability(stock, source, target, switch.get("softmax_temperature", 1))
    for model in models:
        assert scored(model, tmp_path, cli, "--from=en", "--to=de") == pytest.approx(expected, abs=1e-2)


@pytest.mark.parametrize("switch", [{"wait_k": 3}, {"alibi_encoding": [True]}, {"no_embed_norm": True}], ids=str)
def test_a_switch_with_no_stock_equivalent_is_refused_by_name_in_a_folder_and_beside_one(tmp_path, switch):
    stock = stock_model(50)
    folder = deploy(tmp_path / "M_deploy", stock, SWITCHES | switch)
    torch.save(stock.state_dict(), tmp_path / "M.2000")
    with pytest.raises(ModelError, match=f"--{next(iter(switch))}"):
        nmt.load(folder)
    with pytest.raises(ModelError, match=f"--{next(iter(switch))}"):
        nmt.from_yanmtt(tmp_path / "M.2000", tmp_path / "new", tokenizer=folder, heads=4)


@pytest.mark.parametrize("mark", [{"initialization_scheme": "static"}, {}], ids=["later", "earlier"])
def test_a_deploy_folder_of_bart_starts_its_decoder_as_yanmtt_taught_it(tmp_path, cli, mark):
    stock, encoder_input, _ = save_family(tmp_path / "M_deploy", "bart")
    official = {"decoder_start_token_id": 2, "forced_bos_token_id": 0, "forced_eos_token_id": 2}
    model = deploy(tmp_path / "M_deploy", stock, official | mark | {"transformers_version": "4.3.2"})
    if not mark:
        with pytest.raises(ModelError, match=r"BART tuned in YANMTT.*nmt convert"):
            nmt.load(model)
        cli("convert", model, "--output", model := tmp_path / "new")

    expected = log_probability(stock, encoder_input(LINES[0]), encoder_input(LINES[1]))  # <s> Y </s>
    assert scored(model, tmp_path, cli) == pytest.approx(expected, abs=1e-2)
    theirs = stock.generate(
        torch.tensor([encoder_input(LINES[0])]), decoder_start_token_id=0, forced_bos_token_id=None, max_length=10
    )
    loaded = nmt.load(model)
    assert loaded.generate(LINES[:1], beam=1, max_length=10, force_eos=True) == loaded.info.tokenizer.decode(
        theirs.tolist()
    )


def test_decoding_never_overwrites_the_reference():
    with pytest.raises(ConfigError, match="would overwrite"):
        translated("decode", ["-m", "M", "--test_src", "a", "--test_tgt", "b", "--test_ref", "./b"])
