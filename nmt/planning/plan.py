"""From settings to a plan, in one direction: the start, the text, the recipe. Every file is read and checked here."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from nmt.checkpoint.checkpoints import Checkpoint
from nmt.checkpoint.schema import RunRecord
from nmt.checkpoint.state import Change, State
from nmt.config.request import Request, with_settings
from nmt.config.schema import Config
from nmt.data.cache import Cache
from nmt.data.corpus import Corpus
from nmt.data.examples import ExampleBuilder
from nmt.data.sampler import Cursor, Draw, Sampler, sampling_shares
from nmt.data.spec import CorpusSpec
from nmt.data.transforms.augmentation import augmentations
from nmt.data.transforms.base import Transform
from nmt.data.transforms.custom import CustomTransforms, TextTransform
from nmt.data.transforms.noise import BartNoise
from nmt.data.transforms.span_corruption import SpanCorruption
from nmt.errors import ConfigError, UserCodeError, name_of
from nmt.models.config import PRESETS, TransformerConfig, requested_sizes
from nmt.models.factory import sized_for
from nmt.models.families import FAMILIES
from nmt.models.hub import hub_name
from nmt.models.info import ModelInfo
from nmt.models.transformer import DropoutConfig
from nmt.paths import user_path
from nmt.planning import resuming
from nmt.planning.corpora import MAX_UNFIT_SHARE, Corpora, prepare_corpora
from nmt.planning.model_info import describe_model
from nmt.planning.recipe import TEMPERATURE, Command, Recipe, choose_recipe, stated_or
from nmt.planning.start import Start, find_start
from nmt.planning.starting_point import StartingPoint
from nmt.planning.teacher import teacher_config
from nmt.planning.vocabulary import prepare_tokenizer
from nmt.tokenizer.wrapper import Tokenizer

SPAN_CORRUPTION_RATES = {"noise.mask_ratio": 0.15, "noise.mean_span_words": 3.0}  # as in T5
_TRIAL = 100  # examples from each corpus
PRESET = {"cpu": "tiny", "cuda": "small"}  # fills in the sizes where only some are given


@dataclass(frozen=True, kw_only=True)
class Plan:
    """All that is settled before the model is allocated. Only the micro-batch size waits for the dry run."""

    start: Start
    corpora: Corpora
    shares: list[float]  # of the examples drawn, by corpus
    recipe: Recipe
    info: ModelInfo
    teacher: TransformerConfig | None  # sized for the run's tokenizer
    record: RunRecord  # what each checkpoint will say of the run
    changes: list[Change] = field(default_factory=list)  # since the checkpoint that the run resumes from
    transforms: Sequence[TextTransform] = ()
    augmented: Sequence[Transform] = ()  # for `data.augment`

    @property
    def config(self) -> Config:
        """The settings with every choice written in. Read those that a run may leave open from `recipe`."""
        return self.record.config

    @property
    def folder(self) -> Path:
        return user_path(str(self.config.output))

    @property
    def measure_changed(self) -> bool:
        return resuming.changes_measure(self.changes, self._dev_specs)

    @property
    def _dev_specs(self) -> list[CorpusSpec]:
        return [corpus.spec for corpus in self.corpora.dev]

    def initial_state(self) -> State:
        if self.start.resumed:
            state = resuming.resumed_state(self.start.resumed, self.changes, self.shares, self._dev_specs)
        elif self.start.carried:
            state = resuming.carried_state(self.start.carried, self.record.identity, self.shares)
        else:
            state = State(Cursor.start(self.shares))
        return state if self.recipe.timed_warmup else replace(state, warmup_steps=self.recipe.warmup_steps)

    def sampler(self, cursor: Cursor) -> Sampler:
        tables = [corpus.spans for corpus in self.corpora.train]
        return Sampler(tables, self.config.seed, cursor, self.info.tokenizer.template.target_specials)

    def first_examples(self, each: int) -> Draw:
        """With equal shares the corpora take turns, and each still gives its own examples in its own order."""
        count = len(self.corpora.train)
        return self.sampler(Cursor.start([1 / count] * count)).draw(examples=each * count)

    def check_transforms(self) -> None:
        """The user's must run, fit the length limit and repeat themselves, or resuming would change the run."""
        if not self.transforms:
            return
        corpora = self.corpora.train
        draw = self.first_examples(_TRIAL)
        builder, names = self.example_builder(corpora, self.config.seed), ", ".join(self.record.transforms)
        first, second = builder(draw), builder(draw)
        if list(first.source) != list(second.source) or list(first.labels) != list(second.labels):
            raise UserCodeError(
                f"Your transforms ({names}) gave two results for one example. "
                "Draw all random numbers from their second argument, and keep no state between calls."
            )
        rejected = sum(part.rejected for part in builder.transforms if isinstance(part, CustomTransforms)) // 2
        if rejected > MAX_UNFIT_SHARE * len(draw):
            raise UserCodeError(
                f"Your transforms ({names}) left {rejected} of {len(draw)} examples with a blank side or over "
                f"data.max_length ({self.info.max_length} subwords), and those would be trained on unchanged. "
                "Raise the limit, or change the transforms."
            )

    def example_builder(self, corpora: Sequence[Corpus], seed: int, *, custom: bool = True) -> ExampleBuilder:
        """Only the training corpora are augmented."""
        transforms = self.transforms if custom else ()
        augmented = self.augmented if corpora is self.corpora.train else ()
        tokenizer, max_length = self.info.tokenizer, self.info.max_length
        return _example_builder(corpora, self.config, tokenizer, max_length, seed, transforms, augmented)


