"""Every setting, its unit and its default. A default of None is chosen for the run and saved with it."""

import os
from dataclasses import dataclass, field
from typing import Any, Literal

from nmt.config.ranges import require_range
from nmt.config.tasks import TaskName
from nmt.errors import ConfigError
from nmt.in_memory import InMemoryText

Architecture = Literal["mbart", "bart", "t5", "mt5", "m2m_100", "marian", "pegasus"]
Augmentation = Literal["phrases", "names", "typos"]
Device = Literal["auto", "cpu", "cuda"]
Precision = Literal["auto", "bf16", "fp16", "fp32"]

MIN_LENGTH = 4  # two subwords beside `</s>` and the language tag


@dataclass(frozen=True, kw_only=True)
class TokenizerConfig:
    path: str | None = None  # a folder from `nmt tokenizer`; left out, one is built from the training text
    vocab_size: int | None = None  # of the tokenizer to build, tags included; default: by the amount of text
    algorithm: Literal["bpe", "unigram"] = "bpe"  # how subwords are learnt
    extra_tokens: list[str] = field(default_factory=list)  # such as <formal>: one id each, where they start a word
    character_coverage: float = 0.9995  # share of the text whose characters get ids; rarer ones are spelt in bytes

    def __post_init__(self) -> None:
        require_range(self, "tokenizer.", "vocab_size", 1, 2**31)
        require_range(self, "tokenizer.", "character_coverage", 0.98, most=1)


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    init: str | None = None  # a run, model or hub name to start from; it brings its shape and tokenizer
    teacher: str | None = None  # a model to distil from, token by token; a new model takes its tokenizer
    architecture: Architecture | None = None  # a new model may be mbart (pre-norm, the default), bart or t5
    preset: Literal["micro", "tiny", "small", "base", "large"] | None = None  # default: by corpus and budget
    d_model: int | None = None  # the width; this and the next four override the preset
    heads: int | None = None  # of each attention block
    ffn_dim: int | None = None  # the width inside feed-forward blocks
    encoder_layers: int | None = None  # the encoder's depth
    decoder_layers: int | None = None  # the decoder's depth
    positions: int | None = None  # rows of the position table, the ceiling for data.max_length; default 1,024
    activation: Literal["gelu", "gelu_new", "relu", "silu"] | None = None  # default gelu
    scale_embedding: bool | None = None  # multiply token embeddings by the root of d_model; default false
    dropout: float | None = None  # on embeddings and on each block's output; default: by how often the data repeats
    attention_dropout: float = 0.0  # on attention weights
    activation_dropout: float = 0.0  # inside the feed-forward blocks
    freeze: list[str] = field(default_factory=list)  # parameters to leave untrained, such as encoder or *.fc1
    unfreeze: list[str] = field(default_factory=list)  # exceptions to `freeze` and to LoRA
    lora_rank: int | None = None  # train only low-rank adapters, which are merged on saving

    def __post_init__(self) -> None:
        require_range(self, "model.", "d_model heads ffn_dim encoder_layers decoder_layers lora_rank", 1)
        require_range(self, "model.", "positions", MIN_LENGTH)
        require_range(self, "model.", "dropout attention_dropout activation_dropout", 0, 1)
        if self.lora_rank and not self.init:
            raise ConfigError("model.lora_rank adapts a trained model; name one in model.init.")
        if self.unfreeze and not (self.freeze or self.lora_rank):
            raise ConfigError("model.unfreeze lists exceptions, but nothing is frozen. Add model.freeze: ['*'].")


