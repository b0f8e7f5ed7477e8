"""What trimming a vocabulary of 250,000 to the text at hand gains, on an untrained model of the `small` preset."""

import itertools
import tempfile
from dataclasses import replace
from pathlib import Path

import nmt
from benchmarks.common import options, report, seconds_of
from benchmarks.training.__main__ import figures, ours
from benchmarks.training.workloads import WORKLOADS, prepare
from nmt.config.loading import load_config, to_yaml
from nmt.data.sources.text import read_lines


def main():
    arguments, rows = options(__doc__).parse_args(), []
    workload = replace(WORKLOADS["vocabulary"], model="small", updates=4)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        prepare(workload, arguments.corpora.resolve(), arguments.device, folder)
        corpus = load_config(folder / "config.yaml").data.train[0]
        texts = [corpus.source, corpus.target]
        lines = list(itertools.islice(read_lines(texts[0]), 64))
        for name in ("whole", "trimmed"):
            row = figures(*ours(folder))
            model = nmt.load(folder / "run", device=arguments.device)
            seconds, _ = seconds_of(lambda model=model: model.generate(lines, min_length=20, max_length=20))
            sizes = {"ids": model.info.config.vocab_size, "parameters": model.info.config.parameters}
            rows.append({"model": name, **sizes, **row, "decoding, lines/s": len(lines) / seconds})
            trimmed = nmt.adapt(folder / "run", folder / f"after-{name}", trim=True, texts=texts)
            config = load_config(folder / "config.yaml", {"model": {"init": str(trimmed)}, "tokenizer": {"path": None}})
            (folder / "config.yaml").write_text(to_yaml(config))
    report(rows, arguments)


if __name__ == "__main__":
    main()
