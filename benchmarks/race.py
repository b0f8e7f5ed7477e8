"""Minutes to 35 dev sacreBLEU on Multi30k en-de: `nmt finetune` against the tuned transformers loop with AdamW.

Both train the same model with the same tokenizer, and each has a linear schedule just long enough to reach the mark.
nmt gets no setting but the budget; the loop's are tuned on the dev set.
The clock runs from the first update's start. Weights are set aside on the way and scored afterwards, by one decoder.
"""

import json
import random
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import nmt
from benchmarks.common import NMT, options, report, run
from benchmarks.training import stock
from nmt.checkpoint.checkpoints import Checkpoints
from nmt.data.examples import Examples
from nmt.data.sources.text import read_aligned
from nmt.models.folder import read_info
from nmt.models.stock_config import stock_config
from nmt.runtime.devices import choose_precision

MARK, POINTS = 35, 10
SMOOTHING, WARMUP_SHARE = 0.1, 0.1
RATE, BATCH_TOKENS, INIT_STD = 4e-3, 2048, 0.05  # the best found for the loop; see docs/results.md


def ours(files, folder, arguments):
    """Yields minutes, and the model at that time."""
    saving = (
        f"train.keep_every={arguments.steps // POINTS}",
        "train.log_every=1",
        "data.dev_size=0",
        f"device={arguments.device}",
    )
    pair = "--source", files[0], "--target", files[1]
    run(*NMT, "finetune", *pair, "--output", folder, f"train.steps={arguments.steps}", *saving)
    rows, checkpoints = [*map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())], Checkpoints(folder)
    for step in checkpoints.steps():
        yield rows[step - 1]["seconds"] / 60, checkpoints.path(step)


def theirs(files, folder, arguments, like):
    info = read_info(like / "model")
    job = {
        "model": stock_config(info.config) | {"dropout": 0.0, "init_std": INIT_STD},
        "device": arguments.device,
        "lr": RATE,
        "steps": arguments.loop_steps,
        "batch_tokens": BATCH_TOKENS,
    }
    torch.manual_seed(1)
    model = stock.create_model(job, arguments.attention)
    return loop_checkpoints(model, framed(info, *read_aligned(*files)), job, POINTS, like / "model", folder)


def loop_checkpoints(model, framed_examples, job, points, like, folder):
    """Trains with the tuned loop. Yields minutes and a copy of the folder `like` with the weights of that time."""
    steps, warmup = job["steps"], WARMUP_SHARE * job["steps"]
    examples, batches = stock.sequences(framed_examples), []
    while len(batches) < steps:  # ties in length fall differently in each epoch
        random.Random(len(batches)).shuffle(examples)
        batches += map(stock.padded, stock.sorted_batches(examples, job["batch_tokens"], len(batches)))
    job = job | {"precision": choose_precision("auto", torch.device(job["device"])), "label_smoothing": SMOOTHING}
    updates = stock.loop(model, batches[:steps], job, lambda n: min((n + 1) / warmup, (steps - n) / (steps - warmup)))
    started = time.perf_counter()
    for step, (loss, _) in enumerate(updates, 1):
        if step % (steps // points) == 0:
            loss.item()  # waits for a GPU
            paused, saved = time.perf_counter(), shutil.copytree(like, folder / str(step))
            model.save_pretrained(folder / "stock")
            shutil.move(folder / "stock" / "model.safetensors", saved / "model.safetensors")
            yield (paused - started) / 60, saved
            started += time.perf_counter() - paused


def files_of(arguments, split):
    return [arguments.corpora / f"multi30k/{split}.{code}.gz" for code in ("en", "de")]


def dev_bleu(model, arguments, lines=None, precision="fp32"):
    sources, references = (side[:lines] for side in read_aligned(*files_of(arguments, "dev")))
    outputs = nmt.load(model, device=arguments.device, precision=precision).generate(sources)
    return nmt.evaluate(outputs, references, "de", ["bleu"]).values["bleu"]


def framed(info, *sides):
    return Examples.framed(*map(info.tokenizer.encode, sides), info.tokenizer.layout("en", "de"))


def crossing(curve):
    """Between the two points around it."""
    minutes, scores = np.array([(0, 0), *curve]).T
    if not (scores >= MARK).any():
        return float("nan")
    around = slice((scores >= MARK).argmax() - 1, (scores >= MARK).argmax() + 1)
    return float(np.interp(MARK, scores[around], minutes[around]))


def draw(curves, path):
    figure = Figure(figsize=(7, 3.4), layout="constrained")
    panel = figure.add_subplot(xlabel="minutes of training", ylabel="dev sacreBLEU, Multi30k en-de")
    panel.axhline(MARK, color="grey", linestyle=":")
    for name, curve in curves.items():
        panel.plot(*np.array([(0, 0), *curve]).T, marker=".", label=f"{name}: {MARK} in {crossing(curve):.2f} minutes")
    panel.set(xlim=0, ylim=(0, 40))
    panel.spines[["top", "right"]].set_visible(False)
    panel.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=110)


def main():
    parser = options(__doc__)
    parser.add_argument("--plot", type=Path, default="race.png")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--loop-steps", type=int, default=1100)
    parser.add_argument("--attention", choices=["eager", "sdpa"], default="eager")
    arguments = parser.parse_args()
    train = files_of(arguments, "train")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        saved = {"nmt": list(ours(train, folder / "nmt", arguments))}
        saved["tuned transformers loop"] = list(theirs(train, folder, arguments, folder / "nmt"))
        curves = {
            name: [(minutes, dev_bleu(model, arguments)) for minutes, model in models] for name, models in saved.items()
        }
    draw(curves, arguments.plot)
    rows = [{"contestant": name, "minutes": m, "BLEU": f"{score:.2f}"} for name in curves for m, score in curves[name]]
    report(rows, arguments, **{f"minutes of {name}": crossing(curve) for name, curve in curves.items()})


if __name__ == "__main__":
    main()
