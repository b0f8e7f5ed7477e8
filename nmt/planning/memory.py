"""Checks that the machine can hold the run before anything is allocated, so that it fails at once or not at all."""

import shutil
from functools import cached_property
from pathlib import Path

import torch

from nmt.checkpoint.checkpoints import Checkpoints
from nmt.errors import RunError
from nmt.models.config import TransformerConfig
from nmt.models.distillation import teacher_dtype
from nmt.models.loss import TILE_LOGITS, block_rows
from nmt.models.packing import LENGTH_STEP
from nmt.models.trainable import trainable_parameters
from nmt.planning.plan import Plan
from nmt.runtime.devices import DTYPES, free_memory

MAX_MICRO_BATCH_TOKENS = {"cpu": 4096, "cuda": 65536}  # larger micro-batches are no faster
USABLE_MEMORY = 0.85  # the rest is for fragmentation and for what the estimates miss
OPTIMIZER_BYTES = 8  # per parameter: AdamW's two moments, or Muon's one and its workspace


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.2f} GB"


def micro_batch_too_large(tokens: int) -> RunError:
    return RunError(
        f"A micro-batch of {tokens:,} tokens does not fit in memory. "
        "Lower train.micro_batch_tokens or data.max_length, or set train.recompute=true."
    )


def _trained_parameters(plan: Plan) -> int:
    model, settings = plan.info.config, plan.config.model
    rows = len(plan.corpora.used_ids) * (1 if model.tied_output else 2) if settings.lora_rank else 0
    return trainable_parameters(model, settings) + rows * model.d_model


def _gathered_parameters(model: TransformerConfig) -> int:
    layer = model.layer_parameters // (model.encoder_layers + model.decoder_layers)
    return model.parameters - model.layer_parameters + 2 * layer


