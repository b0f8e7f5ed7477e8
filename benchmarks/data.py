"""Preparing text of 1 and 10 million lines, starting again on it, and the speed of the stream of updates."""

import itertools
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import psutil
import sentencepiece
import torch

import nmt
from benchmarks.common import NMT, options, report, run, seconds_of
from nmt.config.request import Request
from nmt.data.loader import load_batches
from nmt.data.sources.text import read_lines
from nmt.models.factory import create_model
from nmt.planning.plan import make_plan
from nmt.runtime.distributed import Cluster
from nmt.training.engine import Engine

TINY = ["model.d_model=32", "model.heads=2", "model.ffn_dim=32", "train.steps=1", "device=cpu"]


def with_private_peak(function):
    """Also the children's peak memory without mapped files, whose pages the kernel takes back when it needs them."""
    peak = 0
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(function)
        while wait([result], 0.1).not_done:
            with suppress(psutil.NoSuchProcess):
                sizes = [child.memory_info() for child in psutil.Process().children(recursive=True)]
                peak = max([peak, *(size.rss - size.shared for size in sizes)])
    return result.result(), peak


def preparation(lines, count, tokenizer, scratch):
    text = scratch / f"{count}.en"
    with text.open("w", encoding="utf-8") as file:
        file.writelines(f"{line} {number}\n" for number, line in zip(range(count), itertools.cycle(lines)))

    def start(name):
        settings = f"tokenizer.path={scratch / 'tokenizer'}", f"data.cache={scratch / 'cache'}"
        return run(*NMT, "pretrain", "--text", text, "--output", scratch / f"{name}{count}", *settings, *TINY)

    # SentencePiece alone, on lines already in memory, just before and just after our whole preparation.
    pieces = sentencepiece.SentencePieceProcessor(model_proto=tokenizer.proto)
    sample = list(itertools.islice(read_lines(text), 500_000))

    def own_rate():
        chunks = (sample[start : start + 25_000] for start in range(0, len(sample), 25_000))
        return len(sample) / seconds_of(lambda: sum(len(pieces.encode(chunk)) for chunk in chunks))[0]

    before, (first, private) = own_rate(), with_private_peak(lambda: start("first"))
    rate, second = (before + own_rate()) / 2, start("second")
    row = {"case": f"{count:,} lines", "first start, s": first.seconds, "second start, s": second.seconds}
    row |= {"peak MB": private / 1e6, "with mapped files": first.peak_bytes / 1e6}
    if count >= 10**6:
        ours = count / (first.seconds - second.seconds)
        row |= {"lines/s": ours, "of SentencePiece": f"{ours / rate:.0%}"}
    text.unlink()
    print(row, file=sys.stderr)
    return row


def stream(name, corpora, tokens, scratch):
    """Drawing, noise, framing and packing, by the processor time of all threads."""
    settings = {
        "tokenizer": {"path": str(scratch / "tokenizer")},
        "data": {"train": corpora, "cache": str(scratch / "cache")},
    }
    request = Request.load(settings, overrides=[*TINY, f"train.batch_tokens={tokens}"])
    plan, cluster = make_plan(request, "pretrain", torch.device("cpu")), Cluster("cpu")
    engine = Engine(create_model(plan.info.config), plan.recipe, plan.config.train, cluster)
    sampler, builder = plan.sampler(plan.initial_state().cursor), plan.example_builder(plan.corpora.train, 1)
    sizes = {"batch_tokens": tokens, "batch_examples": 0, "micro_batch_tokens": tokens}
    feed = load_batches(sampler, builder, engine.collate, cluster, **sizes)
    next(feed)
    started = time.process_time()
    made = sum(batch.local_tokens for batch in itertools.islice(feed, 2**23 // tokens))
    return {"case": f"{name}, {tokens:,} tokens an update", "tokens/s a core": made / (time.process_time() - started)}


def main():
    parser = options(__doc__)
    parser.add_argument("--lines", type=int, nargs="+", default=[1000, 10**6, 10**7])
    arguments = parser.parse_args()
    captions, novels = (str(arguments.corpora / name) for name in ("multi30k_mono/train.en.gz", "novels/train.en.gz"))
    torch.set_num_threads(1)
    nmt.tune_process()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        tokenizer = nmt.build_tokenizer([captions, novels], scratch / "tokenizer")
        rows = [preparation(list(read_lines(captions)), count, tokenizer, scratch) for count in arguments.lines]
        cases = {
            "sentences": [{"text": captions}],
            "documents": [{"text": novels, "documents": True}],
            "200 corpora": [{"text": captions}] * 200,
        }
        rows += [stream(name, corpora, tokens, scratch) for name, corpora in cases.items() for tokens in (8192, 65536)]
    report(rows, arguments)


if __name__ == "__main__":
    main()
