"""What each process of `launching.launch` runs: python several_runs.py JOBS.json"""

import json
import os
import re
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest import mock

from faulty import injected

import nmt
from nmt.errors import Interrupted, NmtError
from nmt.training import run as training
from nmt.training.engine import Engine
from nmt.training.trainer import Trainer

_STAGES = {
    "create": (training, "_create_model"),
    "shard": (Engine, "__init__"),
    "validate": (Trainer, "validate"),
    "save": (Trainer, "save"),
}


def _status(name):
    return 1024 * int(re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def _watched(function, stage, outcome):
    """Notes the most that a call adds to the resident memory at any moment."""

    def call(*arguments, **options):
        Path("/proc/self/clear_refs").write_text("5")  # resets this process's peak
        before, result = _status("VmRSS"), function(*arguments, **options)
        outcome[stage] = max(outcome.get(stage, 0), _status("VmHWM") - before)
        return result

    return call


def _outcome(job):
    outcome, emulator = {}, sys.modules.get("tests.fakecuda.device")
    with ExitStack() as stack:
        stack.enter_context(injected(*job["fault"]))
        for stage, (owner, name) in _STAGES.items() if job["watches_memory"] else ():
            stack.enter_context(mock.patch.object(owner, name, _watched(getattr(owner, name), stage, outcome)))
        if emulator and job["gpu_bytes"]:
            own_bytes = job["gpu_bytes"][int(os.environ["RANK"])]
            stack.enter_context(mock.patch.object(emulator.gpu, "total_memory", emulator.gpu.used + own_bytes))
        try:
            with suppress(Interrupted):
                nmt.finetune(job["config"])
        except NmtError as error:
            outcome["error"] = str(error)
    return outcome


if __name__ == "__main__":
    nmt.tune_process()
    file = Path(sys.argv[1])
    for name, each in json.loads(file.read_text()).items():
        file.with_name(f"{name}.{os.environ['RANK']}.json").write_text(json.dumps(_outcome(each)))
