"""Kernel launches, host syncs and memory on the emulated GPU of tests/fakecuda. It can say nothing about speed.

Real runs start on real text, but large results are only allocated, not computed. A foreach counts as one launch.
"""

import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import nmt
from benchmarks.common import options, report
from benchmarks.shapes import filled_tokenizer
from nmt.config.request import Request
from nmt.config.search import SearchConfig
from nmt.generation.constraints import TokenChoice
from nmt.generation.requests import Requests
from nmt.generation.search import search
from nmt.models.config import PRESETS, TransformerConfig
from nmt.models.factory import create_model, meta_model
from nmt.models.folder import save_model
from nmt.models.inference import optimize_for_inference
from nmt.planning.plan import make_plan
from nmt.ragged import Ragged
from nmt.training.engine import Engine
from tests.fakecuda import emulated_environment
from tests.fakecuda.device import gpu

H100 = {"major": 9, "total_memory": 80 * 10**9}
T4 = {"major": 7, "total_memory": 14_500_000_000}  # 15 GB, less what CUDA itself takes
NLLB_600M = {"preset": "large"}  # its sizes
NLLB_1_3B = NLLB_600M | {"ffn_dim": 8192, "encoder_layers": 24, "decoder_layers": 24}
AS_IF_IMPORTED = {"optimizer": "adamw", "batch_tokens": 4096}  # the defaults for a model pretrained elsewhere
CASES = {  # the GPU, the vocabulary's size, the model and the training settings
    "plain": (H100, 32_000, {"preset": "small"}, {"optimizer": "adamw", "kernels": "plain"}),
    "adamw": (H100, 32_000, {"preset": "small"}, {"optimizer": "adamw"}),
    "muon": (H100, 32_000, {"preset": "small"}, {"optimizer": "muon"}),
    "adamw-t4": (T4, 32_000, {"preset": "small"}, {"optimizer": "adamw"}),
    "600m-t4": (T4, 256_206, NLLB_600M, AS_IF_IMPORTED),
    "1.3b-lora-t4": (T4, 256_206, NLLB_1_3B | {"lora_rank": 16}, AS_IF_IMPORTED),
}


class Measured(BaseException):
    """Ends a run before it saves its meaningless weights."""


class Meter(nmt.Callback):
    """Peak memory over the updates, and the counts of the last. The loader's copies for the next are among them."""

    def __init__(self, updates):
        self.updates, self.row = updates, {"dry run, GB": 0.0, "updates, GB": 0.0}

    def measure(self, settings):
        dry_run = Engine.dry_run

        def measured_dry_run(*arguments):
            gpu.reset_counters()
            dry_run(*arguments)
            self.row["dry run, GB"] = gpu.peak / 1e9

        with mock.patch.object(Engine, "dry_run", measured_dry_run), suppress(Measured):
            nmt.finetune(settings, callbacks=[self])
        return self.row

    def on_start(self, run):
        self.row["micro-batch"] = run.config.train.micro_batch_tokens
        gpu.reset_counters()

    def on_update(self, run):
        self.row["updates, GB"] = max(self.row["updates, GB"], gpu.peak / 1e9)
        self.row["launches"], self.row["syncs"] = gpu.launches.total(), gpu.syncs.total()
        gpu.reset_counters()
        if run.step == self.updates:
            raise Measured


def decoding_step(**sizes):
    """The mean launches and syncs of steps 9 to 40, for 16 sentences with 5 beams in bf16. No output ends before."""
    config = TransformerConfig(**PRESETS["small"] | sizes)
    weights = {name: x.to("cuda", torch.bfloat16) for name, x in create_model(config).state_dict().items()}
    model, sources, counts = optimize_for_inference(config, weights), Ragged.from_lists([[5] * 30] * 16), []
    choice = TokenChoice(start=2, first=None, ends=[2], last=[2], banned=[], banned_first=[], banned_sequences=[])
    for steps in (8, 40):
        gpu.reset_counters()
        requests = Requests(sources, np.full(16, steps + 1), np.zeros(16, np.uint64))
        search(model, requests, choice, SearchConfig(beam=5, min_length=steps, max_length=steps + 1))
        counts.append(np.array([gpu.launches.total(), gpu.syncs.total()]))
    return ((counts[1] - counts[0]) / 32).tolist()


def _with_starting_model(settings):
    """LoRA needs one. Its weights are zeros."""
    sizes, folder = dict(settings["model"]), Path(f"{settings['output']}-start")
    rank = sizes.pop("lora_rank")
    info = make_plan(Request.load(settings | {"model": sizes}), "finetune", torch.device("cuda"), None).info
    info = replace(info, directions=[])  # or the run would first measure its loss, on the CPU
    shapes = meta_model(info.config).state_dict()
    folder.mkdir()
    save_model(folder, {name: torch.zeros(x.shape, dtype=torch.float16) for name, x in shapes.items()}, info)
    no_dev_set = settings["data"] | {"dev_size": 0}  # or the run would first score it
    return {"model": {"init": str(folder), "lora_rank": rank, "dropout": 0.1}, "data": no_dev_set}


def main():
    parser = options(__doc__)
    parser.add_argument("--cases", nargs="*", choices=CASES, default=list(CASES))
    parser.add_argument("--updates", type=int, default=2)
    arguments, rows, tokenizers = parser.parse_args(), [], {}
    if "tests.fakecuda.install" not in sys.modules:
        sys.exit(subprocess.call([sys.executable, *sys.orig_argv[1:]], env=emulated_environment()))
    files = [str(arguments.corpora / f"alt/train.{language}.gz") for language in ("en", "vi")]
    with tempfile.TemporaryDirectory() as scratch:
        for case in arguments.cases:
            device, vocab_size, model, train = CASES[case]
            if vocab_size not in tokenizers:
                tokenizers[vocab_size] = filled_tokenizer(files, vocab_size, Path(tempfile.mkdtemp(dir=scratch)))
            vars(gpu).update(device, computes=False)
            settings = {
                "output": f"{scratch}/{case}",
                "tokenizer": {"path": str(tokenizers[vocab_size])},
                "model": model | {"dropout": 0.1},
                "data": {"train": [{"source": files[0], "target": files[1]}], "augment": []},
                "train": {"steps": 10_000, "kernels": "fast", "r_drop": 0} | train,
            }
            if "lora_rank" in model:
                settings |= _with_starting_model(settings)
            rows.append({"case": case} | Meter(arguments.updates).measure(settings))
            print(rows[-1], file=sys.stderr)
    vars(gpu).update(H100, computes=True)
    launches, syncs = decoding_step(vocab_size=32_000)
    report([*rows, {"case": "decoding step", "launches": launches, "syncs": syncs}], arguments)


if __name__ == "__main__":
    main()
