import gzip
import json
import os
import subprocess
import sys

import pytest
import sacrebleu

import nmt
from tests.helpers import DATA, TINY, lines_of, pair, run, write_lines

SMALL = [*(f"model.{name}={size}" for name, size in TINY.items()), "train.steps=2", "train.batch_tokens=128"]
SOURCE, REFERENCE = pair("test").values()


def test_the_main_job_runs_from_options_alone(cli, tmp_path):
    cli("tokenizer", DATA / "mono.en", DATA / "mono.de", "--output", tmp_path / "t", "--vocab-size", 500)
    texts = "--text", DATA / "mono.en", "--text", DATA / "mono.de", "--dev-text", DATA / "mono.dev.en"
    cli("pretrain", *texts, "--output", tmp_path / "p", f"tokenizer.path={tmp_path / 't'}", *SMALL)
    source, target = pair("dev", "summarize").values()
    files = "--source", source, "--target", target, "--dev-source", source, "--dev-target", target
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
