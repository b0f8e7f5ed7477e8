"""What a run takes from an earlier one: its own, when it resumes, or another's, under `reset_optimizer: false`."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from nmt.checkpoint.checkpoints import Checkpoint
from nmt.checkpoint.schema import RunRecord
from nmt.checkpoint.state import Change, Identity, State
from nmt.config.loading import flatten
from nmt.config.request import Request, with_settings
from nmt.config.schema import Config
from nmt.data.sampler import Cursor
from nmt.data.spec import CorpusSpec
from nmt.errors import ConfigError, RunError

BUDGETS = "train.steps", "train.epochs", "train.minutes"
_BATCH_SIZES = "train.batch_tokens", "train.batch_examples"
_TRAINED_PART = "model.freeze", "model.unfreeze", "model.lora_rank"
_FIXED = (
    "seed",
    "data.dev_size",
    "noise.objective",
    *_TRAINED_PART,
    *(f"tokenizer.{name}" for name in ("vocab_size", "algorithm", "extra_tokens", "character_coverage")),
)
_OFF_IF_NULL = "train.patience", "train.validate_every", "train.save_every", "train.keep_every", "train.select_by"
_PLACES = "output", "device", "data.cache"
# A change in these is no change to the run, or is found through its identity.
_NAMES = (
    "model.init",
    "model.teacher",
    "model.preset",
    "train.reset_optimizer",
    "tokenizer.path",
    "data.train",
    "data.dev",
    "data.accept",
)
_FROM_THE_WEIGHTS = [
    f"model.{name}"
    for name in (
        *("architecture", "preset", "d_model", "heads", "ffn_dim", "encoder_layers", "decoder_layers"),
        *("positions", "activation", "scale_embedding"),
    )
]


def inheritable(saved: RunRecord) -> list[str]:
    return [name for name in flatten(saved.config) if name not in (*_PLACES, *_FROM_THE_WEIGHTS, *saved.automatic)]


def inherited(request: Request, saved: Config, names: Collection[str]) -> Config:
    """The request's settings, with the saved value for each of `names` that it leaves out or leaves to the run."""
    now, before = flatten(request.config), flatten(saved)
    given = {name for name in request.stated if now[name] is not None or name in _OFF_IF_NULL}
    for alternatives in (BUDGETS, _BATCH_SIZES):  # to give one is to replace them all
        if given.intersection(alternatives):
            given.update(alternatives)
    if now["train.optimizer"] not in (None, before["train.optimizer"]):
        given.add("train.lr")  # another optimizer needs a learning rate of its own
    values = {name: before[name] for name in names if name not in given}
    if "generate" in names:
        values["generate"] = before["generate"] | now["generate"]
    return with_settings(request.config, values)


def refuse_other_run(checkpoint: Checkpoint, difference: str) -> NoReturn:
    raise RunError(
        f"{checkpoint.folder.parent.parent} holds a different run: {difference}. "
        "Undo the change to resume that run, or choose a new --output."
    )


def require_same_settings(config: Config, checkpoint: Checkpoint) -> None:
    now, before = flatten(config), flatten(checkpoint.config)
    for name in _FIXED:
        if now[name] != before[name]:
            refuse_other_run(checkpoint, f"its {name} is {before[name]}, not {now[name]}")


def require_same_teacher(config: Config, teacher_hash: str | None, checkpoint: Checkpoint) -> None:
    now, before = config.model.teacher, checkpoint.config.model.teacher
    if teacher_hash != checkpoint.run.identity.teacher_hash:
        changed = f"the weights of its model.teacher, {now}, have changed"
        refuse_other_run(checkpoint, changed if now == before else f"its model.teacher is {before}, not {now}")


def require_same_corpora(corpora: Sequence[CorpusSpec], identity: Identity, checkpoint: Checkpoint) -> None:
    saved = checkpoint.run.identity.train
    if len(saved) != len(identity.train):
        refuse_other_run(checkpoint, f"its data.train has {len(saved)} corpora, not {len(identity.train)}")
    for corpus, (*new_hashes, new_use), (*old_hashes, old_use) in zip(corpora, identity.train, saved, strict=True):
        for text, new_hash, old_hash in zip(corpus.texts, new_hashes, old_hashes, strict=True):
            if new_hash != old_hash:
                refuse_other_run(checkpoint, f"{text} is not the text that it trained on")
        if new_use != old_use:
            refuse_other_run(checkpoint, f"it trained on {corpus.source} as {old_use}, not {new_use}")