@dataclass(frozen=True, kw_only=True)
class CorpusConfig:
    """From Python, `text`, `source` and `target` may also be a list, a Series or a `datasets` column."""

    text: Any = None  # monolingual text: a file, a glob of shards, or a table's field as in a.jsonl#text
    language: str | None = None  # of `text`; default: its extension
    source: Any = None  # with `target`, two line-aligned texts
    target: Any = None  # what the model learns to write
    source_language: str | None = None  # default: the extension or the field's name
    target_language: str | None = None  # likewise
    task: TaskName | None = None  # a same-language pair of two files must state it
    prefix: str | None = None  # text that leads each source, such as a T5 task or a domain tag; decoding adds it too
    noise: bool | None = None  # mask the source; default: only for `denoise`
    documents: bool = False  # join consecutive lines of `text` up to the length limit; a blank line ends a document
    both_directions: bool = False  # also train from `target` to `source`
    synthetic: bool = False  # a model wrote one side, so no dev pair comes from it and decoding ignores its prefix
    weight: float | None = None  # share of the examples drawn, in place of data.temperature; all corpora or none

    def __post_init__(self) -> None:
        for side in ("text", "source", "target"):
            value = getattr(self, side)
            if isinstance(value, os.PathLike):
                object.__setattr__(self, side, os.fspath(value))
            elif not isinstance(value, str | InMemoryText | None):
                object.__setattr__(self, side, InMemoryText(value, f"corpus's `{side}`"))
        require_range(self, "A corpus's ", "weight", 1e-9)
        if self.documents and not self.text:
            raise ConfigError(
                f"`documents` joins lines of monolingual `text`, but {self.source} is one side of a pair."
            )
        if self.prefix and self.text:
            raise ConfigError(f"`prefix` leads the source of a pair, but {self.text} is monolingual text.")
        monolingual = self.text and not (self.source or self.target or self.source_language or self.target_language)
        parallel = self.source and self.target and not (self.text or self.language)
        if not (monolingual or parallel):
            given = ", ".join(f"{name}: {value}" for name, value in vars(self).items() if value)
            raise ConfigError(
                f"The corpus {{{given}}} needs either `text` (and perhaps `language`), "
                "or both `source` and `target` (and perhaps `source_language` and `target_language`)."
            )


@dataclass(frozen=True, kw_only=True)
class DataConfig:
    train: list[CorpusConfig] = field(default_factory=list)  # corpora to learn from
    dev: list[CorpusConfig] = field(default_factory=list)  # corpora to validate on
    dev_size: int | None = None  # pairs held out where no dev set is given; default 5%, at most 500, from 1,900 pairs
    max_length: int | None = None  # subwords per side, special tokens included; default: what the data needs
    temperature: float | None = None  # corpora are sampled by size^(1/T); default 1, in pretraining 1.43
    augment: list[Augmentation] | None = None  # variations on translation pairs; default: by corpus and budget
    accept: list[Literal["blanks", "overlap"]] = field(default_factory=list)  # flaws to train on, however common
    cache: str | None = None  # folder for tokenized text; default $XDG_CACHE_HOME/nmt or ~/.cache/nmt

    def __post_init__(self) -> None:
        require_range(self, "data.", "max_length", MIN_LENGTH)
        require_range(self, "data.", "dev_size", 0, most=100_000)
        require_range(self, "data.", "temperature", 0.1)
        if len({corpus.weight is None for corpus in self.train}) > 1:
            raise ConfigError("Some corpora of data.train have a weight and some have none. Give each one, or none.")


