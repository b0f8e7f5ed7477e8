"""The fault drill: one run is killed 50 times, and must end on the bits of an undisturbed one.

It also times resuming at update 10 and, from a synthetic position, at update 1,000,000.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.common import NMT, options, report, run
from nmt.checkpoint.checkpoints import RECORD, Checkpoints

DATA = Path(__file__).parent.parent / "examples" / "data"
SMALL = ["model.d_model=64", "model.ffn_dim=128", "model.encoder_layers=1", "model.decoder_layers=1"]


def command(folder, steps, arguments):
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        f"--nproc-per-node={arguments.processes}",
    ]
    files = (
        f"--{prefix}{side}={DATA}/translate.{split}.{code}"
        for prefix, split in (("", "train"), ("dev-", "dev"))
        for side, code in (("source", "en"), ("target", "de"))
    )
    often = ["train.save_every=3", "train.validate_every=50", "train.log_every=1", "train.batch_tokens=256"]
    start = [*launcher, "-m", "nmt"] if arguments.processes > 1 else NMT
    return [*start, "finetune", *files, f"--output={folder}", f"train.steps={steps}", "device=cpu", *SMALL, *often]


def kill_once(line, folder, draw):
    """Mostly at some moment of the loop, where saving takes about half the time; one in five during the start."""
    metrics = folder / "metrics.jsonl"

    def state():
        return metrics.stat().st_mtime_ns if metrics.exists() else 0

    before = state()
    with subprocess.Popen(line, stderr=subprocess.DEVNULL) as process:
        if draw() < 0.2:
            time.sleep(4 * draw())
        else:
            while state() == before and process.poll() is None:
                time.sleep(0.005)
            time.sleep(0.5 * draw())
        if process.poll() is not None:
            sys.exit(f"The run ended by itself, with status {process.returncode}, before all its kills.")
        family = [process, *psutil.Process(process.pid).children(recursive=True)]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    psutil.wait_procs(family[1:], timeout=10)
    return any(folder.rglob("*.partial"))


def outcome(folder):
    last = Checkpoints(folder).newest_intact().folder
    rows = [json.loads(line) | {"seconds": 0} for line in (folder / "metrics.jsonl").read_text().splitlines()]
    return [(place / "model.safetensors").read_bytes() for place in (last, folder / "model")], rows


def resuming_seconds(folder, step, arguments):
    run(*command(folder, 10, arguments))
    path = Checkpoints(folder).path(10).rename(Checkpoints(folder).path(step)) / RECORD
    record = json.loads(path.read_text())
    state = record["state"]
    state["cursor"]["taken"] = [taken * step // 10 for taken in state["cursor"]["taken"]]
    state |= {"step": step, "validated_step": step, "best_step": step}
    path.write_text(json.dumps(record))
    return min(run(*command(folder, step + more, arguments)).seconds for more in (1, 2))


def main():
    parser = options(__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--processes", type=int, default=1)
    arguments = parser.parse_args()
    steps, draw = 20 * arguments.kills, random.Random(1).random
    with tempfile.TemporaryDirectory() as temporary:
        calm, killed = Path(temporary, "calm"), Path(temporary, "killed")
        run(*command(calm, steps, arguments))
        in_saves = sum(kill_once(command(killed, steps, arguments), killed, draw) for _ in range(arguments.kills))
        reached = Checkpoints(killed).steps()[-1]
        run(*command(killed, steps, arguments))
        same = outcome(killed) == outcome(calm)
        row = {"kills": arguments.kills, "left a half-written file": in_saves, "updates amid kills": reached}
        row["same weights and log"] = str(same)
        for step in (10, 10**6):
            row[f"resuming at {step:,}, s"] = resuming_seconds(Path(temporary, str(step)), step, arguments)
    report([row], arguments, processes=arguments.processes)
    sys.exit(not same)


if __name__ == "__main__":
    main()
