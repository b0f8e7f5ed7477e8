"""A run's text: tokenized, fitted to one length limit, with a dev set, and refused if too much of it is unfit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nmt.config.schema import Config
from nmt.data.cache import Cache
from nmt.data.corpus import TOO_LONG, Corpus
from nmt.data.held_out import HeldOut, default_dev_size, hold_out
from nmt.data.overlap import note_overlap
from nmt.errors import ConfigError, DataError
from nmt.planning.start import Start
from nmt.ragged import Ints
from nmt.tokenizer.wrapper import Tokenizer

MAX_UNFIT_SHARE = 0.1
# The automatic length limit, in times the longest example. Capitals, for one, take several times the subwords.
HEADROOM, HEADROOM_FOR_TRANSFORMS = 2, 8
DOCUMENT_LENGTH = 512  # as in mBART


@dataclass(frozen=True)
class Corpora:
    train: list[Corpus]
    dev: list[Corpus]
    max_length: int
    dev_size: int
    held_out: HeldOut

    @property
    def longest(self) -> int:
        """The longest side of any training example, before any transform."""
        return _longest(self.train)

    @property
    def longest_target(self) -> int:
        """What an update must have room for. Of a summary, only the source is long."""
        return max(c.report.longest_target if c.spec.task.compresses else self.max_length for c in self.train)

    @cached_property
    def used_ids(self) -> Ints:
        """Those of the training text and of its special tokens."""
        stores = {store.folder: store for corpus in self.train for store in (corpus.source, corpus.target)}
        special = [ids for corpus in self.train for ids in vars(corpus.layout).values()]
        if any(corpus.spec.noise for corpus in self.train):
            tokenizer = self.train[0].source.tokenizer
            special.append(np.array([i for i in (tokenizer.mask_id, *tokenizer.sentinels) if i is not None], np.int64))
        return np.unique(np.concatenate([*(store.used_ids() for store in stores.values()), *special]))

    @property
    def examples(self) -> int:
        return sum(map(len, self.train))

    @property
    def source_tokens(self) -> int:
        return sum(corpus.report.source_tokens for corpus in self.train)

    @property
    def target_tokens(self) -> int:
        return sum(corpus.report.target_tokens for corpus in self.train)


def prepare_corpora(start: Start, tokenizer: Tokenizer, positions: int, has_transforms: bool, cache: Cache) -> Corpora:
    config, stated_limit = start.config, start.config.data.max_length
    if stated_limit and stated_limit > positions:
        raise ConfigError(
            f"data.max_length is {stated_limit:,}, but the model has only {positions:,} positions. "
            "Lower it or, in a new model, raise model.positions."
        )
    dev_size = _dev_size(start, tokenizer, cache)
    held_out = hold_out(start.train, dev_size, tokenizer, cache) if dev_size else HeldOut.nothing(start.train)

    if dev_size and not held_out.dev and not start.resumed:
        if config.data.dev_size:
            raise DataError(
                "No pair can be held out, as nearly every line recurs many times. Give a dev set, or data.dev_size=0."
            )
        dev_size = 0

    def build(index: int, limit: int) -> Corpus:
        return Corpus(start.train[index], tokenizer, limit, cache, excluded=held_out.excluded[index])

    # The automatic limit follows from the corpora of single lines and cuts none of them. Documents then fill it.
    lines = {i: build(i, stated_limit or positions) for i, spec in enumerate(start.train) if not spec.documents}
    headroom = HEADROOM_FOR_TRANSFORMS if has_transforms else HEADROOM
    has_documents = len(lines) < len(start.train)
    limit = stated_limit or _length_limit(_longest([*lines.values()]), headroom, has_documents, config, positions)
    train = [lines[index] if index in lines else build(index, limit) for index in range(len(start.train))]
    dev = [Corpus(spec, tokenizer, limit, cache, dev=True) for spec in start.dev or held_out.dev]

    for corpus in train:
        _require_few_losses(corpus, config, positions)
    for corpus in dev if start.dev else []:
        _require_unseen(corpus, note_overlap(corpus, train, cache), config)
    corpora = Corpora(train, dev, limit, dev_size, held_out)
    _require_room_in_batches(corpora, config)
    return corpora


def _dev_size(start: Start, tokenizer: Tokenizer, cache: Cache) -> int:
    stated = start.config.data.dev_size
    if start.dev and not start.resumed:
        return 0
    if stated and not any(spec.has_real_pairs for spec in start.train):
        raise ConfigError(
            "data.dev_size holds out real pairs, and this run has none. Give a dev set: --dev-text, or --dev-source "
            "and --dev-target."
        )
    return default_dev_size(start.train, tokenizer, cache) if stated is None else stated


def _length_limit(longest: int, headroom: int, has_documents: bool, config: Config, positions: int) -> int:
    """Room for examples longer than any in training, as far as the model and the batch size allow."""
    ceilings = [DOCUMENT_LENGTH if has_documents else headroom * longest, positions, config.train.batch_tokens]
    return max(longest, min(filter(None, ceilings)))


def _longest(corpora: Sequence[Corpus]) -> int:
    return max((max(corpus.report.longest_source, corpus.report.longest_target) for corpus in corpora), default=0)


def _require_few_losses(corpus: Corpus, config: Config, positions: int) -> None:
    report = corpus.report
    if not config.data.max_length and report.counts.get(TOO_LONG, 0) > MAX_UNFIT_SHARE * report.lines:
        raise DataError(
            f"{corpus.name} would lose over a tenth of its {report.lines:,} lines to the model's "
            f"{positions:,} positions: {'; '.join(report)}. Split the lines, raise model.positions, "
            "or accept the loss by setting data.max_length."
        )
    if "blanks" not in config.data.accept and report.half_blank > MAX_UNFIT_SHARE * report.lines:
        raise DataError(
            f"{report.half_blank:,} of the {report.lines:,} pairs of {corpus.name} have one blank side, which is over "
            f"a tenth: {'; '.join(report)}. Check the files and fields, or train on the rest with "
            "'data.accept=[blanks]'."
        )


def _require_unseen(dev: Corpus, in_training: int, config: Config) -> None:
    if "overlap" not in config.data.accept and in_training > MAX_UNFIT_SHARE * dev.report.lines:
        raise DataError(
            f"{in_training:,} of the {dev.report.lines:,} examples of the dev set {dev.name} are in the training data "
            "too, which is over a tenth, so its scores would reward learning by heart. Give other text, leave the dev "
            "set out to have one held out, or go on with 'data.accept=[overlap]'."
        )


def _require_room_in_batches(corpora: Corpora, config: Config) -> None:
    for name, needed in (("batch_tokens", corpora.longest_target), ("micro_batch_tokens", corpora.longest)):
        if (size := getattr(config.train, name)) and size < needed:
            raise ConfigError(
                f"train.{name} is {size:,}, but one example may have {needed:,} tokens. "
                "Raise it, or lower data.max_length."
            )
