"""Shows what a run would train on, without training."""

import itertools
from collections.abc import Iterable, Iterator

from rich.text import Text

from nmt.config.loading import ConfigSource, load_config
from nmt.data.corpus import Corpus
from nmt.data.sampler import Cursor, Sampler
from nmt.planning.budget import sustained_flops
from nmt.planning.plan import Plan, make_plan
from nmt.runtime.devices import choose_device
from nmt.runtime.terminal import printable, showing_logs
from nmt.tokenizer.wrapper import Tokenizer
from nmt.training.description import describe_corpora, describe_run
from nmt.training.preflight import largest_pass

_BAR = 40  # characters


@showing_logs()
def inspect(config: ConfigSource, overrides: Iterable[str] = (), *, examples: int = 3) -> Text:
    """The run's choices, each corpus's figures, and its first examples as the model will see them. Print the result."""
    settings = load_config(config, overrides=overrides)
    device = choose_device(settings.device)
    only_text = all(corpus.text for corpus in settings.data.train)
    plan = make_plan(
        settings, "pretrain" if only_text else "finetune", device, None, sustained_flops(settings.train, device)
    )
    lines = list(describe_run(plan, device, 1, largest_pass(plan, device, 1)))
    for corpus, described in describe_corpora(plan):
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
        bar = "#" * -(-_BAR * counts[power] // max(counts))
        yield f"{f'{2**power // 2 + 1}-{2**power}':>10} tokens {counts[power]:>13,} {bar}"


def _examples(plan: Plan, count: int) -> Iterator[Text]:
    seed, tables = plan.config.seed, [corpus.spans for corpus in plan.train]
    maker = plan.example_maker(plan.train, seed)
    # With equal shares the corpora take turns, and each still gives its own examples in its own order.
    draw = Sampler(tables, seed, Cursor.start([1 / len(tables)] * len(tables))).draw(examples=count * len(tables))
    for index, corpus in enumerate(plan.train):
        yield Text(printable(f"\nExamples from {corpus.name}"), "bold")
        made = maker(draw[index :: len(tables)])
        for sides in zip(made.source, made.target, made.labels, strict=True):
            for role, ids in zip(("\n  encoder", "  decoder", "  labels "), sides, strict=True):
                yield Text(f"{role}  ") + _highlighted(ids, plan.info.tokenizer)


def _highlighted(ids: list[int], tokenizer: Tokenizer) -> Text:
    """Styles go by id, so that text which merely looks like a mask or a tag stays plain."""
    text, previous = Text(), list[int]()
    for is_special, run in itertools.groupby(ids, tokenizer.is_special.__getitem__):
        tokens = list(run)
        if is_special:
            for token in tokens:
                text.append(tokenizer.pieces[token], "bold yellow" if token == tokenizer.mask else "bold cyan")
            previous = tokens[-1:]
        else:  # decoded after a control token, so that its leading space survives
            lead, whole = tokenizer.decode([previous, previous + tokens], show_specials=True)
            text.append(printable(whole.removeprefix(lead)))
    return text
