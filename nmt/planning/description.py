"""A run's choices and corpora, in words."""

import shlex
from collections.abc import Iterable, Iterator

import torch

from nmt.data.cache import Cache
from nmt.data.checks.findings import Findings, findings_of
from nmt.data.corpus import Corpus
from nmt.in_memory import InMemoryText
from nmt.planning.memory import MemoryEstimate, gigabytes
from nmt.planning.plan import Plan
from nmt.runtime.devices import describe
from nmt.tokenizer.languages import UNNAMED, language_of
from nmt.tokenizer.prefix import quoted

PROCESS_BYTES = 500_000_000  # Python and torch, or the CUDA context

CHECKED_AT_START = 3_000_000  # lines of a corpus, so that the checks do not hold up the start of a run


def describe_run(
    plan: Plan, device: torch.device, world_size: int, micro_batch_tokens: int, sharded: bool = False
) -> Iterator[str]:
    sizes, recipe, model = plan.info.config, plan.recipe, plan.config.model
    memory = MemoryEstimate(plan, device, world_size if sharded else 1).total(micro_batch_tokens) + PROCESS_BYTES
    processes = f"{describe(device)} x {world_size}{', sharded' * sharded}"
    yield f"Device   {processes}, {recipe.precision}, about {gigabytes(memory)} of memory each"
    yield (
        f"Model    {sizes.architecture}, {sizes.encoder_layers}+{sizes.decoder_layers} layers "
        f"of width {sizes.d_model}, {sizes.vocab_size:,} ids, {sizes.parameters:,} parameters, "
        f"from {model.init or 'scratch'}"
        + (f", LoRA of rank {model.lora_rank}" if model.lora_rank else "")
        + (f", frozen: {', '.join(model.freeze)}" if model.freeze else "")
    )
    if plan.teacher:
        train = plan.config.train
        yield (
            f"Teacher  {model.teacher}, {plan.teacher.parameters:,} parameters, for {train.distillation_weight:.0%} "
            f"of the loss, at temperature {train.distillation_temperature:g}"
        )
    batch = f"{recipe.batch.tokens:,} target tokens" if recipe.batch.tokens else f"{recipe.batch.examples:,} examples"
    limits = f"{micro_batch_tokens:,} tokens a micro-batch and {plan.info.max_length:,} an example"
    yield f"Batches  {batch} an update; at most {limits}"
    budgets = (f"{size:,.10g} {unit}" for unit, size in vars(recipe.budget).items() if size)
    warmup = "a tenth of the time" if recipe.timed_warmup else f"{recipe.warmup_steps:,} updates"
    yield (
        f"Recipe   {' or '.join(budgets)}; {recipe.optimizer} at lr {recipe.lr:g}, warm-up for {warmup}, "
        f"then {recipe.schedule}; dropout {recipe.dropout:g}, weight decay {recipe.weight_decay:g}"
        + (f", R-Drop {recipe.r_drop:g}" if recipe.r_drop else "")
        + (f"; augmented with {', '.join(recipe.augment)}" if recipe.augment else "")
        + (f"; transforms: {', '.join(plan.record.transforms)}" if plan.transforms else "")
    )


def describe_corpora(plan: Plan, *, in_full: bool = False) -> Iterator[tuple[Corpus, list[str]]]:
    """`in_full` adds the faults that are too few to matter, and checks every line of however long a corpus."""
    train, dev = plan.corpora.train, plan.corpora.dev
    checked = [*train, *dev] if plan.start.dev else train
    findings = findings_of(checked, Cache(plan.config.data.cache), None if in_full else CHECKED_AT_START)
    for corpus, share in zip(train, plan.shares, strict=True):
        found = next(findings)
        notes = [*_faults(found, in_full), *_cleaning_command(corpus, found)]
        if found.lines < corpus.source.lines:
            notes.append(f"the first {found.lines:,} lines were checked for faults; nmt inspect checks all")
        yield corpus, _described(corpus, f"Train    {corpus.name}", notes, f", {share:.1%} of draws")
    for corpus in dev:
        if plan.start.dev:
            yield corpus, _described(corpus, f"Dev      {corpus.name}", _faults(next(findings), in_full))
        else:
            yield corpus, _described(corpus, "Dev      held out from training (data.dev_size sets how many; 0 is none)")


def _described(corpus: Corpus, heading: str, notes: Iterable[str] = (), more: str = "") -> list[str]:
    masked = ", source masked" if corpus.spec.noise else ""
    prefix = f" after {quoted([corpus.spec.prefix])}" if corpus.spec.prefix else ""
    details = (f"         {line}" for line in (*_losses(corpus), *corpus.report, *notes))
    return [f"{heading}: {corpus.direction}{prefix}{masked}, {len(corpus):,} examples{more}", *details]


def _faults(findings: Findings, in_full: bool) -> Iterator[str]:
    if findings.swapped:
        yield findings.swapped
    yield from findings.faults
    if in_full and findings.trifles:
        yield f"too few to matter: {'; '.join(findings.trifles)}"


def _cleaning_command(corpus: Corpus, findings: Findings) -> Iterator[str]:
    spec, direction = corpus.spec, corpus.direction
    if not findings.faults or spec.monolingual:
        return
    if any(isinstance(text, InMemoryText) for text in spec.texts):
        yield "To mend these, call nmt.clean on the source and the target."
        return
    words = ["nmt", "clean", "--source", str(spec.source), "--target", str(spec.target), "--output", "cleaned"]
    for option, text, code in (("--from", spec.source, direction.source), ("--to", spec.target, direction.target)):
        words += [option, code] if code not in (language_of(str(text)), UNNAMED) else []
    words += ["--task", direction.task] if direction.source == direction.target or spec.task.compresses else []
    yield f"To mend these: {shlex.join(words)}"


def _losses(corpus: Corpus) -> Iterator[str]:
    """What an imported tokenizer does to the text."""
    for name, store in dict(zip(corpus.spec.texts, (corpus.source, corpus.target), strict=True)).items():
        if store.summary.unknown:
            yield f"{name}: {store.summary.unknown / store.summary.tokens:.2%} of tokens are <unk>"
        yield from (f"{name}: {incident}" for incident in store.summary)
