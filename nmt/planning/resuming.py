"""What a run takes from an earlier one: its own, when it resumes, or another's, under `reset_optimizer: false`."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from nmt.checkpoint.checkpoints import RECORD, Checkpoint, Checkpoints, Identity, damage_in
from nmt.checkpoint.state import State
from nmt.config.loading import flatten, with_defaults
from nmt.config.schema import Config, TrainConfig
from nmt.data.sampler import Cursor
from nmt.data.spec import CorpusSpec
from nmt.errors import ConfigError, RunError, path_suggestion
from nmt.models.hub import find_model
from nmt.models.weights import weight_files
from nmt.runtime.files import file_hash, key_of

log = logging.getLogger(__name__)

_BUDGETS, _BATCH_SIZES = ("steps", "epochs", "minutes"), ("batch_tokens", "batch_examples")
_TRAINED_PART = ("model.freeze", "model.unfreeze", "model.lora_rank")


def with_saved_choices(config: Config, saved: Config) -> Config:
    """Fills what the settings leave open with what the run chose at its start."""
    config = with_saved_recipe(config, saved)
    train = with_defaults(with_saved_schedule(config.train, saved.train), label_smoothing=saved.train.label_smoothing)
    train = _with_saved_unless_given(train, saved.train, _BUDGETS)
    data = with_defaults(config.data, max_length=saved.data.max_length, temperature=saved.data.temperature)
    tokenizer = with_defaults(config.tokenizer, vocab_size=saved.tokenizer.vocab_size)
    return replace(config, train=train, data=data, tokenizer=tokenizer)


def with_saved_recipe(config: Config, saved: Config) -> Config:
    """The choices that were made to suit the corpora."""
    train = with_defaults(_with_saved_unless_given(config.train, saved.train, _BATCH_SIZES), r_drop=saved.train.r_drop)
    return replace(config, train=train, model=with_defaults(config.model, dropout=saved.model.dropout))


def _with_saved_unless_given(train: TrainConfig, saved: TrainConfig, alternatives: tuple[str, ...]) -> TrainConfig:
    if any(getattr(train, name) for name in alternatives):
        return train
    return replace(train, **{name: getattr(saved, name) for name in alternatives})


def with_saved_schedule(train: TrainConfig, saved: TrainConfig) -> TrainConfig:
    names = "optimizer", "schedule", "warmup_steps", "weight_decay"
    train = with_defaults(train, **{name: getattr(saved, name) for name in names})
    return with_defaults(train, lr=saved.lr) if train.optimizer == saved.optimizer else train


def initial_weights(config: Config) -> Path | None:
    """The folder that a new run's weights come from. With the optimizer carried over, that is a checkpoint."""
    if not config.model.init:
        return None
    if config.train.reset_optimizer:
        return find_model(config.model.init)
    path = Path(config.model.init).expanduser()
    if (path / RECORD).exists() and not damage_in(path):
        return path
    if newest := Checkpoints(path).newest_intact():
        return newest.folder
    raise ConfigError(
        f"train.reset_optimizer: false needs an optimizer, but model.init ({path}) has no intact checkpoint. "
        f"Name a run folder or one of its checkpoints.{path_suggestion(path)}"
    )


def weights_hash(folder: Path | None) -> str | None:
    return key_of([file_hash(file) for file in weight_files(folder)]) if folder else None


def refuse_other_run(checkpoint: Checkpoint, difference: str) -> NoReturn:
    raise RunError(
        f"{checkpoint.folder.parent.parent} holds a different run: {difference}. "
        "Undo the change to resume that run, or choose a new --output."
    )


