"""The training workloads, each prepared once as a config for nmt and as files of token ids for the others."""

import json
from dataclasses import dataclass

import numpy as np
import torch

from benchmarks.shapes import filled_tokenizer, model_folder
from benchmarks.training.stock import sequences
from nmt.config.loading import load_config, to_yaml
from nmt.config.request import Request
from nmt.models.folder import read_info
from nmt.models.stock_config import stock_config, stock_dropout
from nmt.planning.plan import make_plan

SMOOTHING, DROPOUT, RATE = 0.1, 0.1, 1e-4
NO_LAYERDROP = {"encoder_layerdrop": 0.0, "decoder_layerdrop": 0.0}
_EXAMPLE_TOKENS = 600_000  # how much text the others get to sort by length


@dataclass(frozen=True)
class Workload:
    corpus: dict
    model: str  # a preset or else, with no `vocab_size`, what `model_folder` takes
    vocab_size: int | None
    batch_tokens: int  # on a CPU; a GPU gets 16 times as many
    updates: int  # timed on a CPU, after half as many to warm up
    gpu_updates: int = 60


PAIRS = {"source": "multi30k/train.en.gz", "target": "multi30k/train.de.gz"}
ABSTRACTS = {"source": "scitldr/train.src.gz", "target": "scitldr/train.tgt.gz", "task": "summarize"}
WORKLOADS = {
    "translation": Workload(PAIRS, "tiny", 8000, 2048, 40),
    "summarization": Workload(ABSTRACTS, "small", 8000, 256, 16),
    "denoising": Workload({"text": "novels/train.en.gz", "documents": True}, "base", 50_000, 2048, 6),
    "vocabulary": Workload({"source": "alt/train.en.gz", "target": "alt/train.vi.gz"}, "tiny", 250_000, 2048, 4),
}
FAMILY_WORKLOADS = {
    "t5-small": Workload(PAIRS, "google-t5/t5-small", None, 1024, 8),
    "opus-mt": Workload(PAIRS, "opus-mt", None, 1024, 8),
    "nllb": Workload(PAIRS, "nllb", None, 1024, 2),
}


def prepare(workload, corpora, device, folder):
    """Writes config.yaml, source.txt, target.txt and job.json. Returns the job."""
    files = {
        side: str(corpora / workload.corpus[side]) for side in ("text", "source", "target") if side in workload.corpus
    }
    timed = workload.updates if device == "cpu" else workload.gpu_updates
    train = {
        "steps": timed * 3 // 2,
        "batch_tokens": workload.batch_tokens * (16 if device == "cuda" else 1),
        "optimizer": "adamw",
        "lr": RATE,
        "label_smoothing": SMOOTHING,
        "r_drop": 0,
        "weight_decay": 0.1,
        "log_every": 1,
    }
    settings = {
        "device": device,
        **_model_settings(workload, files, corpora, folder),
        "data": {"train": [workload.corpus | files], "cache": str(folder / "cache"), "dev_size": 0, "augment": []},
        "train": train,
    }
    (folder / "config.yaml").write_text(to_yaml(load_config(settings)))

    plan = make_plan(Request.load(settings), "finetune", torch.device(device), None)
    sampler = plan.sampler(plan.initial_state().cursor)
    draw = sampler.draw(max(_EXAMPLE_TOKENS, train["steps"] * train["batch_tokens"]), 4 * len(plan.corpora.train[0]))
    examples = plan.example_builder(plan.corpora.train, 1)(draw)
    for name, side in zip(("source", "target"), zip(*sequences(examples), strict=True), strict=True):
        (folder / f"{name}.txt").write_text("".join(" ".join(map(str, ids)) + "\n" for ids in side))

    job = train | {
        "device": device,
        "precision": plan.config.train.precision,
        "model": stock_config(plan.info.config) | stock_dropout(plan.info.dropout, plan.info.config) | NO_LAYERDROP,
        "flop_per_token": plan.info.config.training_flop(len(examples.source.ids) / len(examples.labels.ids), 1),
        "longer_side": float(
            np.maximum(examples.source.lengths, examples.labels.lengths).sum() / len(examples.labels.ids)
        ),
    }
    (folder / "job.json").write_text(json.dumps(job))
    return job


def _model_settings(workload, files, corpora, folder):
    if workload.vocab_size:
        tokenizer = filled_tokenizer(files.values(), workload.vocab_size, folder)
        return {"tokenizer": {"path": str(tokenizer)}, "model": {"preset": workload.model, "dropout": DROPOUT}}
    init = model_folder(workload.model, corpora, folder / "init")
    # transformers' T5 has one rate for every kind of dropout, so there nmt gets them all too.
    kinds = read_info(init).config.family.dropout_keys or ["dropout"]
    return {"model": {"init": str(init), **dict.fromkeys(kinds, DROPOUT)}}