def require_usable_optimizer(config: Config, earlier: Checkpoint) -> None:
    now, before, steps = flatten(config), flatten(earlier.config), config.train.steps
    if config.train.optimizer != earlier.config.train.optimizer:
        raise ConfigError(
            f"model.init was trained with {earlier.config.train.optimizer}, whose state is of no use to "
            f"{config.train.optimizer}. Leave out train.optimizer, or train.reset_optimizer."
        )
    if any(now[name] != before[name] for name in _TRAINED_PART):
        raise ConfigError(
            f"model.init's optimizer trained other parameters: one of {', '.join(_TRAINED_PART)} differs. "
            "Set them as in that run, or leave out train.reset_optimizer."
        )
    if steps and steps <= (made := earlier.state.step):
        raise ConfigError(
            f"With train.reset_optimizer: false, train.steps ({steps:,}) counts from the earlier run's start, "
            f"and that run made {made:,} updates. For {steps:,} more, set it to {made + steps}."
        )


def changes_since(checkpoint: Checkpoint, run: RunRecord) -> list[Change]:
    """Every difference between how the checkpoint was trained and how the run would go on."""
    if checkpoint.run.transforms and not run.transforms:
        refuse_other_run(checkpoint, f"it trains with transforms from Python ({', '.join(checkpoint.run.transforms)})")
    before, now = _comparable(checkpoint.run), _comparable(run)
    changes = [
        Change(checkpoint.state.step, name, before[name], now[name]) for name in now if now[name] != before[name]
    ]
    if run.identity.dev != checkpoint.run.identity.dev:
        old, new = ([str(c.source or c.text) for c in record.config.data.dev] for record in (checkpoint.run, run))
        changes.append(Change(checkpoint.state.step, "data.dev", old, new))
    return changes


def _comparable(run: RunRecord) -> dict[str, Any]:
    settings = {name: value for name, value in flatten(run.config).items() if name not in _PLACES + _NAMES}
    for index, corpus in enumerate(run.config.data.train):
        settings |= {f"data.train.{index}.weight": corpus.weight, f"data.train.{index}.noise": corpus.noise}
    del settings["train.micro_batch_tokens"]
    return settings | {"transforms": run.transforms}


def changes_measure(changes: Sequence[Change], dev: Sequence[CorpusSpec]) -> bool:
    """Whether dev scores from before the changes no longer compare with those after."""
    settings: tuple[str, ...] = ("data.dev", "data.max_length", "train.select_by", "generate")
    settings += ("noise.", "transforms") if any(spec.noise for spec in dev) else ()
    return any(change.setting.startswith(settings) for change in changes)


def resumed_state(
    checkpoint: Checkpoint, changes: Sequence[Change], shares: list[float], dev: Sequence[CorpusSpec]
) -> State:
    state = replace(checkpoint.state, cursor=Cursor.start(shares, checkpoint.state.cursor), skipped=0)
    if any(change.setting in BUDGETS for change in changes):
        state.stopped = False
    if changes_measure(changes, dev):
        state.best_metric, state.best_scores, state.start_scores, state.num_bad_validations = [], {}, {}, 0
        state.validated_step, state.validated_progress, state.calibration = 0, 0.0, None
        if state.best_step is not None:
            state.kept = [*state.kept, state.best_step]
            state.best_step = state.best_step if dev else None
    return state


def carried_state(earlier: Checkpoint, identity: Identity, shares: list[float]) -> State:
    """The step and the schedule go on. On the same corpora, so does the data, or the run would only repeat itself."""
    old = earlier.state
    cursor = Cursor.start(shares, old.cursor if identity.train == earlier.run.identity.train else None)
    state = State(cursor, step=old.step, validated_step=old.step)
    return replace(state, warmup_steps=old.warmup_steps, plateaus=old.plateaus, loss_scale=old.loss_scale)
