import gzip
import json
import os
import pty
import re
import select
import subprocess
import sys

import pytest
import sacrebleu

import nmt
from nmt.data.sources.text import read_lines
from tests.helpers import DATA, TINY, command, config_file, lines_of, pair, run, settings, write_lines

SMALL = [*(f"model.{name}={size}" for name, size in TINY.items()), "train.steps=2", "train.batch_tokens=128"]
SOURCE, REFERENCE = pair("test").values()


def test_the_main_job_runs_from_options_alone(cli, tmp_path):
    cli("tokenizer", DATA / "mono.en", DATA / "mono.de", "--output", tmp_path / "t", "--vocab-size", 500)
    texts = "--text", DATA / "mono.en", "--text", DATA / "mono.de", "--dev-text", DATA / "mono.dev.en"
    cli("pretrain", *texts, "--output", tmp_path / "p", f"tokenizer.path={tmp_path / 't'}", *SMALL)
    source, target = pair("dev", "summarize").values()
    dev_source, dev_target = pair("test", "summarize").values()
    files = "--source", source, "--target", target, "--dev-source", dev_source, "--dev-target", dev_target
    task = "--from", "en", "--to", "en", "--task", "summarize"
    cli("finetune", *files, *task, "--init", tmp_path / "p", "--output", tmp_path / "f", "train.steps=1")
    assert "dev_rouge1" in (tmp_path / "f" / "metrics.jsonl").read_text()
    assert cli("generate", tmp_path / "f", stdin=b"One.\n\nTwo.\n").count("\n") == 3


def test_generate_reads_and_writes_files_and_pipes_alike(cli, trained, tmp_path):
    expected = "".join(f"{line}\n" for line in nmt.load(trained).generate(lines_of(SOURCE)))
    cli("generate", trained, "--input", SOURCE, "--output", tmp_path / "out.de.gz")
    assert gzip.decompress((tmp_path / "out.de.gz").read_bytes()).decode() == expected
    assert cli("generate", trained, stdin="\r\n".join(lines_of(SOURCE)).encode("utf-8-sig")) == expected


def test_text_is_utf8_whatever_the_locale(trained):
    lines = [*lines_of(SOURCE), "नमस्ते"]
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    output = run("generate", trained, input="\n".join(lines), env=ascii_only).stdout
    assert output.split("\n")[:-1] == nmt.load(trained).generate(lines)
    assert not output.isascii()


def test_generate_never_overwrites_its_input_nor_an_old_output_when_it_fails(cli, trained, tmp_path):
    file = write_lines(tmp_path / "a.en", ["A dog."])
    (tmp_path / "link").symlink_to(file)
    assert "would be overwritten" in cli(
        "generate", trained, "--input", file, "--output", tmp_path / "link", fails=True
    )
    assert "Line 2 of standard input" in cli("generate", trained, "--output", file, stdin=b"a\n\xe9\n", fails=True)
    assert lines_of(file) == ["A dog."]


def test_evaluate_scores_a_model_as_sacrebleu_scores_its_output(cli, trained, tmp_path):
    cli("generate", trained, "--input", SOURCE, "--output", tmp_path / "out")
    from_model = json.loads(cli("evaluate", trained, "--source", SOURCE, "--reference", REFERENCE, "--json"))
    assert from_model == json.loads(
        cli("evaluate", "--hypothesis", tmp_path / "out", "--reference", REFERENCE, "--json")
    )
    assert from_model["bleu"] == sacrebleu.corpus_bleu(lines_of(tmp_path / "out"), [lines_of(REFERENCE)]).score
    assert {"chrf", "rouge1", "rouge2", "rougeL"} < set(from_model)


@pytest.mark.parametrize(("task", "masked"), [("paraphrase", False), ("summarize", False), ("denoise", True)])
def test_inspect_shows_whether_a_same_language_pair_is_masked(cli, task, masked):
    shown = cli("inspect", f"data.train=[{json.dumps(pair('dev', 'paraphrase') | {'task': task})}]")
    assert shown.count("</s><2xx>") == 3
    assert ("<mask>" in shown) == masked


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pretrain"], "no training data"),
        (["pretrain", "missing.yaml"], "missing.yaml does not exist"),
        (["pretrain", "--text", "missing.en"], "missing.en does not exist"),
        (["pretrain", "--text", SOURCE, "train.setps=1"], "Did you mean steps?"),
        (["pretrain", "--text", SOURCE, "--init", "nowhere"], "nowhere does not exist"),
        (["finetune", "--source", SOURCE], "needs one --target"),
        (["finetune", "--source", SOURCE, "--target", pair("train")["target"]], "has 100 lines but"),
        (["finetune", "--task", "summarize"], "no option names a file"),
        (["generate", DATA], "holds no model"),
        (["evaluate", "--reference", REFERENCE], "either MODEL"),
        (["evaluate", "--hypothesis", DATA / "mono.de", "--reference", REFERENCE], "has 3,000 lines but"),
    ],
)
def test_a_mistake_gets_one_paragraph(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    error = cli(*arguments, fails=True)
    assert message in error
    assert error.startswith("Error: ") and error.count("\n") == 1


def test_users_text_cannot_drive_the_terminal(cli):
    assert r"\x1b[2J[bold].en does not exist" in cli("inspect", 'data.train=[{text: "\\e[2J[bold].en"}]', fails=True)


@pytest.mark.parametrize("arguments", [["--help"], ["finetune", "train.setps=1"]])
def test_help_and_config_errors_do_not_wait_for_torch(arguments):
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "nmt", *arguments], capture_output=True, text=True
    )
    assert "typer" in imports.stderr
    assert "torch" not in imports.stderr


