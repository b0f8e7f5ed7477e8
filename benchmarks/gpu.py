"""What `make gpu` runs: the GPU tests and the main benchmarks, the most important first, within a time limit.

Each job is a process of its own. One that fails or overruns costs only its own row, and each row is saved as it comes.

To try the script itself on the emulated GPU, where its figures mean nothing:

    PYTHONPATH=tests/fakecuda/site:. FAKE_GPUS=2 python -m benchmarks.gpu --tiny --minutes 60
"""

import argparse
import gzip
import itertools
import json
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch

import nmt
from benchmarks.common import machine, options, report, seconds_of
from benchmarks.decoding.contestants import decoder
from benchmarks.training.__main__ import figures, ours, theirs
from benchmarks.training.workloads import PAIRS, WORKLOADS, prepare
from nmt.data.sources.text import read_lines
from nmt.runtime.devices import DTYPES, choose_precision, matmul_flops
from tests.fakecuda import gpu_test_command

DEFAULT_BATCH = 8192 // 16  # `prepare` gives a GPU 16 times a workload's batch
TRAINING = {
    "small": replace(WORKLOADS["vocabulary"], model="small", vocab_size=32_000, batch_tokens=DEFAULT_BATCH),
    "tiny": replace(WORKLOADS["translation"], batch_tokens=DEFAULT_BATCH),
    "base": replace(WORKLOADS["denoising"], batch_tokens=2 * DEFAULT_BATCH),
    "vocabulary": replace(WORKLOADS["vocabulary"], batch_tokens=DEFAULT_BATCH),
}
TINY = {"model": "micro", "vocab_size": 1000, "batch_tokens": 16, "gpu_updates": 2}
TINY_LINES, MINUTES = 200, 7.5
JOBS = {  # with the most seconds that each may take, if all have MINUTES
    "tests": 120,
    "training small nmt": 60,
    "training small tuned": 45,
    "fp16": 75,
    "decoding nmt": 30,
    "decoding generate": 45,
    "training base nmt": 75,
    "training base tuned": 45,
    "training tiny nmt": 45,
    "training tiny tuned": 45,
    "training vocabulary nmt": 60,
    "training vocabulary tuned": 45,
}


def tests(arguments):
    result = subprocess.run(gpu_test_command(), capture_output=True, encoding="utf-8")
    if result.returncode:
        sys.exit(result.stdout + result.stderr)
    return {"note": result.stdout.splitlines()[-1]}


def training(arguments, workload, contestant):
    folder = arguments.scratch / workload
    if not (folder / "job.json").exists():
        shutil.rmtree(folder, ignore_errors=True)  # an earlier job may have been ended half way
        folder.mkdir()
        sized = replace(TRAINING[workload], **TINY) if arguments.tiny else TRAINING[workload]
        prepare(sized, arguments.corpora.resolve(), arguments.device, folder)
    job = json.loads((folder / "job.json").read_text())
    tuned = sys.executable, "-m", "benchmarks.training.stock", folder, "sdpa"
    finished, result = ours(folder) if contestant == "nmt" else theirs(*tuned)
    row, kernels = figures(finished, result), re.search(r"^Kernels +(.*)", finished.output, re.MULTILINE)
    size = 8192 if arguments.device == "cuda" and not arguments.tiny else 1024
    limit = matmul_flops(torch.device(arguments.device), DTYPES[job["precision"]], size) / job["flop_per_token"]
    return row | {"of limit": f"{row['tokens/s'] / limit:.0%}", "note": kernels[1] if kernels else ""}


def fp16(arguments):
    """A default run, but for its precision. The decoding jobs use its model."""
    pairs = {side: str(arguments.corpora / file) for side, file in PAIRS.items()}
    settings = {"output": str(arguments.scratch / "fp16"), "device": arguments.device, "data": {"train": [pairs]}}
    updates = 2 if arguments.tiny else arguments.updates
    overrides = ["model.preset=tiny", "train.precision=fp16", "train.r_drop=0"]
    overrides += [f"train.steps={updates}", f"train.validate_every={updates}"]
    if arguments.tiny:
        overrides += ["model.preset=micro", "train.batch_tokens=128", "data.dev_size=4", "generate.max_length=4"]
    result = nmt.finetune(settings, overrides)
    skipped = (result.folder / "train.log").read_text().count("Skipped an update")
    assert all(map(math.isfinite, result.scores.values()))
    return {"BLEU": result.scores["dev_bleu"], "note": f"{skipped} of {result.step} updates skipped"}


