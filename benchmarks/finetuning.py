"""What default fine-tuning does to a Multi30k en-de model, on more captions and on crawled web text.

The model must not have seen Multi30k's last 3,000 pairs: without --model, one is trained on the others.
"""

import itertools
import random
import tempfile
from pathlib import Path

import nmt
from benchmarks.common import options, report
from nmt.data.sources.text import read_aligned, read_lines

NEW_PAIRS = 3000


def pairs_of(corpora, name):
    return list(zip(*read_aligned(corpora / f"{name}.en.gz", corpora / f"{name}.de.gz"), strict=True))


def corpus(pairs):
    sources, targets = zip(*pairs, strict=True)
    return {"source": sources, "target": targets, "source_language": "en", "target_language": "de"}


def domains(corpora):
    """For each, the new pairs, a dev set and a test set."""
    captions = [pairs_of(corpora, f"multi30k/{split}") for split in ("train", "dev", "test")]
    crawled = pairs_of(corpora, "paracrawl/dev") + pairs_of(corpora, "paracrawl/test")
    labels = itertools.chain(*(read_lines(corpora / f"paracrawl/{split}.label.gz") for split in ("dev", "test")))
    sound = [pair for pair, label in zip(crawled, labels, strict=True) if label in ("V", "F")]
    random.Random(1).shuffle(sound)
    dev, test = sound[:100], sound[100:300]
    rest = [pair for pair in dict.fromkeys(sound + crawled) if pair not in {*dev, *test}]
    return {"captions": (captions[0][::-1], captions[1][:500], captions[2]), "web": (rest, dev, test)}


def bleu(model, pairs):
    sources, references = zip(*pairs, strict=True)
    return nmt.evaluate(nmt.load(model).generate(sources), references, "de", ["bleu"]).values["bleu"]


def main():
    parser = options(__doc__)
    parser.add_argument("--model", help="a model that was trained without the last 3,000 pairs")
    arguments, rows = parser.parse_args(), []
    nmt.tune_process()
    with tempfile.TemporaryDirectory() as scratch:
        folders = (Path(scratch, str(number)) for number in itertools.count())
        old = corpus(pairs_of(arguments.corpora, "multi30k/train")[:-NEW_PAIRS])
        first = {"output": next(folders), "data": {"train": [old], "dev_size": 0}, "device": arguments.device}
        start = arguments.model or nmt.finetune(first, {"model.preset": "micro", "train.epochs": 7})
        for domain, (train, dev, test) in domains(arguments.corpora).items():
            before = bleu(start, test)
            for size, rank in itertools.product((300, NEW_PAIRS), (None, 8)):
                pairs = train[:size]
                row = {"domain": domain, "pairs": len(pairs), "LoRA": "yes" if rank else "no", "before": before}
                for name, given in {"with a dev set": [corpus(dev)], "without": []}.items():
                    data, model = {"train": [corpus(pairs)], "dev": given}, {"init": start, "lora_rank": rank}
                    config = {"output": next(folders), "data": data, "model": model, "device": arguments.device}
                    row[name] = bleu(nmt.finetune(config), test)
                rows.append(row)
    report(rows, arguments)


if __name__ == "__main__":
    main()