def test_a_pipe_is_answered_line_by_line_without_waiting_for_its_end(trained):
    with subprocess.Popen(
        command("generate", trained, warm=True), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        for line in lines_of(SOURCE)[:2]:
            process.stdin.write(f"{line}\n".encode())
            process.stdin.flush()
            assert select.select([process.stdout], [], [], 60)[0]
            assert [process.stdout.readline().decode()[:-1]] == nmt.load(trained).generate([line])


def test_processes_share_the_decoding_and_one_writes_it_in_order(trained):
    lines = ["", *lines_of(SOURCE)]
    output = run("generate", trained, "--sample", input="\n".join(lines), processes=2).stdout
    assert output.split("\n")[:-1] == nmt.load(trained).generate(lines, sample=True)


def test_n_best_lists_come_as_counted_lines_or_as_json(cli, trained):
    [best] = nmt.load(trained).stream(["A dog."], n_best=2)
    assert cli("generate", trained, "--n-best", 2, stdin=b"\nA dog.\n").split("\n") == [
        "",
        "",
        best[0].text,
        best[1].text,
        "",
    ]
    row = json.loads(cli("generate", trained, "--n-best", 2, "--json", stdin=b"A dog."))
    assert row == {"line": 1, **vars(best[0]), "n_best": list(map(vars, best))}


def test_score_ranks_true_pairs_above_shuffled_ones(cli, trained, tmp_path):
    shuffled = write_lines(tmp_path / "a.de", lines_of(REFERENCE)[::-1])
    true, false = (
        [float(line) for line in cli("score", trained, "--source", SOURCE, "--target", target, "--per-token").split()]
        for target in (REFERENCE, shuffled)
    )
    assert sum(a > b for a, b in zip(true, false[::-1], strict=True)) > 90
    error = cli(
        "score", trained, "--source", SOURCE, "--target", DATA / "mono.de", "--output", tmp_path / "out", fails=True
    )
    assert "has 100 lines but" in error
    assert not (tmp_path / "out").exists()


def test_a_list_in_a_table_is_several_references(cli, tmp_path):
    table = write_lines(tmp_path / "a.jsonl", [json.dumps({"out": "a b c d", "refs": ["x y z", "a b c d"]})])
    scores = json.loads(
        cli("evaluate", "--hypothesis", f"{table}#out", "--reference", f"{table}#refs", "--json", "--confidence")
    )
    assert (scores["bleu"], scores["rouge2"], scores["ter"]) == pytest.approx((100, 100, 0))
    assert scores["signatures"]["bleu"].startswith("nrefs:2")
    assert scores["intervals"]["rouge1"] == [100, 100]


def test_inspect_gives_each_corpus_its_figures_and_styles_only_real_control_tokens(tmp_path):
    text = write_lines(tmp_path / "a.en", ["the <mask> dog", "", "the dog " * 20])
    shown = nmt.inspect({"data": {"train": [{"text": text, "weight": 3}, pair("dev") | {"weight": 1}]}})
    assert re.search(r"2 examples, 75\.0% of draws\n +text +3 lines, \d+ tokens; 1\.\d\d tokens a word", shown.plain)
    assert re.search(r"33-64 tokens +1 #", shown.plain)
    styled = {shown.plain[span.start : span.end] for span in shown.spans if "cyan" in span.style}
    assert styled == {"</s>", "<2en>", "<2de>"}
    literal = shown.plain.index("<mask> dog</s>\n", shown.plain.index("labels"))
    assert not any(span.start <= literal < span.end for span in shown.spans)


def test_plots_show_runs_and_attention_and_keep_text_as_text(cli, trained, tmp_path):
    cli("plot", trained, "--x", "minutes", "--output", tmp_path / "curves.svg")
    assert "dev_bleu" in (tmp_path / "curves.svg").read_text()
    cli("plot", trained, "--attention", r"The dog costs $\frac$.", "--output", tmp_path / "map.png")
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
    assert "Did you mean dev_bleu" in cli("plot", trained, "--metric", "dev_blue", fails=True)


def test_a_misspelt_command_gets_the_nearest(cli):
    assert "generate" in cli("generat", fails=True)


@pytest.mark.slow
def test_a_terminal_is_answered_as_each_line_is_typed(trained):
    ours, theirs = pty.openpty()
    with subprocess.Popen(command("generate", trained, warm=True), stdin=theirs, stdout=subprocess.PIPE) as process:
        os.write(ours, b"A dog.\n")
        answered = select.select([process.stdout], [], [], 60)[0]
        os.write(ours, b"\x04")  # Ctrl-D
        assert answered
        assert process.stdout.read().decode().splitlines() == nmt.load(trained).generate(["A dog."])


def test_decoding_says_its_device_and_precision_and_only_a_line_feed_ends_a_line(cli, trained, caplog):
    assert cli("generate", trained, "--device", "cpu", stdin="a\nb\rc\u2028d\x85e\nf\n".encode()).count("\n") == 3
    assert re.search(r"cpu.*fp32", caplog.text)


def test_bleu_is_printed_with_its_signature(cli, trained):
    assert "tok:13a" in cli("evaluate", "--hypothesis", REFERENCE, "--reference", REFERENCE, "--metrics", "bleu")
    assert "tok:13a" in (trained / "train.log").read_text("utf-8")


def test_a_vocabulary_is_written_in_utf8_whatever_the_locale(tmp_path):
    config = settings(tmp_path / "run", train=[{"text": write_lines(tmp_path / "a.hi", ["नमस्ते दुनिया"] * 5)}])
    run(
        "pretrain", config_file(config), env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    )
    assert "न" in nmt.load(config.output).info.tokenizer.pieces


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("finetune model.preset=smal", "small"),
        ("finetune exampels/data/mono.en", "examples/data/mono.en"),
        ("inspect --text exampels/dtaa/mono.en", "examples/data/mono.en"),
        ("generate ./rnus/first", "runs/first"),
        ("generate runs/first --to dw", "de"),
        ("plot runs/frist", "runs/first"),
        ("average runs/frist --output mean", "runs/first"),
        ("finetune runs/first/config.yaml --output new model.freeze=[encodr]", "encoder"),
    ],
)
def test_a_slip_gets_the_nearest_valid_word(cli, trained, tmp_path, monkeypatch, line, meant):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / "first").symlink_to(trained)
    (tmp_path / "examples").symlink_to(DATA.parent)
    assert f"Did you mean {meant}?" in cli(*line.split(), stdin=b"A dog.\n", fails=True)