def make_plan(
    request: Request,
    command: Command,
    device: torch.device,
    resumed: Checkpoint | None = None,
    flops: float = 0.0,
    transforms: Sequence[TextTransform] = (),
) -> Plan:
    """`flops` is what all processes sustain, for a budget in minutes."""
    cache = Cache(request.config.data.cache)
    start = find_start(request, resumed, cache)
    config = _with_objective(start, request.stated)

    needs_sentinels = config.noise.objective == "span_corruption" and any(spec.noise for spec in start.train)
    tokenizer = prepare_tokenizer(start, needs_sentinels, cache)
    given_sizes = _given_sizes(start, tokenizer, device)
    teacher = teacher_config(start, tokenizer)
    positions = min(given_sizes.positions, teacher.positions) if teacher else given_sizes.positions
    corpora = prepare_corpora(start, tokenizer, positions, bool(transforms), cache)
    temperature = stated_or(config.data.temperature, TEMPERATURE[command])
    weights = [spec.weight for spec in start.train if spec.weight]
    shares = sampling_shares([len(corpus) for corpus in corpora.train], temperature, weights)

    builder = _example_builder(corpora.train, config, tokenizer, corpora.max_length, seed=0)
    starting_point = StartingPoint(
        start.model, bool(config.model.init), given_sizes, corpora, builder, teacher, bool(transforms)
    )
    earlier_steps = start.carried.state.step if start.carried else 0
    recipe, sizes = choose_recipe(config, command, starting_point, shares, device, flops, earlier_steps)

    dropout = DropoutConfig(recipe.dropout, config.model.attention_dropout, config.model.activation_dropout)
    earlier = start.model.info if start.model else None
    info = describe_model(sizes, dropout, tokenizer, corpora.train, corpora.max_length, config.generate, earlier)
    if config.model.init and not resumed:
        info = replace(info, base_model=hub_name(config.model.init) or info.base_model)

    choices = {f"model.{name}": size for name, size in sizes.settings().items()} | {
        "data.train": [spec.to_config() for spec in start.train],
        "data.dev": [spec.to_config() for spec in start.dev],
        "data.dev_size": corpora.dev_size,
        "data.max_length": corpora.max_length,
        "data.temperature": temperature,
        "tokenizer.vocab_size": config.tokenizer.vocab_size or (None if start.tokenizer else len(tokenizer)),
    }
    for_the_machine = {"train.precision": config.train.precision == "auto"}
    for_the_machine["train.micro_batch_tokens"] = not config.train.micro_batch_tokens
    record = RunRecord(
        config=with_settings(recipe.written_into(config), choices),
        identity=start.identity,
        transforms=[name_of(transform) for transform in transforms],
        automatic=[name for name, is_open in for_the_machine.items() if is_open],
    )
    changes = resuming.changes_since(resumed, record) if resumed else []
    return Plan(
        start=start,
        corpora=corpora,
        shares=shares,
        recipe=recipe,
        info=info,
        teacher=teacher,
        record=replace(record, changes=[*resumed.run.changes, *changes]) if resumed else record,
        changes=changes,
        transforms=transforms,
        augmented=augmentations(recipe.augment, corpora.train, tokenizer, corpora.max_length, cache),
    )


def _with_objective(start: Start, stated: frozenset[str]) -> Config:
    """The objective that the model knows, unless another is asked for, with that objective's default rates."""
    config = start.config
    architecture = start.model.info.config.architecture if start.model else config.model.architecture or "mbart"
    objective = config.noise.objective or ("span_corruption" if FAMILIES[architecture].span_corruption else "infilling")
    rates = SPAN_CORRUPTION_RATES if objective == "span_corruption" and not start.resumed else {}
    return with_settings(config, {"noise.objective": objective} | {n: rates[n] for n in rates.keys() - stated})


def _given_sizes(start: Start, tokenizer: Tokenizer, device: torch.device) -> TransformerConfig:
    """Those of the starting model, or else of the settings. The recipe may still choose a preset."""
    settings, requested = start.config.model, requested_sizes(start.config.model)
    if not start.model:
        sizes: dict[str, Any] = PRESETS[PRESET[device.type]] | requested
        new = TransformerConfig(vocab_size=len(tokenizer), **sizes)
        if not new.family.trains_from_scratch:
            raise ConfigError(f"A {new.family.title} model cannot be trained from scratch. Name one in model.init.")
        return new
    for name, value in requested.items():
        if value != (actual := getattr(start.model.info.config, name)):
            setting = f"model.{name}" if getattr(settings, name) is not None else f"{name} (set by model.preset)"
            if start.resumed:
                resuming.refuse_other_run(start.resumed, f"its {setting} is {actual}, not {value}")
            raise ConfigError(f"model.init has a {setting} of {actual}, not {value}. Leave the setting out.")
    return sized_for(start.model.info.config, tokenizer)


def _example_builder(
    corpora: Sequence[Corpus],
    config: Config,
    tokenizer: Tokenizer,
    max_length: int,
    seed: int,
    custom: Sequence[TextTransform] = (),
    augmented: Sequence[Transform] = (),
) -> ExampleBuilder:
    """The order of the transforms is set here: the user's come first, since they work on text without masks."""
    specs = [corpus.spec for corpus in corpora]
    transforms: list[Transform] = [CustomTransforms(custom, specs, tokenizer, max_length)] if custom else []
    transforms += augmented
    noised = [spec.noise for spec in specs]
    if any(noised) and config.noise.objective == "span_corruption":
        transforms.append(SpanCorruption(config.noise, tokenizer, specs, max_length))
    elif any(noised):
        transforms.append(BartNoise(config.noise, tokenizer, max_length - tokenizer.template.source_specials, noised))
    return ExampleBuilder(corpora, transforms, seed)
