"""The time of every other command and API call, on a small case and a large one."""

import itertools
import tempfile
from pathlib import Path

import torch

import nmt
from benchmarks.common import NMT, options, report, run, seconds_of
from nmt.config.request import Request
from nmt.data.sources.text import read_lines
from nmt.models.factory import create_model, load_weights
from nmt.planning.plan import make_plan
from nmt.runtime.distributed import Cluster
from nmt.training.validation import Validator


def timings(model, sources, targets, tokenizer_text, folder, device):
    """Yields the name of each job, and its seconds as a command and as a call."""
    files = [folder / f"text.{code}" for code in ("en", "de")]
    for file, lines in zip(files, (sources, targets), strict=True):
        file.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    corpus, new = {"source": str(files[0]), "target": str(files[1])}, (folder / str(n) for n in itertools.count())
    config = {"model": {"init": model}, "data": {"train": [corpus], "cache": str(folder / "cache")}, "device": device}
    pair, loaded = ["--source", files[0], "--target", files[1]], nmt.load(model, device=device)
    jobs = {
        "tokenizer": (
            ["tokenizer", *tokenizer_text, "--output", next(new)],
            lambda: nmt.build_tokenizer(tokenizer_text, next(new)),
        ),
        "inspect": (["inspect", *pair, "--init", model], lambda: nmt.inspect(config)),
        "load": (None, lambda: nmt.load(model, device=device)),
        "generate": (["generate", model, "--input", files[0]], lambda: loaded.generate(sources)),
        "score": (["score", model, *pair], lambda: list(loaded.score(zip(sources, targets, strict=True)))),
        "embed": (None, lambda: loaded.embed(sources)),
        "evaluate": (
            ["evaluate", "--hypothesis", files[0], "--reference", files[1]],
            lambda: nmt.evaluate(sources, targets),
        ),
        "average": (["average", model, model, "--output", next(new)], lambda: nmt.average([model] * 2, next(new))),
        "adapt --trim": (
            ["adapt", model, "--trim", "--text", files[0], "--output", next(new)],
            lambda: nmt.adapt(model, next(new), trim=True, texts=files[:1]),
        ),
        "convert": (["convert", model, "--output", next(new)], lambda: nmt.to_ctranslate2(model, next(new))),
    }
    for name, (line, call) in jobs.items():
        yield name, run(*NMT, *line).seconds if line else "", seconds_of(call)[0]

    train = [
        *NMT,
        "finetune",
        *pair,
        "--init",
        model,
        "--output",
        folder / "run",
        f"device={device}",
        "train.batch_tokens=512",
    ]
    yield "start, one update, save", run(*train, "train.steps=1").seconds, ""
    yield "resume, one update, save", run(*train, "train.steps=2").seconds, ""
    yield "plot", run(*NMT, "plot", folder / "run", "--output", folder / "plot.png").seconds, ""
    request = Request.load(config, {"data": {"dev": [corpus], "accept": ["overlap"]}})
    plan = make_plan(request, "finetune", torch.device(device))
    sizes = plan.start.model.info.config
    transformer = create_model(sizes, state_dict=load_weights(plan.start.model.folder, sizes)).to(device)
    yield "validation", "", seconds_of(lambda: Validator(plan, Cluster(device))(transformer, 4096))[0]


def main():
    parser = options(__doc__)
    parser.add_argument("--small", required=True, help="a Multi30k en-de model")
    arguments, rows = parser.parse_args(), {}
    cases = {
        "small": (arguments.small, 1000, ["multi30k/train.en.gz", "multi30k/train.de.gz"]),
        "large": ("facebook/bart-base", 100, ["novels/train.en.gz", "novels/train.de.gz", "kyoto/train.ja.gz"]),
    }
    for name, line in {"--help": ["--help"], "a config error": ["finetune", "train.setps=1"]}.items():
        rows[name] = {"job": name, "small command, s": min(run(*NMT, *line, check=False).seconds for _ in range(3))}
    for size, (model, count, texts) in cases.items():
        sides = (list(read_lines(arguments.corpora / f"multi30k/dev.{code}.gz"))[:count] for code in ("en", "de"))
        with tempfile.TemporaryDirectory() as folder:
            paths = [arguments.corpora / text for text in texts]
            for job, command, call in timings(model, *sides, paths, Path(folder), arguments.device):
                rows.setdefault(job, {"job": job}).update({f"{size} command, s": command, f"{size} call, s": call})
    report(list(rows.values()), arguments)


if __name__ == "__main__":
    main()
