"""What many tests share: tiny settings, real processes, and reading what a run left."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import psutil
import torch
from safetensors.torch import load_file

import nmt
from nmt.checkpoint.checkpoints import Checkpoints
from nmt.config.loading import load_config, to_yaml
from nmt.models.generation_config import SEARCH_KEYS
from tests.warm import warm_programs

ROOT = Path(__file__).parent.parent
DATA = ROOT / "examples" / "data"
CORPORA = Path(os.getenv("NMT_CORPORA", ROOT.parent / "shared" / "data"))
TINY = {"d_model": 32, "heads": 2, "ffn_dim": 64, "encoder_layers": 1, "decoder_layers": 1}
SEARCHES = [
    {},
    {"beam": 1},
    {"beam": 1, "repetition_penalty": 1.5, "no_repeat_ngram": 2, "min_length": 18},
    {"early_stopping": True},
    {"beam": 2, "length_penalty": 2.0, "early_stopping": False},
    {"beam": 3, "length_penalty": 0.6, "early_stopping": "never"},
    {"beam": 4, "length_penalty": -0.5, "early_stopping": False, "repetition_penalty": 1.3},
    {"beam": 4, "no_repeat_ngram": 1, "no_source_ngram": 2, "min_length": 15},
    {"beam": 4, "max_length": 6, "min_length": 0},
]


def lines_of(path):
    return Path(path).read_bytes().decode().split("\n")[:-1]


def write_lines(path, lines):
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return str(path)


def pair(split, task="translate"):
    sides = ("en", "de") if task == "translate" else ("src", "tgt")
    return dict(zip(("source", "target"), (str(DATA / f"{task}.{split}.{side}") for side in sides), strict=True))


def own_pair(folder, sources, targets, name="own"):
    return {
        "source": write_lines(folder / f"{name}.en", sources),
        "target": write_lines(folder / f"{name}.de", targets),
    }


def sample_pair(folder, count, split="train"):
    return own_pair(folder, *(lines_of(path)[:count] for path in pair(split).values()), name=split)


def settings(output, *overrides, train=None, dev=(), **sections):
    """A run of three updates of a tiny model.

    One that has hardly been trained never ends an output, so where it is validated its outputs get a short limit.
    """
    base = {
        "output": str(output),
        "device": "cpu",
        "tokenizer": {"vocab_size": 600},
        "model": TINY | {"dropout": 0.1},
        "data": {"train": train or [pair("train")], "dev": list(dev), "dev_size": 0},
        "train": {"steps": 3, "batch_tokens": 256, "log_every": 1, "precision": "fp32"},
    }
    config = load_config(base | sections, overrides=overrides)
    rambles = not config.model.init and 0 < (config.train.steps or 0) <= 30
    if rambles and (config.data.dev or config.data.dev_size):
        return replace(config, generate={"max_length": 8} | config.generate)
    return config


def config_file(config):
    path = Path(f"{config.output}.yaml")
    path.write_text(to_yaml(config))
    return path


def rows(run, key="loss"):
    return [row for row in map(json.loads, lines_of(Path(run) / "metrics.jsonl")) if key in row]


def last_checkpoint(run):
    return Checkpoints(Path(run)).newest_intact()


def final_weights(run):
    return load_file(last_checkpoint(run).folder / "model.safetensors")


def assert_same_bits(run, other):
    torch.testing.assert_close(final_weights(run), final_weights(other), rtol=0, atol=0)


def python(*, warm):
    """tests/warm says when a warm one will not do."""
    return str(warm_programs() / "python") if warm else sys.executable


def command(*arguments, processes=None, script=None, warm=False):
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={processes}"] if processes else []
    return [python(warm=warm), *launcher, *([str(script)] if script else ["-m", "nmt"]), *map(str, arguments)]


def run(*arguments, processes=None, script=None, check=True, warm=True, **options):
    """In real processes. With an environment or limits of their own, they start cold."""
    line = command(*arguments, processes=processes, script=script, warm=warm and not {"env", "preexec_fn"} & {*options})
    result = subprocess.run(line, capture_output=True, encoding="utf-8", timeout=240, **options)
    assert not check or result.returncode == 0, result.stderr
    return result


@contextmanager
def running(line):
    """A process in the background, which is ended with all its children if the test leaves it running."""
    with subprocess.Popen(line, stderr=subprocess.PIPE, encoding="utf-8") as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                for member in [*psutil.Process(process.pid).children(recursive=True), process]:
                    member.kill()


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def has_reached(run, step):
    return lambda: (run / "metrics.jsonl").exists() and len(lines_of(run / "metrics.jsonl")) >= step


def stock_pair(folder, **options):
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer  # it takes seconds, and many tests need none of it

    model = AutoModelForSeq2SeqLM.from_pretrained(folder, **options)
    return AutoTokenizer.from_pretrained(folder), model.requires_grad_(False)


def stock_outputs(tokenizer, model, lines, **options):
    """`options` may have our names or those of transformers."""
    inputs = tokenizer(lines, return_tensors="pt", padding=True, truncation=True)
    named = {SEARCH_KEYS.get(name, name): value for name, value in options.items()}
    generated = model.generate(inputs.input_ids, attention_mask=inputs.attention_mask, **named)
    return [as_one_line(text) for text in tokenizer.batch_decode(generated, skip_special_tokens=True)]


def as_one_line(text):
    """Another library's output as nmt writes it: without line breaks, or the marks of broken bytes."""
    return text.replace("\n", " ").replace("\r", " ").replace("\ufffd", "")


def transformers_outputs(folder, lines, **options):
    """What a user without nmt gets."""
    return stock_outputs(*stock_pair(folder), lines, **options)


def snapshot(folder):
    """Every file's content and time of last change. The lock is opened by each command, and holds nothing."""
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


class SignalAt(nmt.Callback):
    """Sends this process a signal after update `step`, so that the run stops after the next."""

    def __init__(self, step, number=signal.SIGTERM):
        self.step, self.number = step, number

    def on_update(self, run):
        if run.step == self.step:
            os.kill(os.getpid(), self.number)
