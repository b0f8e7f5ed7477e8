"""What `make gpu` runs: the GPU tests and the main benchmarks, the most important first, within a time limit.

Each job is a process of its own. One that fails or overruns costs only its own row, and each row is saved as it comes.
"""

import argparse
import itertools
import json
import math
import os
import re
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

DEFAULT_BATCH = 8192 // 16  # `prepare` gives a GPU 16 times a workload's batch
TRAINING = {
    "small": replace(WORKLOADS["vocabulary"], model="small", vocab_size=32_000, batch_tokens=DEFAULT_BATCH),
    "tiny": replace(WORKLOADS["translation"], batch_tokens=DEFAULT_BATCH),
    "base": replace(WORKLOADS["denoising"], batch_tokens=2 * DEFAULT_BATCH),
    "vocabulary": replace(WORKLOADS["vocabulary"], batch_tokens=DEFAULT_BATCH),
}
JOBS = {  # with the most seconds that each may take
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
    line = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "--tb=short"]
    result = subprocess.run(line, capture_output=True, encoding="utf-8")
    if result.returncode:
        sys.exit(result.stdout + result.stderr)
    return {"note": result.stdout.splitlines()[-1]}


def training(arguments, workload, contestant):
    folder = arguments.scratch / workload
    if not (folder / "job.json").exists():
        folder.mkdir(exist_ok=True)
        prepare(TRAINING[workload], arguments.corpora.resolve(), arguments.device, folder)
    job = json.loads((folder / "job.json").read_text())
    tuned = sys.executable, "-m", "benchmarks.training.stock", folder, "sdpa"
    finished, result = ours(folder) if contestant == "nmt" else theirs(*tuned)
    row, kernels = figures(finished, result), re.search(r"^Kernels +(.*)", finished.output, re.MULTILINE)
    size = 8192 if arguments.device == "cuda" else 1024
    limit = matmul_flops(torch.device(arguments.device), DTYPES[job["precision"]], size) / job["flop_per_token"]
    return row | {"of limit": f"{row['tokens/s'] / limit:.0%}", "note": kernels[1] if kernels else ""}


def fp16(arguments):
    """A default run, but for its precision. The decoding jobs use its model."""
    pairs = {side: str(arguments.corpora / file) for side, file in PAIRS.items()}
    settings = {"output": str(arguments.scratch / "fp16"), "device": arguments.device, "data": {"train": [pairs]}}
    overrides = "model.preset=tiny", "train.precision=fp16", f"train.steps={arguments.updates}", "train.r_drop=0"
    result = nmt.finetune(settings, [*overrides, f"train.validate_every={arguments.updates}"])
    skipped = (result.folder / "train.log").read_text().count("Skipped an update")
    assert all(map(math.isfinite, result.scores.values()))
    return {"BLEU": result.scores["dev_bleu"], "note": f"{skipped} of {result.step} updates skipped"}


def decoding(arguments, contestant):
    folder = arguments.scratch / "fp16" / "model"
    lines, references = (
        list(itertools.islice(read_lines(arguments.corpora / f"multi30k/dev.{code}.gz"), arguments.lines))
        for code in ("en", "de")
    )
    precision = choose_precision("auto", torch.device(arguments.device))
    job = {"max_length": 100, "min_length": 0, "prefix": "", "batch": 256}
    decode = decoder(contestant, precision, arguments.device, folder, job)
    decode(lines[:8])
    seconds, outputs = seconds_of(lambda: decode(lines))
    return {"lines/s": len(lines) / seconds, "BLEU": nmt.evaluate(outputs, references, metrics=["bleu"]).values["bleu"]}


def run_job(name, scratch, seconds):
    """Its row. A job that overruns is ended with the processes that it started."""
    line = [sys.executable, "-m", "benchmarks.gpu", *sys.argv[1:], "--job", name, "--scratch", scratch]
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
    parser.add_argument("--minutes", type=float, default=7.5, help="jobs for which no time is left are left out")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--updates", type=int, default=500, help="of the fp16 run")
    parser.add_argument("--lines", type=int, default=1000, help="to decode")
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
        for name in arguments.jobs:
            seconds = min(JOBS[name], deadline - time.monotonic())
            rows.append({"job": name} | (run_job(name, scratch, seconds) if seconds > 1 else {"note": "no time left"}))
            print(rows[-1], file=sys.stderr)
            arguments.json.write_text(json.dumps(facts | {"rows": rows}, indent=2) + "\n")
    report(rows, arguments)
    sys.exit(any("failure" in row for row in rows if not row["job"].endswith(("tuned", "generate"))))


if __name__ == "__main__":
    main()
