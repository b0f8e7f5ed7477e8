"""Real target tokens a second of `nmt finetune`, beside transformers and Eole, on the same model and data.

Contestants are processes that take turns. With several rounds, each one's best counts.
"""

import json
import re
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

import torch

from benchmarks.common import NMT, options, report, run
from benchmarks.training.workloads import FAMILY_WORKLOADS, WORKLOADS, prepare
from nmt.runtime.devices import DTYPES, matmul_flops

RIVALS = ["allocator", "compiled", "trainer", "eole"]
KERNELS = ["eager", "sdpa"]


def ours(folder):
    shutil.rmtree(folder / "run", ignore_errors=True)
    finished = run(*NMT, "finetune", folder / "config.yaml", "--output", folder / "run")
    rows = [json.loads(line) for line in (folder / "run" / "metrics.jsonl").read_text().splitlines()]
    origin = (folder / "run" / "metrics.jsonl").stat().st_mtime - rows[-1]["seconds"]
    before = [0, *(row["tokens"] for row in rows)]
    updates = [(origin + row["seconds"], row["tokens"] - tokens) for row, tokens in zip(rows, before, strict=False)]
    gpu = re.search(r"at most ([\d.]+) GB of GPU memory", finished.output)
    return finished, {"updates": updates, "gpu_bytes": float(gpu[1]) * 1e9 if gpu else 0}


def theirs(*command):
    finished = run(*command)
    return finished, json.loads(re.findall(r'^{"updates".*', finished.output, re.MULTILINE)[-1])


def figures(finished, result):
    (start, _), *timed = result["updates"][max(len(result["updates"]) // 3 - 1, 0) :]  # a third are the warm-up
    return {
        "tokens/s": sum(tokens for _, tokens in timed) / (timed[-1][0] - start),
        "peak GB": (result["gpu_bytes"] or finished.peak_bytes) / 1e9,
        "first update, s": result["updates"][0][0] - finished.started,
    }


def contest(folder, job, rivals, arguments):
    stock, results = [sys.executable, "-m", "benchmarks.training.stock", folder], {}

    def enter(name, finished, result):
        results.setdefault(name, []).append(figures(finished, result))
        print(name, results[name][-1], file=sys.stderr)

    def best(name):
        return max(results[name], key=lambda row: row["tokens/s"])

    kernels = arguments.attention
    for _ in range(arguments.rounds):
        enter("nmt", *ours(folder))
        for kernel in kernels:
            enter(f"tuned, {kernel}", *theirs(*stock, kernel))
        kernels = [max(kernels, key=lambda kernel: best(f"tuned, {kernel}")["tokens/s"])]
        if "allocator" in rivals and job["model"]["vocab_size"] <= 50_000:  # beyond that it hoards over 20 GB
            enter("with nmt's allocator setting", *theirs(*stock, f"allocator-{kernels[0]}"))
        if "compiled" in rivals:
            enter("compiled", *theirs(*stock, f"compiled-{kernels[0]}"))
        if "trainer" in rivals:
            enter("Seq2SeqTrainer", *theirs(*stock, "trainer"))
        if "eole" in rivals and arguments.eole:
            enter("Eole", *theirs(arguments.eole, "-P", Path(__file__).with_name("eole.py"), folder))
    slower = {"tuned, eager", "tuned, sdpa"} - {f"tuned, {kernels[0]}"}
    return {name: best(name) for name in results if name not in slower}


def main():
    parser = options(__doc__)
    workloads = WORKLOADS | FAMILY_WORKLOADS
    parser.add_argument("--workloads", nargs="+", choices=workloads, default=list(WORKLOADS))
    parser.add_argument("--rivals", nargs="*", choices=RIVALS, default=RIVALS, help="the tuned loop always runs")
    parser.add_argument("--eole", metavar="PYTHON", help="of an environment with Eole, which is left out otherwise")
    parser.add_argument("--attention", nargs="+", choices=KERNELS, default=KERNELS, help="the faster one counts")
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()

    rows, gains = [], []
    for name in arguments.workloads:
        with tempfile.TemporaryDirectory() as folder:
            job = prepare(workloads[name], arguments.corpora.resolve(), arguments.device, Path(folder))
            size = 8192 if arguments.device == "cuda" else 2048
            rate = matmul_flops(torch.device(arguments.device), DTYPES[job["precision"]], size)
            results = contest(Path(folder), job, arguments.rivals, arguments)
        for contestant, row in results.items():
            gain, share = results["nmt"]["tokens/s"] / row["tokens/s"], row["tokens/s"] * job["flop_per_token"] / rate
            rows.append({"workload": name, "contestant": contestant, **row, "of limit": f"{share:.0%}", "nmt is": gain})
        gains.append(
            min(row["nmt is"] for row in rows[-len(results) :] if row["contestant"].startswith(("tuned", "Eole")))
        )
    facts = {
        "precision": job["precision"],
        "GFLOP/s": rate / 1e9,
        "mean gain over tuned or Eole": geometric_mean(gains),
    }
    report(rows, arguments, **facts)


if __name__ == "__main__":
    main()
