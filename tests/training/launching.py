"""Several runs in one launch, since its processes take longer to start than a tiny run takes."""

import json
from pathlib import Path

from tests.helpers import ROOT, config_file, run

SMALL_MODEL = str(ROOT / "tests" / "released" / "0.2.0" / "run")  # it translates, so no two beams tie


def job(config, fault=("none", 0, 0), *, watches_memory=False, gpu_bytes=None):
    """`fault` is as in faulty.py, and `gpu_bytes` has the free memory of each process's GPU, if that is emulated."""
    return {"config": config, "fault": fault, "watches_memory": watches_memory, "gpu_bytes": gpu_bytes}


def launch(processes, folder, **jobs):
    """Makes the runs in order. Returns the outcome of each on each process. One that is killed must come last."""
    for name, each in jobs.items():
        each["config"] = str(config_file(each["config"]).rename(folder / f"{name}.yaml"))
    (folder / "jobs.json").write_text(json.dumps(jobs))
    result = run(
        folder / "jobs.json", processes=processes, script=Path(__file__).with_name("several_runs.py"), check=False
    )
    finished = [name for name, each in jobs.items() if "kill" not in each["fault"][0]]
    files = {name: [folder / f"{name}.{rank}.json" for rank in range(processes)] for name in finished}
    assert all(file.exists() for each in files.values() for file in each), result.stderr
    assert (result.returncode == 0) == (len(finished) == len(jobs)), result.stderr
    return {name: [json.loads(file.read_text()) for file in each] for name, each in files.items()}
