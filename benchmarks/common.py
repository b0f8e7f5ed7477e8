"""What the benchmarks share: options, child processes, the machine's description and the printed table."""

import argparse
import importlib.metadata
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from nmt.runtime.devices import describe

NMT = [sys.executable, "-m", "nmt"]


def options(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    corpora = os.getenv("NMT_CORPORA", "../shared/data")
    parser.add_argument("--corpora", type=Path, default=corpora, help="the folder of public corpora")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--json", type=Path, help="also save the table, with hardware and versions")
    return parser


@dataclass
class Finished:
    output: str
    started: float  # by the system's clock
    seconds: float
    peak_bytes: int


def run(*command, check=True):
    """Runs a command to its end. It starts from a small process, or its peak memory would include this one's."""
    measure = (
        "import resource, subprocess, sys; code = subprocess.call(sys.argv[1:]); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(code)"
    )
    with tempfile.TemporaryFile("w+", encoding="utf-8") as log:
        started = time.time()
        line = [sys.executable, "-S", "-c", measure, *map(str, command)]
        code = subprocess.call(line, stdout=log, stderr=log)
        seconds = time.time() - started
        log.seek(0)
        output, _, peak = log.read().rstrip().rpartition("\n")
    if code and check:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{output[-3000:]}")
    return Finished(output, started, seconds, int(peak) * (1 if sys.platform == "darwin" else 1024))


def seconds_of(function):
    started = time.perf_counter()
    result = function()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started, result


def machine(device):
    info = Path("/proc/cpuinfo").read_text().splitlines() if Path("/proc/cpuinfo").exists() else []
    processor = next((line.partition(": ")[2] for line in info if line.startswith("model name")), platform.processor())
    wanted = ("torch", "transformers", "sentencepiece", "ctranslate2")
    versions = {d.name: d.version for d in importlib.metadata.distributions() if d.name in wanted}
    return {"processor": processor, "cores": os.cpu_count(), "device": describe(torch.device(device)), **versions}


def report(rows, arguments, **facts):
    """Prints the rows as a Markdown table."""
    facts = machine(arguments.device) | facts
    columns = list(dict.fromkeys(name for row in rows for name in row))
    print(", ".join(f"{name}: {_shown(value)}" for name, value in facts.items()), end="\n\n")
    for cells in [columns, ["---"] * len(columns), *([_shown(row.get(name, "")) for name in columns] for row in rows)]:
        print(f"| {' | '.join(cells)} |")
    if arguments.json:
        arguments.json.write_text(json.dumps(facts | {"rows": rows}, indent=2) + "\n")


def _shown(value):
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if isinstance(value, int) or value >= 100 else f"{value:.{1 if value >= 10 else 2}f}"
