"""scripts/slurm.sh, with the real torchrun, and stand-ins that do and print what Slurm 22.05 does."""

import os
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.helpers import ROOT, running, wait_for

pytestmark = pytest.mark.slow

STAND_INS = {
    "srun": 'shift; exec "$@"',
    "scontrol": """case "$1 $2" in
        "show hostnames") echo localhost ;;
        "show job") echo "   PreemptEligibleTime=2026-01-05T10:00:00 PreemptTime=$(cat preempted)" ;;
        *) echo "$@" > requests ;;
    esac""",
}
# In place of `python -m nmt`: once asked to stop, it takes as long to save as its argument says.
WORKER = """
import pathlib, signal, sys, time
stops = {signal.SIGTERM, signal.SIGUSR1}
signal.pthread_sigmask(signal.SIG_BLOCK, stops)
if sys.argv[1] == "exit":
    sys.exit(int(sys.argv[2]))
pathlib.Path("training").touch()
number = signal.sigwait(stops)
time.sleep(float(sys.argv[2]))
pathlib.Path("saved").touch()
sys.exit(128 + number)
"""


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, body in STAND_INS.items():
        Path(name).write_text(f"#!/bin/sh\n{body}\n")
        Path(name).chmod(0o755)
    Path("nmt.py").write_text(WORKER)
    Path("preempted").write_text("None")
    monkeypatch.setenv("PATH", f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}")
    for name, value in {"JOB_ID": "4712", "JOB_NODELIST": "localhost", "JOB_NUM_NODES": "1"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    return lambda *arguments: running(["bash", ROOT / "scripts" / "slurm.sh", *arguments])


def signal_step(script, number):
    """Slurm signals the processes of the step, and not the script."""
    for process in psutil.Process(script.pid).children(recursive=True):
        process.send_signal(number)


def test_a_job_that_is_preempted_with_a_grace_time_saves_and_is_requeued(job):
    with job("save", "0") as script:
        wait_for(Path("training").exists, script)
        Path("preempted").write_text(time.strftime("%Y-%m-%dT%H:%M:%S"))
        signal_step(script, signal.SIGTERM)
        script.wait(60)
    assert Path("saved").exists()
    assert Path("requests").read_text() == "requeue 4712\n"


def test_a_save_at_the_time_limit_may_outlast_the_wait_that_torchrun_allows(job, monkeypatch):
    monkeypatch.setenv("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "1")  # in place of 30 seconds
    with job("save", "3") as script:
        wait_for(Path("training").exists, script)
        script.send_signal(signal.SIGUSR1)
        script.wait(90)
    assert Path("saved").exists()
    assert Path("requests").read_text() == "requeue 4712\n"


@pytest.mark.parametrize(("status", "preempt_time"), [(1, "None"), (0, "2026-01-05T10:30:00")])
def test_a_job_that_fails_or_finishes_is_not_requeued(job, status, preempt_time):
    Path("preempted").write_text(preempt_time)
    with job("exit", str(status)) as script:
        assert script.wait(60) == status
    assert not Path("requests").exists()
