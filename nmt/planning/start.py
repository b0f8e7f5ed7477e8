"""Where a run starts from. Each kind of start has one function, which ends with the settings that it leads to."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nmt.checkpoint.checkpoints import RECORD, Checkpoint, Checkpoints, damage_in
from nmt.checkpoint.state import Identity
from nmt.config.request import Request, with_settings
from nmt.config.schema import Config
from nmt.data.cache import Cache
from nmt.data.directions import resolve_corpora
from nmt.data.spec import CorpusSpec
from nmt.errors import ConfigError, DataError, ModelError, path_suggestion
from nmt.models.added_characters import start_near_unknown
from nmt.models.config import TransformerConfig
from nmt.models.factory import mapped_weights, sized_for, with_vocab_size
from nmt.models.folder import read_info
from nmt.models.hub import find_model
from nmt.models.info import ModelInfo
from nmt.models.weights import StateDict, weight_files
from nmt.paths import user_path
from nmt.planning import resuming
from nmt.runtime.files import file_hash, key_of
from nmt.tokenizer.prefix import default_prefix, prefixes_for, quoted, spaced
from nmt.tokenizer.storage import load_tokenizer
from nmt.tokenizer.wrapper import Tokenizer

log = logging.getLogger(__name__)

_OPTIMIZER_SETTINGS = "train.optimizer", "train.lr", "train.schedule", "train.warmup_steps", "train.weight_decay"
_CHOSEN_FOR_THE_CORPORA = "train.batch_tokens", "train.batch_examples", "train.r_drop", "model.dropout", "data.augment"


@dataclass(frozen=True)
class InitialModel:
    """A saved model that a run starts from, or learns from."""

    folder: Path
    info: ModelInfo

    def state_dict(self, config: TransformerConfig, tokenizer: Tokenizer) -> StateDict:
        """Its `mapped_weights`, with any tokens that the run adds. Rows that only padded a table are not reused."""
        stored = mapped_weights(self.folder, self.info.config)
        unpadded = sized_for(self.info.config, self.info.tokenizer)
        for sizes in (unpadded, config):
            stored = with_vocab_size(stored, sizes.vocab_size, sizes.source_vocab_size)
        start_near_unknown(stored, self.info.tokenizer, tokenizer)
        return stored


@dataclass(frozen=True, kw_only=True)
class Start:
    config: Config  # the request, with what it inherits from an earlier run
    train: list[CorpusSpec]
    dev: list[CorpusSpec]
    identity: Identity
    tokenizer: Tokenizer | None  # None: one is built
    model: InitialModel | None  # None: the weights are drawn at random
    teacher: InitialModel | None = None
    resumed: Checkpoint | None = None  # the run's own
    carried: Checkpoint | None = None  # another run's, whose optimizer this one takes over


def find_start(request: Request, resumed: Checkpoint | None, cache: Cache) -> Start:
    if resumed:
        return _resumed_start(request, resumed, cache)
    if not request.config.train.reset_optimizer:
        return _carried_start(request, cache)
    return _fresh_start(request.config, _init_path(request.config), cache)


def _fresh_start(config: Config, init_path: Path | None, cache: Cache) -> Start:
    """From scratch, or from a model's weights with a new optimizer."""
    model = InitialModel(init_path, read_info(init_path)) if init_path else None
    teacher, teacher_hash = _teacher(config)
    tokenizer = _tokenizer(config.tokenizer.path, model) or (teacher.info.tokenizer if teacher else None)
    languages = tokenizer.languages if tokenizer else []

    def models_prefix(index: int, spec: CorpusSpec) -> str:
        name, owner = (config.model.teacher, teacher) if teacher else (config.model.init, model)
        choices = prefixes_for(owner.info.prefixes, spec.direction) if owner else []
        if prefix := default_prefix(choices, f"{spec.direction} in {name}", "with --prefix or `prefix`"):
            log.info(f"Putting the model's prefix {quoted([prefix])} before each line of {spec.source}.")
        return prefix

    train, dev = resolve_corpora(config.data, languages, tokenizer, unstated_prefix=models_prefix)
    prints = _fingerprints(train, cache), _fingerprints(dev, cache)
    identity = Identity(_weights_hash(init_path), languages, *prints, teacher_hash)
    return Start(
        config=config, train=train, dev=dev, identity=identity, tokenizer=tokenizer, model=model, teacher=teacher
    )