class MemoryEstimate:
    """Of one process, in bytes. With several `shards`, the model is split among that many."""

    def __init__(self, plan: Plan, device: torch.device, shards: int = 1) -> None:
        self._plan, self._device, self._shards = plan, device, shards

    @cached_property
    def persistent(self) -> int:
        """Weights, gradients and optimizer state, and any teacher's weights."""
        plan, model = self._plan, self._plan.info.config
        whole = 4 * model.parameters + (4 + OPTIMIZER_BYTES) * _trained_parameters(plan)
        if self._shards > 1:  # the tables and two layers are gathered at a time, and have gradients
            return whole // self._shards + 8 * _gathered_parameters(model) + self._teacher_weights
        in_half = model.layer_parameters if plan.config.model.lora_rank and plan.recipe.precision != "fp32" else 0
        return whole - 2 * in_half + self._teacher_weights

    @property
    def _teacher_weights(self) -> int:
        if not (teacher := self._plan.teacher):
            return 0
        parameters = teacher.parameters
        if self._shards > 1:
            parameters = teacher.layer_parameters // self._shards + _gathered_parameters(teacher)
        return teacher_dtype(teacher, DTYPES[self._plan.recipe.precision]).itemsize * parameters

    @cached_property
    def fixed(self) -> int:
        """With what any micro-batch adds: the weights' casts, the loss's block of logits, and the table's gradient."""
        model, device, config = self._plan.info.config, self._device, self._plan.config
        value_bytes, table = DTYPES[self._plan.recipe.precision].itemsize, model.vocab_size * model.d_model
        keeps_casts = value_bytes == 2 and not (config.model.lora_rank or config.train.recompute or self._shards > 1)
        casts = 2 * model.layer_parameters if keeps_casts else 0
        logits = value_bytes * block_rows(model.vocab_size, model.d_model, device) * model.vocab_size
        # The fp32 tiles of logits are gone by the time that a block's part of the table's gradient is made.
        tiles = 8 * TILE_LOGITS[device.type]
        if self._plan.teacher:  # it has a block of logits too, and its tiles are beside the student's
            tiles = logits + 3 * tiles
        return self.persistent + casts + logits + 6 * table + max(2 * table, tiles)

    @cached_property
    def per_token(self) -> int:
        """The activations of one source token and one target token, estimated from above."""
        plan, model, dropout = self._plan, self._plan.info.config, self._plan.info.dropout
        scores = 0  # only the CPU's eager attention keeps them
        if self._device.type == "cpu":
            scores = (plan.corpora.longest + LENGTH_STEP) * model.heads * (3 if dropout.attention_dropout else 1)
        attention = 2 * model.d_model + 7 * model.attention_dim + scores
        ffn_copies = 2 + 2 * model.gated_ffn + bool(dropout.activation_dropout)
        encoder_layer = attention + 3 * model.d_model + ffn_copies * model.ffn_dim
        decoder_layer = encoder_layer + attention
        kept = model.encoder_layers * encoder_layer + model.decoder_layers * decoder_layer
        if plan.config.train.recompute:
            kept = decoder_layer + (model.encoder_layers + model.decoder_layers) * model.d_model
        values = plan.recipe.forward_passes * (kept + decoder_layer)
        if teacher := plan.teacher:  # it goes first and keeps only its output, so one of its layers is the most at once
            its_layer = 4 * teacher.d_model + 7 * teacher.attention_dim + 3 * teacher.ffn_dim
            its_scores = 2 * (plan.corpora.longest + LENGTH_STEP) * teacher.heads if scores else 0
            values = max(values + plan.recipe.forward_passes * teacher.d_model, its_layer + its_scores)
        return (4 if plan.recipe.precision == "fp32" else 3) * values

    def total(self, micro_batch_tokens: int) -> int:
        """What a long run adds to its process. On a CPU, freed memory that is kept for speed fragments."""
        return self.fixed + micro_batch_tokens * self.per_token * (2 if self._device.type == "cpu" else 1)

    def wanted_micro_batch(self, world_size: int) -> int:
        """The size to try first: the one given or used before, but no more than an update can fill."""
        plan, earlier = self._plan, self._plan.start.resumed or self._plan.start.carried
        size = plan.config.train.micro_batch_tokens or (earlier and earlier.config.train.micro_batch_tokens)
        per_epoch = sum(max(c.report.source_tokens, c.report.target_tokens) for c in plan.corpora.train)
        per_update = per_epoch / plan.recipe.batch.updates_per_epoch(plan.corpora)
        useful = int(1.25 * per_update / world_size) + plan.info.max_length
        return max(min(size or MAX_MICRO_BATCH_TOKENS[self._device.type], useful), plan.corpora.longest)

    def fitting_micro_batch(self, world_size: int) -> int:
        """The largest size that should fit. A run for which none can is refused."""
        plan, model, free = self._plan, self._plan.info.config, free_memory(self._device)
        # A GPU reports a lack of memory, so there the dry run decides all but the hopeless cases.
        on_cpu = self._device.type == "cpu"
        spare = USABLE_MEMORY * free - self.fixed if on_cpu else USABLE_MEMORY * (free - self.fixed)
        room = int(spare / self.per_token)
        if room <= 0 and (on_cpu or self.persistent > free):
            embeddings_dominate = 2 * model.vocab_size * model.d_model > model.parameters
            culprit = (
                f"the vocabulary of {model.vocab_size:,} (tokenizer.vocab_size) or " if embeddings_dominate else ""
            )
            beside = f" beside a teacher of {plan.teacher.parameters:,}" if plan.teacher else ""
            raise RunError(
                f"Training {model.parameters:,} parameters{beside} needs {gigabytes(self.fixed)} of memory per "
                f"process, but {self._device.type} has {gigabytes(free)} free. Reduce {culprit}model.d_model "
                f"({model.d_model:,}), model.ffn_dim ({model.ffn_dim:,}) or the number of layers, or shard the model "
                "among more processes."
            )
        wanted = self.wanted_micro_batch(world_size)
        tokens = wanted if plan.config.train.micro_batch_tokens else max(min(wanted, room), plan.corpora.longest)
        if tokens > room and on_cpu:
            raise micro_batch_too_large(tokens)
        return tokens


def needs_sharding(plan: Plan, device: torch.device, world_size: int) -> bool:
    """A single process has none to share with."""
    if world_size == 1 or plan.config.train.sharding != "auto":
        return world_size > 1 and plan.config.train.sharding == "fsdp"
    estimate, ddp_buckets = MemoryEstimate(plan, device), 4 * _trained_parameters(plan)
    return estimate.total(plan.corpora.longest) + ddp_buckets > USABLE_MEMORY * free_memory(device)


def check_disk(plan: Plan, run: Path) -> None:
    model, settings = plan.info.config, plan.config.model
    weights, under_adapters = 4 * model.parameters, 4 * model.layer_parameters if settings.lora_rank else 0
    checkpoint = weights + OPTIMIZER_BYTES * _trained_parameters(plan) + under_adapters
    checkpoints = max(plan.config.train.keep + 2 - len(Checkpoints(run).steps()), 1)  # the best, and one being written
    needed, free = checkpoints * checkpoint + 2 * weights, shutil.disk_usage(run).free
    if needed > free:
        raise RunError(
            f"Checkpoints need {gigabytes(needed)}, but the disk of {run} has {gigabytes(free)} free. "
            "Free some space, lower train.keep or choose another --output."
        )