def test_generate_splits_a_paragraph_unless_told_not_to_and_flags_what_it_cuts(cli, trained):
    model, sentences = nmt.load(trained), lines_of(SOURCE)[:2]
    text = f"{' '.join(sentences)}\n{'dog ' * 2000}".encode()
    whole, cut = map(json.loads, cli("generate", trained, "--json", "--max-length", 40, stdin=text).splitlines())
    assert (whole["text"], whole["truncated"], cut["truncated"]) == (" ".join(model.generate(sentences)), False, True)
    [unsplit] = cli("generate", trained, "--no-split", stdin=" ".join(sentences).encode()).splitlines()
    assert [unsplit] == model.generate([" ".join(sentences)], split=False) != [whole["text"]]


def test_generate_asks_about_a_file_that_is_named_for_another_language(cli, trained, tmp_path):
    file = write_lines(tmp_path / "test.de", ["A dog."])
    assert "is in de, but the model reads en" in cli("generate", trained, "--input", file, fails=True)
    assert cli("generate", trained, "--input", file, "--from", "en") == cli("generate", trained, stdin=b"A dog.")


@pytest.mark.parametrize("name", ["~draft.txt", "out.zip"])
def test_an_output_is_written_under_its_name_and_reads_back(cli, trained, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    cli("generate", trained, "--output", name, stdin=b"42\n7\n")
    assert list(read_lines(tmp_path / name)) == ["42", "7"]


def test_evaluate_splits_sentences_as_generate_does(cli, trained, tmp_path):
    source = write_lines(tmp_path / "a.en", [" ".join(lines_of(SOURCE)[:3])])
    for flags in ([], ["--no-split"]):
        cli(
            "evaluate",
            trained,
            "--source",
            source,
            "--reference",
            source,
            "--to",
            "de",
            "--output",
            tmp_path / "o",
            *flags,
        )
        assert (tmp_path / "o").read_text() == cli("generate", trained, "--input", source, *flags)
