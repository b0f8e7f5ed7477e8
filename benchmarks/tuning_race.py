"""Fine-tuning a published model on Multi30k en-de: `nmt finetune` against the tuned transformers loop.

The loop trains at each of several learning rates, and its best dev BLEU is the mark. nmt then gets shares of that run's
time, and no other setting. Both start from the same weights and tokenizer, with the characters that nmt adds, and one
decoder scores all.
"""

import json
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForSeq2SeqLM

import nmt
from benchmarks.common import NMT, options, report, run
from benchmarks.race import dev_bleu, files_of, framed, loop_checkpoints
from nmt.config.request import Request
from nmt.data.sources.text import read_aligned
from nmt.models.folder import save_model
from nmt.planning.plan import make_plan


def starting_folder(name, files, device, folder):
    """Saves the model as a run begins with it, and returns that run's plan."""
    data = {"train": [{"source": str(files[0]), "target": str(files[1])}], "dev_size": 0}
    request = Request.load({"model": {"init": name}, "data": data, "train": {"steps": 1, "lr": 0}})
    plan = make_plan(request, "finetune", torch.device(device))
    folder.mkdir()
    save_model(folder, plan.start.model.state_dict(plan.info.config, plan.info.tokenizer), plan.info)
    return plan


def main():
    parser = options(__doc__)
    parser.add_argument("--init", default="google-t5/t5-small")
    parser.add_argument("--loop-steps", type=int, default=60)
    parser.add_argument("--loop-lr", type=float, nargs="+", default=[3e-4, 1e-3, 3e-3])
    parser.add_argument("--loop-batch-tokens", type=int, default=1024)
    parser.add_argument("--attention", choices=["eager", "sdpa"], default="eager")
    parser.add_argument("--shares", type=float, nargs="+", default=[0.5], help="of the loop's time, for nmt")
    parser.add_argument("--dev-lines", type=int, help="default: all")
    arguments = parser.parse_args()
    train, rows = files_of(arguments, "train"), []

    def enter(contestant, lr, steps, minutes, model):
        bleu = dev_bleu(model, arguments, arguments.dev_lines, precision="auto")
        rows.append(
            {"contestant": contestant, "lr": f"{lr:g}", "updates": steps, "minutes": minutes, "BLEU": f"{bleu:.2f}"}
        )
        return bleu, minutes

    with tempfile.TemporaryDirectory() as name:
        folder, start = Path(name), Path(name, "start")
        plan = starting_folder(arguments.init, train, arguments.device, start)
        enter("untrained", 0, 0, 0, start)
        sources, targets = read_aligned(*train)
        examples = framed(plan.info, [plan.start.train[0].prefix + line for line in sources], targets)
        results, steps = [], arguments.loop_steps
        for lr in arguments.loop_lr:
            model = AutoModelForSeq2SeqLM.from_pretrained(
                start, attn_implementation=arguments.attention, use_cache=False
            )
            job = {"device": arguments.device, "lr": lr, "steps": steps, "batch_tokens": arguments.loop_batch_tokens}
            [saved] = loop_checkpoints(model.to(arguments.device), examples, job, 1, start, folder / f"loop-{lr}")
            results.append(enter("tuned transformers loop", lr, steps, *saved))
        mark, loop_minutes = max(results)

        for share in arguments.shares:
            output, pair = folder / f"nmt-{share}", ("--source", train[0], "--target", train[1])
            settings = f"train.minutes={share * loop_minutes:.4f}", "data.dev_size=0", f"device={arguments.device}"
            run(*NMT, "finetune", "--init", arguments.init, *pair, "--output", output, *settings)
            last = json.loads((output / "metrics.jsonl").read_text().splitlines()[-1])
            enter("nmt", nmt.info(output).recipe["train.lr"], last["step"], last["seconds"] / 60, output)
    report(rows, arguments, **{"the loop's best BLEU": f"{mark:.2f}"})


if __name__ == "__main__":
    main()
