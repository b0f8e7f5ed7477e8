"""Peak resident memory of the largest process, on a CPU, for a model whose weights dominate: two updates and a save."""

import sys
import tempfile
from pathlib import Path

from benchmarks.common import options, report, run

DATA = Path(__file__).parent.parent / "examples" / "data"
SETTINGS = (
    *("--source", DATA / "translate.train.en", "--target", DATA / "translate.train.de", "device=cpu"),
    *("tokenizer.vocab_size=600", "data.dev_size=0", "model.preset=large", "train.sharding=fsdp"),
    *("train.steps=2", "train.batch_examples=3", "train.optimizer=adamw", "train.precision=fp32"),
)


def main():
    parser = options(__doc__)
    parser.add_argument("--layers", type=int, default=12, help="of the encoder, and of the decoder")
    arguments, rows = parser.parse_args(), []
    layers = [f"model.{stack}_layers={arguments.layers}" for stack in ("encoder", "decoder")]
    for processes in (1, 2, 3):
        launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={processes}"] * (processes > 1)
        with tempfile.TemporaryDirectory() as folder:
            finished = run(sys.executable, *launcher, "-m", "nmt", "finetune", "--output", folder, *SETTINGS, *layers)
        rows.append({"processes": processes, "peak GB": finished.peak_bytes / 1e9})
        rows[-1]["of one process"] = f"{rows[-1]['peak GB'] / rows[0]['peak GB']:.0%}"
        print(rows[-1], file=sys.stderr)
    report(rows, arguments)


if __name__ == "__main__":
    main()
