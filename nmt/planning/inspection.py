"""Shows what a run would train on, without training."""

import itertools
import math
from collections.abc import Iterator

import torch
from rich.text import Text

from nmt.data.corpus import Corpus
from nmt.planning.description import describe_corpora, describe_run
from nmt.planning.memory import MemoryEstimate
from nmt.planning.plan import Plan
from nmt.runtime.terminal import printable
from nmt.tokenizer.wrapper import Tokenizer

_BAR = 40  # characters


def inspection(plan: Plan, device: torch.device, examples: int) -> Text:
    lines = list(describe_run(plan, device, 1, MemoryEstimate(plan, device).wanted_micro_batch(1)))
    for corpus, described in describe_corpora(plan, in_full=True):
        lines += ["", *described, *(f"         {line}" for line in _figures(corpus))]
    return Text("\n").join([*(Text(printable(line)) for line in lines), *_examples(plan, examples)])


def _figures(corpus: Corpus) -> Iterator[str]:
    sides = [("source", corpus.source), ("target", corpus.target)]
    for side, store in [("text", corpus.source)] if corpus.source.folder == corpus.target.folder else sides:
        summary = store.summary
        yield (
            f"{side:6} {store.lines:,} lines, {summary.tokens:,} tokens; {summary.tokens / summary.words:.2f} tokens "
            f"a word, {summary.characters / summary.tokens:.1f} characters a token"
        )
    counts = corpus.report.histogram
    used = [power for power, count in enumerate(counts) if count]
    for power in range(used[0], used[-1] + 1):
        bar = "#" * math.ceil(_BAR * counts[power] / max(counts))
        yield f"{f'{2**power // 2 + 1}-{2**power}':>10} tokens {counts[power]:>13,} {bar}"


def _examples(plan: Plan, count: int) -> Iterator[Text]:
    corpora = plan.corpora.train
    builder = plan.example_builder(corpora, plan.config.seed)
    draw = plan.first_examples(count)
    for index, corpus in enumerate(corpora):
        yield Text(printable(f"\nExamples from {corpus.name}"), "bold")
        made = builder(draw[index :: len(corpora)])
        for sides in zip(made.source, made.target, made.labels, strict=True):
            roles = {"\n  encoder": corpus.source, "  decoder": corpus.target, "  labels ": corpus.target}
            for (role, store), ids in zip(roles.items(), sides, strict=True):
                yield Text(f"{role}  ") + _highlighted(ids, store.tokenizer)


def _highlighted(ids: list[int], tokenizer: Tokenizer) -> Text:
    """Styles go by id, so that text which merely looks like a mask or a tag stays plain."""
    text, previous = Text(), list[int]()
    for is_special, run in itertools.groupby(ids, tokenizer.is_special.__getitem__):
        tokens = list(run)
        if is_special:
            for token in tokens:
                text.append(tokenizer.pieces[token], "bold yellow" if token == tokenizer.mask_id else "bold cyan")
            previous = tokens[-1:]
        else:  # decoded after a control token, so that its leading space survives
            lead, whole = tokenizer.decode([previous, previous + tokens], show_specials=True)
            text.append(printable(whole.removeprefix(lead)))
    return text
