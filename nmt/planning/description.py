"""A run's choices and corpora, in words."""

from collections.abc import Iterator

import torch

from nmt.data.corpus import Corpus
from nmt.planning.memory import MemoryEstimate, gigabytes
from nmt.planning.plan import Plan
from nmt.runtime.devices import describe
from nmt.tokenizer.prefix import quoted

PROCESS_BYTES = 500_000_000  # Python and torch, or the CUDA context


def describe_run(plan: Plan, device: torch.device, world_size: int, micro_batch_tokens: int) -> Iterator[str]:
    sizes, recipe, model = plan.info.config, plan.recipe, plan.config.model
    memory = MemoryEstimate(plan, device).total(micro_batch_tokens) + PROCESS_BYTES
    yield f"Device   {describe(device)} x {world_size}, {recipe.precision}, about {gigabytes(memory)} of memory each"
    yield (
        f"Model    {sizes.architecture}, {sizes.encoder_layers}+{sizes.decoder_layers} layers "
        f"of width {sizes.d_model}, {sizes.vocab_size:,} ids, {sizes.parameters:,} parameters, "
        f"from {model.init or 'scratch'}"
        + (f", LoRA of rank {model.lora_rank}" if model.lora_rank else "")
        + (f", frozen: {', '.join(model.freeze)}" if model.freeze else "")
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
        + (f"; transforms: {', '.join(plan.record.transforms)}" if plan.transforms else "")
    )


def describe_corpora(plan: Plan) -> Iterator[tuple[Corpus, list[str]]]:
    for corpus, share in zip(plan.corpora.train, plan.shares, strict=True):
        yield corpus, _described(corpus, f"Train    {corpus.name}", f", {share:.1%} of draws")
    for corpus in plan.corpora.dev:
        name = corpus.name if plan.start.dev else "held out from training (data.dev_size sets how many; 0 is none)"
        yield corpus, _described(corpus, f"Dev      {name}")


def _described(corpus: Corpus, heading: str, more: str = "") -> list[str]:
    masked = ", source masked" if corpus.spec.noise else ""
    prefix = f" after {quoted([corpus.spec.prefix])}" if corpus.spec.prefix else ""
    details = (f"         {line}" for line in (*_losses(corpus), *corpus.report))
    return [f"{heading}: {corpus.direction}{prefix}{masked}, {len(corpus):,} examples{more}", *details]


def _losses(corpus: Corpus) -> Iterator[str]:
    """What an imported tokenizer does to the text."""
    for name, store in dict(zip(corpus.spec.texts, (corpus.source, corpus.target), strict=True)).items():
        if store.summary.unknown:
            yield f"{name}: {store.summary.unknown / store.summary.tokens:.2%} of tokens are <unk>"
        yield from (f"{name}: {incident}" for incident in store.summary)