def decoding(arguments, contestant):
    folder = arguments.scratch / "fp16" / "model"
    count, max_length = (8, 4) if arguments.tiny else (arguments.lines, 100)
    lines, references = (first_lines(arguments.corpora / f"multi30k/dev.{code}.gz", count) for code in ("en", "de"))
    precision = choose_precision("auto", torch.device(arguments.device))
    job = {"max_length": max_length, "min_length": 0, "prefix": "", "batch": 256}
    decode = decoder(contestant, precision, arguments.device, folder, job)
    decode(lines[:8])
    seconds, outputs = seconds_of(lambda: decode(lines))
    return {"lines/s": len(lines) / seconds, "BLEU": nmt.evaluate(outputs, references, metrics=["bleu"]).values["bleu"]}


def first_lines(file, count):
    return list(itertools.islice(read_lines(file), count))


def shortened_corpora(corpora, folder):
    """A folder like that of the corpora, with the beginning of each file that a job reads."""
    files = {name for each in TRAINING.values() for name in each.corpus.values() if isinstance(name, str)}
    for name in [*files, "multi30k/dev.en.gz", "multi30k/dev.de.gz"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = "".join(f"{line}\n" for line in first_lines(corpora / name, TINY_LINES))
        (folder / name).write_bytes(gzip.compress(text.encode()))
    return folder


def run_job(name, corpora, scratch, seconds):
    """Its row. A job that overruns is ended with the processes that it started."""
    line = [sys.executable, "-m", "benchmarks.gpu", *sys.argv[1:]]
    line += ["--job", name, "--corpora", corpora, "--scratch", scratch]
    with tempfile.TemporaryFile("w+", encoding="utf-8") as log:
        with subprocess.Popen(line, stdout=log, stderr=log, start_new_session=True) as process:
            try:
                process.wait(seconds)
            except subprocess.TimeoutExpired:
                return {"failure": f"not done in {seconds:.0f} s"}
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
        log.seek(0)
        output = log.read().strip()
    if process.returncode:
        print(output[-3000:], file=sys.stderr)
        return {"failure": output.rpartition("\n")[2][:200] or f"exit status {process.returncode}"}
    return json.loads(re.findall(r"^ROW (.*)", output, re.MULTILINE)[-1])


def main():
    parser = options(__doc__)
    parser.set_defaults(device="cuda", json=Path("gpu.json"))
    parser.add_argument("--minutes", type=float, default=MINUTES, help="jobs for which no time is left are left out")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--updates", type=int, default=500, help="of the fp16 run")
    parser.add_argument("--lines", type=int, default=1000, help="to decode")
    parser.add_argument("--tiny", action="store_true", help="a few updates of small models on a few lines")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        kind, *details = arguments.job.split()
        function = {"tests": tests, "training": training, "fp16": fp16, "decoding": decoding}[kind]
        print("ROW", json.dumps(function(arguments, *details)))
        return
    if arguments.device == "cuda" and not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no GPU. `make test-more` runs the GPU tests on an emulated one.")

    deadline, rows, facts = time.monotonic() + 60 * arguments.minutes, [], machine(arguments.device)
    with tempfile.TemporaryDirectory() as scratch:
        corpora = shortened_corpora(arguments.corpora, Path(scratch, "data")) if arguments.tiny else arguments.corpora
        for name in arguments.jobs:
            seconds = min(JOBS[name] * max(arguments.minutes / MINUTES, 1), deadline - time.monotonic())
            row = run_job(name, corpora, scratch, seconds) if seconds > 1 else {"note": "no time left"}
            rows.append({"job": name} | row)
            print(rows[-1], file=sys.stderr)
            arguments.json.write_text(json.dumps(facts | {"rows": rows}, indent=2) + "\n")
    report(rows, arguments)
    sys.exit(any("failure" in row for row in rows if not row["job"].endswith(("tuned", "generate"))))


if __name__ == "__main__":
    main()