def require_same_start(config: Config, checkpoint: Checkpoint) -> None:
    saved = checkpoint.config
    if config.seed != saved.seed:
        refuse_other_run(checkpoint, f"its seed is {saved.seed}, not {config.seed}")
    if config.tokenizer.vocab_size not in (None, saved.tokenizer.vocab_size):
        refuse_other_run(checkpoint, f"its tokenizer.vocab_size is {saved.tokenizer.vocab_size}")
    now, before = flatten(config), flatten(saved)
    for name in (*_TRAINED_PART, "tokenizer.algorithm", "tokenizer.extra_tokens", "tokenizer.character_coverage"):
        if now[name] != before[name]:
            refuse_other_run(checkpoint, f"its {name} is {before[name]}, not {now[name]}")
    if saved.tokenizer.path and not (config.tokenizer.path or config.model.init):
        refuse_other_run(checkpoint, f"its tokenizer.path is {saved.tokenizer.path}")
    # Under its old name, the initial model need not exist any more: the checkpoint has all that came from it.
    if config.model.init != saved.model.init:
        weights = initial_weights(config)
        if weights_hash(weights) != checkpoint.identity.weights:
            refuse_other_run(checkpoint, f"its model.init is {saved.model.init}, not {config.model.init}")


def require_same_corpora(corpora: list[CorpusSpec], identity: Identity, checkpoint: Checkpoint) -> None:
    saved = checkpoint.identity.train
    if len(saved) != len(identity.train):
        refuse_other_run(checkpoint, f"its data.train has {len(saved)} corpora, not {len(identity.train)}")
    for corpus, now, then in zip(corpora, identity.train, saved, strict=True):
        for file, new_hash, old_hash in zip(corpus.texts, now, then, strict=False):
            if new_hash != old_hash:
                refuse_other_run(checkpoint, f"{file} is not the text that it trained on")
        if now != then:
            refuse_other_run(checkpoint, f"it trained on {corpus.source} as {then[-1]}, not {now[-1]}")


def resumed_state(config: Config, identity: Identity, shares: list[float], checkpoint: Checkpoint) -> State:
    before, now = flatten(checkpoint.config), flatten(config)
    for name, value in now.items():
        if value != before[name] and name not in ("output", "data.train", "data.dev", "train.micro_batch_tokens"):
            log.info(f"{name} changes from {before[name]} to {value}.")
    if any(now[f"train.{name}"] != before[f"train.{name}"] for name in _BUDGETS):
        log.info("The model and the recipe stay as chosen for the first budget. A new --output would choose afresh.")
    state = replace(checkpoint.state, cursor=Cursor.start(shares, checkpoint.state.cursor), skipped=0)
    if identity.dev != checkpoint.identity.dev or any(
        now[key] != before[key] for key in ("train.select_by", "generate")
    ):
        state = replace(state, best_figure=[], best_scores={}, stale=0, validated_step=0, validated_progress=0.0)
        if best := state.best_step:
            log.info(
                f"The dev sets or their measure changed. The checkpoint of step {best:,}, the best so far, is kept."
            )
            state = replace(state, kept=[*state.kept, best], best_step=best if identity.dev else None)
    return state


def carried_state(config: Config, identity: Identity, shares: list[float], earlier: Checkpoint) -> State:
    """The step and the schedule go on. On the same corpora, so does the data, or the run would only repeat itself."""
    train, old = config.train, earlier.state
    if train.optimizer != earlier.config.train.optimizer:
        raise ConfigError(
            f"model.init was trained with {earlier.config.train.optimizer}, whose state is of no use to "
            f"{train.optimizer}. Leave out train.optimizer, or train.reset_optimizer."
        )
    if any(flatten(config)[name] != flatten(earlier.config)[name] for name in _TRAINED_PART):
        raise ConfigError(
            f"model.init's optimizer trained other parameters: one of {', '.join(_TRAINED_PART)} differs. "
            "Set them as in that run, or leave out train.reset_optimizer."
        )
    if train.steps and train.steps <= old.step:
        raise ConfigError(
            f"With train.reset_optimizer: false, train.steps ({train.steps:,}) counts from the earlier run's start, "
            f"and that run made {old.step:,} updates. For {train.steps:,} more, set it to {old.step + train.steps}."
        )
    cursor = Cursor.start(shares, old.cursor if identity.train == earlier.identity.train else None)
    state = State(cursor, step=old.step, validated_step=old.step)
    return replace(state, warmup_steps=old.warmup_steps, plateaus=old.plateaus, loss_scale=old.loss_scale)