def _carried_start(request: Request, cache: Cache) -> Start:
    """From another run's checkpoint, with its optimizer, its schedule and its step."""
    carried = Checkpoint.read(_checkpoint_path(str(request.config.model.init)))
    fresh = _fresh_start(request.config, carried.folder, cache)
    same_corpora = fresh.identity.train == carried.run.identity.train
    names: tuple[str, ...] = _OPTIMIZER_SETTINGS + (_CHOSEN_FOR_THE_CORPORA if same_corpora else ())
    names += ("data.dev_size",) if same_corpora and not carried.config.data.dev else ()
    config = resuming.inherited(request, carried.config, names)
    resuming.require_usable_optimizer(config, carried)
    return replace(fresh, config=config, carried=carried)


def _resumed_start(request: Request, resumed: Checkpoint, cache: Cache) -> Start:
    """From the run's own checkpoint. Whatever the request leaves out stays as it was."""
    saved = resumed.run
    config = resuming.inherited(request, saved.config, resuming.inheritable(saved))
    if "data.dev" in request.stated and config.data.dev:  # the size applies only where no dev set is given
        config = with_settings(config, {"data.dev_size": saved.config.data.dev_size})
    resuming.require_same_settings(config, resumed)
    # Under its old name, the initial model need not exist any more: the checkpoint has all that came from it.
    if config.model.init != saved.config.model.init and _weights_hash(_init_path(config)) != saved.identity.init_hash:
        resuming.refuse_other_run(resumed, f"its model.init is {saved.config.model.init}, not {config.model.init}")
    teacher, teacher_hash = _teacher(config)
    resuming.require_same_teacher(config, teacher_hash, resumed)

    model, path = InitialModel(resumed.folder, read_info(resumed.folder)), config.tokenizer.path
    is_gone = path == saved.config.tokenizer.path and not user_path(path or "").exists()
    tokenizer = _tokenizer(None if is_gone else path, model)
    prefixes = {index: spaced(corpus.prefix) for index, corpus in enumerate(saved.config.data.train)}
    try:
        train, dev = resolve_corpora(
            config.data,
            saved.identity.languages,
            tokenizer,
            saved.train_directions,
            unstated_prefix=lambda index, spec: prefixes.get(index, ""),
        )
        prints = _fingerprints(train, cache), _fingerprints(dev, cache)
    except DataError as error:
        if config.data.dev and "data.dev" not in request.stated:
            raise DataError(f"{error} The run keeps its dev sets: give them again, or data.dev=[] for none.") from None
        raise
    identity = Identity(saved.identity.init_hash, saved.identity.languages, *prints, teacher_hash)
    resuming.require_same_corpora(train, identity, resumed)
    return Start(
        config=config,
        train=train,
        dev=dev,
        identity=identity,
        tokenizer=tokenizer,
        model=model,
        teacher=teacher,
        resumed=resumed,
    )


def _init_path(config: Config) -> Path | None:
    if not config.model.init:
        return None
    return find_model(config.model.init) if config.train.reset_optimizer else _checkpoint_path(config.model.init)


def _teacher(config: Config) -> tuple[InitialModel | None, str | None]:
    """With the hash of its weights."""
    if not config.model.teacher:
        return None, None
    try:
        folder = find_model(config.model.teacher)
    except ModelError as error:
        raise ModelError(f"model.teacher: {error}") from None
    return InitialModel(folder, read_info(folder)), _weights_hash(folder)


def _checkpoint_path(name: str) -> Path:
    path = user_path(name)
    if (path / RECORD).exists() and not damage_in(path):
        return path
    if newest := Checkpoints(path).newest_intact():
        return newest.folder
    raise ConfigError(
        f"train.reset_optimizer: false needs an optimizer, but model.init ({path}) has no intact checkpoint. "
        f"Name a run folder or one of its checkpoints.{path_suggestion(path)}"
    )


def _weights_hash(folder: Path | None) -> str | None:
    return key_of([file_hash(file) for file in weight_files(folder)]) if folder else None


def _tokenizer(path: str | None, model: InitialModel | None) -> Tokenizer | None:
    named = load_tokenizer(user_path(path)) if path else None
    if named and model and not (own := model.info.tokenizer).extends(named):
        raise ConfigError(
            f"tokenizer.path ({path}, hash {named.hash[:12]}) is not the tokenizer of {model.folder} (hash "
            f"{own.hash[:12]}), whose weights fit no other. Name that model's own, or train a new model."
        )
    return model.info.tokenizer if model else named


def _fingerprints(corpora: Sequence[CorpusSpec], cache: Cache) -> list[list[str]]:
    """Checkpoints record these, so their wording is part of the format."""
    prints = []
    for corpus in corpora:
        use = f"{corpus.direction.source} -> {corpus.direction.target} ({corpus.direction.task})"
        use += " in documents" if corpus.documents else ""
        use += " in synthetic pairs" if corpus.synthetic else ""
        use += f" after {corpus.prefix!r}" if corpus.prefix else ""
        prints.append([*map(cache.text_hash, corpus.texts), use])
    return prints
