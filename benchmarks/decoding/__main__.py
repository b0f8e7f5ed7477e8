"""Beam search of width 4 beside CTranslate2 and transformers' `generate`, with each model loaded and warm.

All stop at four finished outputs, as CTranslate2 does. nmt runs with its own choice of batches and threads.
CTranslate2 gets its best time over batch sizes and ways to divide the threads, on the very text that is timed.
That grid is run in int8, whose best setting float32 then takes, unless --whole-grid is given.
"""

import itertools
import os
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import torch

import nmt
from benchmarks.common import options, report, run, seconds_of
from benchmarks.decoding.cases import CASES, SHAPE_CASES
from benchmarks.decoding.contestants import command, decoder
from benchmarks.decoding.rivals import RIVALS
from benchmarks.shapes import model_folder
from nmt.data.sources.text import read_lines
from nmt.interop.ctranslate2.readme import decoder_start
from nmt.models.folder import read_info
from nmt.models.hub import find_model
from nmt.models.inference import FrozenLinear
from nmt.runtime.devices import choose_precision

MODES = {"nmt": ["fp32", "bf16", "int8", "fast"], "CTranslate2": ["int8", "fp32"], "generate": ["fp32", "bf16"]}
# Each library then keeps to the instructions of a CPU that has only AVX2.
AVX2 = dict.fromkeys(["ONEDNN_MAX_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS", "CT2_FORCE_CPU_ISA"], "AVX2")
AVX2 |= {"ATEN_CPU_CAPABILITY": "avx2", "NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
REPEAT_WITHIN = 1.5  # seconds. A shorter job is run again, up to three times in all, and its best time counts


@dataclass
class Timing:
    seconds: float
    outputs: list[str]
    setting: dict


class Contest:
    """One case."""

    def __init__(self, case, folders, arguments):
        self.case, self.folders, self.arguments = case, folders, arguments
        count = max(round(case.lines * arguments.scale), 1)
        files = (arguments.corpora / name.format(arguments.split) for name in (case.source, case.reference))
        self.lines, self.references = (list(itertools.islice(read_lines(file), count)) for file in files)
        self.info = read_info(folders["nmt"])
        tag = self.info.tokenizer.template.tag.format(self.info.first_languages[1])
        self.job = {
            "max_length": case.max_length,
            "min_length": case.max_length if case.untrained else 0,
            "prefix": case.prefix,
            "target_prefix": [tag if token == "L" else token for token in decoder_start(self.info)[1]],
        }
        self.timings = {}

    def settings(self, name, mode):
        threads, batches = torch.get_num_threads(), self.case.batches
        if name != "CTranslate2":
            return [{"batch": max(batches, default=1)} if name == "generate" else {}]
        if not batches:
            return [{"workers": 1, "threads": count, "batch": 1} for count in {1, threads}]
        if (tuned := self.timings.get((name, "int8"))) and not self.arguments.whole_grid:
            return [tuned.setting]
        return [
            {"workers": workers, "threads": threads // workers, "batch": batch}
            for workers in {1, threads}
            for batch in batches
            if batch * (workers - 1) < len(self.lines)  # or a worker would be idle
        ]

    def enter(self, name, mode):
        timings = (self.timed(name, mode, setting) for setting in self.settings(name, mode))
        self.timings[name, mode] = min(timings, key=lambda timing: timing.seconds)

    def timed(self, name, mode, setting):
        threads = torch.get_num_threads()
        decode = decoder(name, mode, self.arguments.device, self.folders[name], self.job | setting)
        decode([self.lines[0][:40]])
        calls = [self.lines] if self.case.batches else [[line] for line in self.lines]
        clock, times = time.process_time if self.arguments.cpu_time else time.perf_counter, []
        while len(times) < 3 and sum(times) < REPEAT_WITHIN * min(self.arguments.scale, 1):
            started = clock()
            outputs = [output for lines in calls for output in decode(lines)]
            times.append(clock() - started)
        torch.set_num_threads(threads)  # CTranslate2 sets OpenMP's number, which is torch's too
        print(f"{name} {mode} {setting or ''}: {min(times):.2f} s", file=sys.stderr)
        return Timing(min(times), outputs, setting)

    def rows(self, scratch):
        rivals = {key: timing.seconds for key, timing in self.timings.items() if key[0] != "nmt"}
        exact = self.timings.get(("nmt", "fp32"))
        for (name, mode), timing in self.timings.items():
            row = {"contestant": f"{name} {mode}", "ms a line": 1000 * timing.seconds / len(self.lines)}
            if name == "nmt" and rivals:
                row["x fastest rival"] = min(rivals.values()) / timing.seconds
                if alike := [seconds for (_, precision), seconds in rivals.items() if precision == mode]:
                    row["x rival, same precision"] = min(alike) / timing.seconds
            if not self.case.untrained:
                bleu = nmt.evaluate(timing.outputs, self.references, metrics=["bleu"]).values["bleu"]
                row["BLEU"] = f"{bleu:.2f}"
            if exact:
                same = sum(
                    one.replace(" ", "") == other.replace(" ", "")
                    for one, other in zip(timing.outputs, exact.outputs, strict=True)
                )
                row["as in fp32, %"] = round(100 * same / len(self.lines))
            row["setting"] = ", ".join(f"{key} {value}" for key, value in timing.setting.items())
            if self.arguments.commands:
                lines = self.lines if self.case.batches else self.lines[:1]
                (scratch / "input.txt").write_text("".join(f"{line}\n" for line in lines), "utf-8")
                job, files = self.job | timing.setting, (scratch / "input.txt", scratch / "output.txt")
                row["command, s"] = run(
                    *command(name, mode, self.arguments.device, self.folders[name], job, *files)
                ).seconds
            yield row


def small_model(arguments, scratch):
    if arguments.small:
        return find_model(arguments.small)
    files = (str(arguments.corpora / f"multi30k/train.{code}.gz") for code in ("en", "de"))
    config = {"output": str(scratch / "run"), "data": {"train": [dict(zip(("source", "target"), files, strict=True))]}}
    return find_model(nmt.finetune(config, ["train.minutes=3"]).folder)


def contestants(arguments):
    has_bf16 = choose_precision("auto", torch.device(arguments.device)) == "bf16" and not arguments.avx2
    for name in ("nmt", *arguments.rivals):
        for mode in MODES[name]:
            is_possible = has_bf16 if mode == "bf16" else (name, mode, arguments.device) != ("nmt", "int8", "cuda")
            if mode in arguments.modes and is_possible:
                yield name, mode


def parsed_arguments():
    parser = options(__doc__)
    parser.add_argument("--small", help="a Multi30k en-de model; by default one is trained for three minutes")
    parser.add_argument("--avx2", action="store_true", help="stand in for a CPU that has only AVX2")
    parser.add_argument("--cases", nargs="+", choices=CASES | SHAPE_CASES, default=list(CASES))
    parser.add_argument("--modes", nargs="+", choices=MODES["nmt"], default=MODES["nmt"])
    parser.add_argument("--rivals", nargs="*", choices=RIVALS, default=["CTranslate2"])
    parser.add_argument("--whole-grid", action="store_true", help="tune CTranslate2 for float32 too")
    parser.add_argument("--split", choices=["dev", "test"], default="test", help="nmt's thresholds were chosen on dev")
    parser.add_argument("--scale", type=float, default=1, help="times as many lines, as far as the files go")
    parser.add_argument("--commands", action="store_true", help="also time whole commands")
    parser.add_argument("--cpu-time", action="store_true", help="on a busy machine, with one thread")
    parser.add_argument("--untuned", action="store_true", help="do without nmt.tune_process, which commands call")
    arguments = parser.parse_args()
    arguments.avx2 |= os.getenv("ATEN_CPU_CAPABILITY") == "avx2"
    return arguments


def main():
    arguments, rows = parsed_arguments(), []
    if arguments.avx2 and not AVX2.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | AVX2)
    if not arguments.untuned:
        nmt.tune_process()
    cases = {name: (CASES | SHAPE_CASES)[name] for name in arguments.cases}
    for model in dict.fromkeys(case.model for case in cases.values()):
        with tempfile.TemporaryDirectory() as temporary:
            scratch = Path(temporary)
            is_small = model == "small"
            folder = small_model(arguments, scratch) if is_small else model_folder(model, arguments.corpora, scratch)
            folders = {"nmt": folder, "generate": folder}
            if "CTranslate2" in arguments.rivals:
                folders["CTranslate2"] = nmt.to_ctranslate2(folder, scratch / "converted")
            for name in (name for name, case in cases.items() if case.model == model):
                print(name, file=sys.stderr)
                contest = Contest(cases[name], folders, arguments)
                for contestant in contestants(arguments):
                    contest.enter(*contestant)
                rows += [{"case": name, "lines": len(contest.lines)} | row for row in contest.rows(scratch)]
    simd = sys.modules.get("nmt.models.int8.simd")
    facts = {"int8 instructions": simd.INSTRUCTIONS} if simd else {}
    report(rows, arguments, **facts, **{"fp32 GFLOP/s": prepacked_rate() / 1e9})


def prepacked_rate():
    """Of oneDNN on the CPU. It shows whether --avx2 has taken hold."""
    matrix = torch.ones(1024, 1024)
    linear = FrozenLinear(matrix, None)
    return 2 * 1024**3 / min(seconds_of(lambda: linear(matrix))[0] for _ in range(10))


if __name__ == "__main__":
    main()
