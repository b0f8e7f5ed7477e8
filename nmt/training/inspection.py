"""Shows what a run would train on, without training."""

from collections.abc import Iterable, Iterator

from nmt.data.sampling import Cursor, Sampler
from nmt.devices import choose_device
from nmt.settings import ConfigSource, load_config
from nmt.terminal import show_logs
from nmt.training.plan import Plan, make_plan
from nmt.training.preflight import describe_run, largest_pass


def inspect(config: ConfigSource, overrides: Iterable[str] = (), *, examples: int = 3) -> str:
    """The run's choices and corpora, and the first examples of each corpus as the model will see them."""
    show_logs()
    settings = load_config(config, overrides=overrides)
    device = choose_device(settings.device)
    only_text = all(corpus.text for corpus in settings.data.train)
    plan = make_plan(settings, "pretrain" if only_text else "finetune", device, None)
    return "\n".join([*describe_run(plan, device, 1, largest_pass(plan, device, 1)), *_examples(plan, examples)])


def _examples(plan: Plan, count: int) -> Iterator[str]:
    seed, tables = plan.config.seed, [corpus.spans for corpus in plan.train]
    maker = plan.example_maker(plan.train, seed)
    # With equal shares the corpora take turns, and each still gives its own examples in its own order.
    draw = Sampler(tables, seed, Cursor.start([1 / len(tables)] * len(tables))).draw(examples=count * len(tables))
    for index, corpus in enumerate(plan.train):
        yield f"\nExamples from {corpus.name}"
        made = maker(draw[index :: len(tables)])
        for sides in zip(made.source, made.target, made.labels, strict=True):
            texts = plan.info.tokenizer.decode(sides, show_specials=True)
            yield "".join(
                f"  {role}  {text}\n" for role, text in zip(("encoder", "decoder", "labels "), texts, strict=True)
            )
