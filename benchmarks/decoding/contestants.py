"""Each way to decode, as a function from lines to outputs and as a whole command.

A job has `max_length`, `min_length` and `prefix` and, for a rival, `batch`. CTranslate2 also takes `target_prefix`,
and `workers`, which decode batches side by side with `threads` each.
"""

import json
import sys

import nmt
from benchmarks.common import NMT
from benchmarks.decoding.rivals import RIVALS


def _search(job):
    return {"beam": 4, "no_repeat_ngram": 0, **{key: job[key] for key in ("max_length", "min_length", "prefix")}}


def decoder(name, mode, device, folder, job):
    """`mode` is a precision or, for nmt, `fast`."""
    if name != "nmt":
        return RIVALS[name](folder, mode, device, job)
    model = nmt.load(folder, device=device, **({"fast": True} if mode == "fast" else {"precision": mode}))
    return lambda lines: model.generate(lines, early_stopping=True, split=False, **_search(job))


def command(name, mode, device, folder, job, source, output):
    if name != "nmt":
        arguments = name, mode, device, folder, json.dumps(job), source, output
        return [sys.executable, "-m", "benchmarks.decoding.rivals", *arguments]
    flags = [f"--{option.replace('_', '-')}={value}" for option, value in _search(job).items()]
    flags += ["--early-stopping=true", "--no-split", "--fast" if mode == "fast" else f"--precision={mode}"]
    return [*NMT, "generate", folder, "--input", source, "--output", output, "--device", device, *flags]
