"""From settings to a plan: every choice made and every file read and checked, before any weight is allocated."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import torch

from nmt.checkpoint.checkpoints import Checkpoint, Identity
from nmt.checkpoint.state import State
from nmt.config.loading import with_defaults
from nmt.config.schema import Config, TrainConfig
from nmt.data.cache import Cache
from nmt.data.corpus import TOO_LONG, Corpus
from nmt.data.directions import resolve_corpora
from nmt.data.examples import ExampleMaker
from nmt.data.overlap import note_overlap
from nmt.data.sampler import Cursor, sampling_shares
from nmt.data.spec import CorpusSpec, languages_of
from nmt.data.vocabulary import cached_tokenizer
from nmt.errors import ConfigError, DataError
from nmt.models.config import PRESETS, TransformerConfig, requested_sizes
from nmt.models.folder import ModelInfo, read_info
from nmt.models.trainable import trainable_parameters
from nmt.models.transformer import DropoutConfig
from nmt.planning import defaults, resuming
from nmt.planning.budget import Budget
from nmt.planning.model_info import describe_model
from nmt.tokenizer.storage import load_tokenizer
from nmt.tokenizer.wrapper import Tokenizer

log = logging.getLogger(__name__)

MAX_SHARE_LOST = 0.1


@dataclass(frozen=True)
class Plan:
    config: Config  # with all choices filled in but the micro-batch size, which takes a rehearsal
    info: ModelInfo
    train: list[Corpus]
    dev: list[Corpus]
    identity: Identity
    state: State
    weights: Path | None  # a model folder; None starts from scratch
    saved_config: TransformerConfig | None  # of those weights, which may lack new language tags
    continues: Checkpoint | None  # whose optimizer the run goes on with

    @property
    def longest(self) -> int:
        """The longest side of any training example, before noise."""
        return _longest(self.train)

    @cached_property
    def trained_parameters(self) -> int:
        return trainable_parameters(self.info.config, self.config.model)

    def example_maker(self, corpora: Sequence[Corpus], seed: int) -> ExampleMaker:
        return ExampleMaker(corpora, self.info.tokenizer, self.config.noise, self.info.max_length, seed)


def make_plan(
    config: Config, command: defaults.Command, device: torch.device, resumed: Checkpoint | None, flops: float = 0.0
) -> Plan:
    """`flops` is what all processes sustain, for a budget in minutes."""
    if resumed:
        resuming.require_same_start(config, resumed)
        config = resuming.with_saved_choices(config, resumed.config)
    weights = resumed.folder if resumed else resuming.initial_weights(config)
    carried = Checkpoint.read(weights) if weights and not resumed and not config.train.reset_optimizer else None
    if carried:
        config = replace(config, train=resuming.with_saved_schedule(config.train, carried.config.train))
    config = defaults.command_defaults(config, command)

    cache, saved = Cache(config.data.cache), read_info(weights) if weights else None
    tokenizer = _given_tokenizer(config, saved, weights, resumed)
    languages = resumed.identity.languages if resumed else tokenizer.languages if tokenizer else []
    specs, dev_specs = resolve_corpora(config.data, languages, tokenizer)
    listed = {"train": [spec.to_config() for spec in specs], "dev": [spec.to_config() for spec in dev_specs]}
    config = replace(config, data=replace(config.data, **cast(Any, listed)))
    origin = resumed.identity.weights if resumed else resuming.weights_hash(weights)
    identity = Identity(origin, languages, _fingerprints(specs, cache), _fingerprints(dev_specs, cache))
    if resumed:
        resuming.require_same_corpora(specs, identity, resumed)
    elif carried and carried.identity.train == identity.train:
        config = resuming.with_saved_recipe(config, carried.config)

    config, tokenizer = _complete_tokenizer(config, specs, tokenizer, cache)
    shape = _given_shape(config, len(tokenizer), saved, device, resumed)
    max_length = config.data.max_length or _automatic_length_limit(config, specs, tokenizer, shape, cache)
    train = [Corpus(corpus, tokenizer, max_length, cache) for corpus in specs]
    dev = [Corpus(corpus, tokenizer, max_length, cache, dev=True) for corpus in dev_specs]
    _check_length_limit(max_length, config.train, shape, train)
    for corpus in dev:
        note_overlap(corpus, train, cache)
    config = replace(config, data=replace(config.data, max_length=max_length))
    weighted = [corpus.weight for corpus in specs if corpus.weight]
    shares = sampling_shares([len(corpus) for corpus in train], config.data.temperature or 1, weighted)
    budget = Budget(train, shares, flops, carried.state.step if carried else 0)
    config, shape = defaults.recipe(config, shape, budget, device, saved)

    earlier, continued_state = resumed or carried, resuming.resumed_state if resumed else resuming.carried_state
    state = continued_state(config, identity, shares, earlier) if earlier else State(Cursor.start(shares))
    if config.train.warmup_steps is not None:
        state.warmup_steps = config.train.warmup_steps
    rates = DropoutConfig(config.model.dropout or 0, config.model.attention_dropout, config.model.activation_dropout)
    info = describe_model(shape, rates, tokenizer, train, max_length, config.generate, saved)
    return Plan(config, info, train, dev, identity, state, weights, saved.config if saved else None, earlier)


def _fingerprints(corpora: Sequence[CorpusSpec], cache: Cache) -> list[list[str]]:
    return [[*map(cache.text_hash, c.texts), f"{c.direction}{' in documents' * c.documents}"] for c in corpora]


def _given_tokenizer(
    config: Config, saved: ModelInfo | None, weights: Path | None, resumed: Checkpoint | None
) -> Tokenizer | None:
    path = config.tokenizer.path
    if config.tokenizer.vocab_size and (path or config.model.init):
        log.info(f"tokenizer.vocab_size has no effect: the tokenizer comes from {config.model.init or path}.")
    if not path or (resumed and path == resumed.config.tokenizer.path and not Path(path).exists()):
        return saved.tokenizer if saved else None
    named = load_tokenizer(Path(path).expanduser())
    if saved and saved.tokenizer.hash != named.hash:
        raise ConfigError(
            f"tokenizer.path ({path}, hash {named.hash[:12]}) is not the tokenizer of {weights} (hash "
            f"{saved.tokenizer.hash[:12]}), whose weights fit no other. Name that model's own, or train a new model."
        )
    return saved.tokenizer if saved else named


def _complete_tokenizer(
    config: Config, specs: list[CorpusSpec], given: Tokenizer | None, cache: Cache
) -> tuple[Config, Tokenizer]:
    languages = languages_of(specs)
    if given is None:
        built = cached_tokenizer(specs, config.tokenizer, cache)
        return replace(config, tokenizer=with_defaults(config.tokenizer, vocab_size=len(built))), built
    if lacking := [token for token in config.tokenizer.extra_tokens if token not in given.pieces]:
        raise ConfigError(
            f"tokenizer.extra_tokens has {lacking[0]}, which the given tokenizer lacks. It applies only to a new one."
        )
    tokenizer = given.with_languages(languages)
    if added := tokenizer.pieces[len(given) :]:
        log.info(f"Adding the language tag{'s' * (len(added) > 1)} {', '.join(added)}, which the tokenizer lacked.")
    return config, tokenizer


def _given_shape(
    config: Config, vocab_size: int, saved: ModelInfo | None, device: torch.device, resumed: Checkpoint | None
) -> TransformerConfig:
    requested = requested_sizes(config.model)
    sizes: dict[str, Any] = dict(vars(saved.config)) if saved else PRESETS[defaults.PRESET[device.type]] | requested
    for name, value in requested.items():
        if value != sizes[name]:
            setting = f"model.{name}" if getattr(config.model, name) is not None else f"{name} (set by model.preset)"
            if resumed:
                resuming.refuse_other_run(resumed, f"its {setting} is {sizes[name]}, not {value}")
            raise ConfigError(f"model.init has a {setting} of {sizes[name]}, not {value}. Leave the setting out.")
    sizes["vocab_size"] = vocab_size
    return TransformerConfig(**sizes)


def _automatic_length_limit(
    config: Config, specs: list[CorpusSpec], tokenizer: Tokenizer, shape: TransformerConfig, cache: Cache
) -> int:
    lines = [corpus for corpus in specs if not corpus.documents]
    corpora = [Corpus(corpus, tokenizer, shape.positions, cache) for corpus in lines]
    for corpus in corpora:
        if corpus.report.counts.get(TOO_LONG, 0) > MAX_SHARE_LOST * corpus.report.lines:
            raise DataError(
                f"{corpus.name} would lose over a tenth of its {corpus.report.lines:,} lines to the model's "
                f"{shape.positions:,} positions: {'; '.join(corpus.report)}. Split the lines, raise model.positions, "
                "or accept the loss by setting data.max_length."
            )
    return defaults.length_limit(_longest(corpora), len(lines) < len(specs), config.train, shape.positions)


def _longest(corpora: Sequence[Corpus]) -> int:
    return max((max(corpus.report.longest_source, corpus.report.longest_target) for corpus in corpora), default=0)


def _check_length_limit(
    max_length: int, train: TrainConfig, shape: TransformerConfig, corpora: Sequence[Corpus]
) -> None:
    if max_length > shape.positions:
        raise ConfigError(
            f"data.max_length is {max_length:,}, but the model has only {shape.positions:,} positions. "
            "Lower it or, in a new model, raise model.positions."
        )
    target = defaults.longest_target(corpora, max_length)
    for name, needed in (("batch_tokens", target), ("micro_batch_tokens", _longest(corpora))):
        if (size := getattr(train, name)) and size < needed:
            raise ConfigError(
                f"train.{name} is {size:,}, but one example may have {needed:,} tokens. "
                "Raise it, or lower data.max_length."
            )
