"""A run's choices, corpora and outcome, in words."""

import shlex
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import torch

from nmt.data.corpus import Corpus
from nmt.planning.plan import Plan
from nmt.runtime.devices import describe
from nmt.training.monitor import format_scores
from nmt.training.preflight import expected_bytes, gigabytes

PROCESS_BYTES = 500_000_000  # Python and torch, or the CUDA context


def describe_run(plan: Plan, device: torch.device, processes: int, micro_batch_tokens: int) -> Iterator[str]:
    shape, train, model = plan.info.config, plan.config.train, plan.config.model
    memory = expected_bytes(plan, device, micro_batch_tokens) + PROCESS_BYTES
    yield f"Device   {describe(device)} x {processes}, {train.precision}, about {gigabytes(memory)} of memory each"
    yield (
        f"Model    {shape.architecture}, {shape.encoder_layers}+{shape.decoder_layers} layers "
        f"of width {shape.d_model}, {shape.vocab_size:,} ids, {shape.parameters:,} parameters, "
        f"from {model.init or 'scratch'}"
        + (f", LoRA of rank {model.lora_rank}" if model.lora_rank else "")
        + (f", frozen: {', '.join(model.freeze)}" if model.freeze else "")
    )
    batch = f"{train.batch_tokens:,} target tokens" if train.batch_tokens else f"{train.batch_examples:,} examples"
    limits = f"{micro_batch_tokens:,} tokens a micro-batch and {plan.info.max_length:,} an example"
    yield f"Batches  {batch} an update; at most {limits}"
    budgets = (f"{size:,.10g} {unit}" for unit in ("steps", "epochs", "minutes") if (size := getattr(train, unit)))
    warmup = "a tenth of the time" if plan.state.warmup_steps is None else f"{plan.state.warmup_steps:,} updates"
    yield (
        f"Recipe   {' or '.join(budgets)}; {train.optimizer} at {train.lr:g}, warm-up for {warmup}, "
        f"then {train.schedule}; dropout {model.dropout:g}, weight decay {train.weight_decay:g}"
        + (f", R-Drop {train.r_drop:g}" if train.r_drop else "")
    )


def describe_corpora(plan: Plan) -> Iterator[tuple[Corpus, list[str]]]:
    shares = [f", {share:.1%} of draws" for share in plan.state.cursor.shares]
    for corpus, share in [*zip(plan.train, shares, strict=True), *((corpus, "") for corpus in plan.dev)]:
        role, masked = "Train" if share else "Dev", ", source masked" if corpus.spec.noise else ""
        heading = f"{role:8} {corpus.name}: {corpus.direction}{masked}, {len(corpus):,} examples{share}"
        yield corpus, [heading, *(f"         {line}" for line in (*_losses(corpus), *corpus.report))]


def _losses(corpus: Corpus) -> Iterator[str]:
    """What an imported tokenizer does to the text."""
    for name, store in dict(zip(corpus.spec.texts, (corpus.source, corpus.target), strict=True)).items():
        if store.summary.unknown:
            yield f"{name}: {store.summary.unknown / store.summary.tokens:.2%} of tokens are <unk>"
        yield from (f"{name}: {incident}" for incident in store.summary)


def describe_end(plan: Plan, out_of_patience: bool, run: Path, device: torch.device) -> Iterator[str]:
    state, first, folder = plan.state, plan.info.directions[0], shlex.quote(str(run))
    why = f"train.patience ran out after {state.stale} validations" if out_of_patience else "the budget is spent"
    memory = (
        f", in at most {gigabytes(torch.cuda.max_memory_allocated())} of GPU memory" if device.type == "cuda" else ""
    )
    yield f"Finished at step {state.step:,} after {timedelta(seconds=round(state.seconds))}{memory}: {why}."
    best = (
        f"best model, of step {state.best_step:,} ({format_scores(state.best_scores)})" if state.best_step else "model"
    )
    yield f"{run / 'model'} holds the {best}."
    if first.task == "denoise":
        yield f"Next: nmt finetune --init {folder} --source FILE --target FILE --output DIR"
    else:
        several = sum(direction.task != "denoise" for direction in plan.info.directions) > 1
        yield f"Next: nmt generate {folder} --input FILE" + f" --from {first.source} --to {first.target}" * several