@dataclass(frozen=True, kw_only=True)
class NoiseConfig:
    objective: Literal["infilling", "span_corruption"] | None = None  # BART's or T5's; default: the model's own
    mask_ratio: float = 0.35  # share of words hidden, as in mBART; in span corruption the default is 0.15
    mean_span_words: float = 3.5  # mean of the Poisson distribution of span lengths; in span corruption, 3
    random_ratio: float = 0.1  # this and the next two are infilling's: share of masks that are a random subword
    delete_ratio: float = 0.0  # share of words deleted without a mask
    permute_ratio: float = 1.0  # share of an example's sentences that are shuffled

    def __post_init__(self) -> None:
        require_range(self, "noise.", "mask_ratio delete_ratio", 0, 1)
        require_range(self, "noise.", "random_ratio permute_ratio", 0, most=1)
        if self.mask_ratio + self.delete_ratio >= 1:
            raise ConfigError("noise.mask_ratio and noise.delete_ratio must leave some words: keep their sum below 1.")
        require_range(self, "noise.", "mean_span_words", 1, 100)


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    steps: int | None = None  # optimizer updates; the first budget to be spent ends the run
    epochs: float | None = None  # one is as many examples as all corpora hold; with no budget, from 3 to 60
    minutes: float | None = None  # wall time of the loop, validation and saving included
    batch_tokens: int | None = None  # target tokens per update, over all processes; default: by device, task, budget
    batch_examples: int | None = None  # examples per update, in place of batch_tokens
    micro_batch_tokens: int | None = None  # per process and side, for gradient accumulation; default: what fits
    precision: Precision = "auto"  # auto: bf16 where the hardware has it, else fp16 on a GPU and fp32 on a CPU
    compile: bool = False  # fuse the layers' element-wise work; on a CPU it gains too little to be the default
    kernels: Literal["auto", "fast", "plain"] = (
        "auto"  # a GPU's fast kernels: those that agree and, for auto, are quicker
    )
    recompute: bool = False  # activation checkpointing: far less memory for a third more arithmetic
    sharding: Literal["auto", "none", "fsdp"] = "auto"  # split the model among processes; auto: if it does not fit
    optimizer: Literal["muon", "adamw"] | None = None  # default muon; adamw for imported models and LoRA
    lr: float | None = None  # peak learning rate; default: by optimizer, width and what the starting model knows
    weight_decay: float | None = None  # on matrices and token embeddings; default 0.1, more in short runs from scratch
    adam_epsilon: float = 1e-8  # added to the denominator of AdamW's step
    warmup_steps: int | None = None  # default: a tenth of the budget, at most 4,000 updates
    schedule: Literal["linear", "cosine", "inverse_sqrt", "wsd", "plateau", "constant"] | None = None  # default linear
    label_smoothing: float | None = None  # default 0.1, in pretraining 0
    r_drop: float | None = None  # weight of R-Drop, which doubles the work; default: by how often the data repeats
    distillation_weight: float = 0.9  # with model.teacher: the teacher's share of the loss; the targets have the rest
    distillation_temperature: float = 1.0  # divides the teacher's and the student's logits in that share
    clip_norm: float = 1.0  # limit on the gradient's global norm; 0 turns clipping off
    reset_optimizer: bool = True  # false: model.init also brings its optimizer, schedule and step
    log_every: int = 10  # updates per row of metrics.jsonl
    validate_every: int | None = None  # updates; default: each quarter of the budget, at most 2,000 updates apart
    select_by: str | None = None  # loss, a metric of `nmt evaluate` such as chrf, or one of your own; default: by task
    patience: int | None = None  # stop after this many validations without a new best; default: never
    save_every: int | None = None  # updates between checkpoints; each validation also makes one
    save_minutes: float = 15.0  # longest time between checkpoints
    keep: int = 2  # newest checkpoints kept, beside the best
    keep_every: int | None = None  # also keep, for good, a checkpoint every so many updates
    trackers: list[str] = field(default_factory=list)  # beside TensorBoard: any that accelerate knows, such as wandb

    def __post_init__(self) -> None:
        require_range(self, "train.", "steps batch_tokens batch_examples micro_batch_tokens", 1)
        require_range(self, "train.", "log_every validate_every patience save_every keep keep_every", 1)
        require_range(self, "train.", "epochs minutes save_minutes", 1e-6)
        require_range(self, "train.", "adam_epsilon", 1e-20)
        require_range(self, "train.", "lr weight_decay r_drop warmup_steps clip_norm", 0)
        require_range(self, "train.", "label_smoothing", 0, 1)
        require_range(self, "train.", "distillation_weight", 0, most=1)
        require_range(self, "train.", "distillation_temperature", 0.01, most=100)
        if self.batch_tokens and self.batch_examples:
            raise ConfigError("train.batch_tokens and train.batch_examples both size the update; set only one.")


@dataclass(frozen=True, kw_only=True)
class Config:
    output: str | None = None  # the run folder; default runs/pretrain or runs/finetune
    seed: int = 1  # for the first weights, the order, the noise and dropout
    device: Device = "auto"  # auto: the GPU if there is one
    tokenizer: TokenizerConfig = field(default_factory=TokenizerConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    data: DataConfig = field(default_factory=DataConfig)
    noise: NoiseConfig = field(default_factory=NoiseConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    generate: dict[str, Any] = field(default_factory=dict)  # search settings for validation, saved with the model

    def __post_init__(self) -> None:
        require_range(self, "", "seed", 0, 2**63)
        if not self.train.reset_optimizer and not self.model.init:
            raise ConfigError("train.reset_optimizer: false carries an earlier run over; name that run in model.init.")
