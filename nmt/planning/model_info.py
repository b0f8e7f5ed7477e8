"""What a run's model will record about itself, beside its weights."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nmt.config.search import SearchConfig
from nmt.config.tasks import TASKS, TaskName
from nmt.data.corpus import SOURCE_LENGTH, SOURCE_START, TARGET_LENGTH, TARGET_START, Corpus
from nmt.data.spec import directions_of, prefixes_of
from nmt.errors import ConfigError, suggestion
from nmt.generation.casing import has_many_names, lower_case_words
from nmt.generation.literals import literals_in, lost_in
from nmt.generation.sentences import split_sentences
from nmt.models.config import TransformerConfig
from nmt.models.folder import STORED_SEARCH
from nmt.models.generation_config import BANS, END
from nmt.models.info import ModelInfo, TokenRules
from nmt.models.training_text import LITERAL_KINDS, TrainingText, has_letters
from nmt.models.transformer import DropoutConfig
from nmt.ragged import Ragged
from nmt.runtime.randomness import fold_in, permute
from nmt.tokenizer.directions import known_directions
from nmt.tokenizer.languages import Direction
from nmt.tokenizer.prefix import without_prefix
from nmt.tokenizer.spelling import Spelling, measured_spelling
from nmt.tokenizer.wrapper import Tokenizer

# Examples sampled: for each direction, and over all of them as far as that leaves each its minimum.
_MIN_SAMPLE, _MAX_SAMPLE, _TOTAL_SAMPLE = 100, 1000, 8000
_SAMPLE_FOR_WORDS = 20  # times as many
_SAMPLED_TOKENS = 256  # from the beginning of each
_MIN_TO_RELEARN = 2000  # examples from which on a model is trusted to change a habit, such as that of single sentences
_LETTERLESS_SHARE = 0.02  # a model that rewrites this share of its lines though they have no letters is meant to
_LOST_SHARE, _FEW_LOST = 0.2, 3  # of literals, what loose translations account for


@dataclass(frozen=True)
class _Sample:
    sources: list[str]  # without their prefixes
    targets: Ragged
    examples: int  # in the corpora that it was drawn from


def describe_model(
    config: TransformerConfig,
    dropout: DropoutConfig,
    tokenizer: Tokenizer,
    corpora: Sequence[Corpus],
    max_length: int,
    generate: Mapping[str, Any],
    start: ModelInfo | None,
) -> ModelInfo:
    """`generate` is that section of the settings. `start` describes the weights that the run starts or resumes from."""
    directions = directions_of([corpus.spec for corpus in corpora])
    searches = {
        task: _search(task, corpora, max_length, generate, config.positions)
        for task in dict.fromkeys(direction.task for direction in directions)
    }

    size = min(max(_TOTAL_SAMPLE // len(directions), _MIN_SAMPLE), _MAX_SAMPLE)
    samples, measured = {}, {}
    for direction in directions:
        own = [corpus for corpus in corpora if corpus.direction == direction]
        samples[direction] = sample = _sample(own, size)
        words = _lower_case_words(own, sample, start)
        measured[direction] = replace(_training_text(direction, sample, tokenizer, start), lower_case_words=words)
    prefixes = {**(start.prefixes if start else {}), **prefixes_of([corpus.spec for corpus in corpora])}
    return ModelInfo(
        config,
        tokenizer,
        directions,
        max_length,
        SearchConfig(),
        dropout,
        imported=bool(start and start.imported),
        base_model=start.base_model if start else None,
        token_rules=_surviving_rules(start.token_rules, samples, tokenizer) if start and start.token_rules else {},
        measured_text={**(start.measured_text if start else {}), **measured},
        prefixes=prefixes if any(map(any, prefixes.values())) else {},
    ).with_searches(searches)


def _search(
    task: TaskName, corpora: Sequence[Corpus], max_length: int, generate: Mapping[str, Any], positions: int
) -> SearchConfig:
    """Nothing comes from the starting model: its beams, lengths and n-gram bans were chosen for another job."""
    for name in generate:
        if name not in STORED_SEARCH:
            raise ConfigError(
                f"There is no setting generate.{name}.{suggestion(name, STORED_SEARCH)} "
                f"A model can store: {', '.join(STORED_SEARCH)}."
            )
    if TASKS[task].compresses:  # the training limit was set by the long sources
        longest = max(corpus.report.longest_target for corpus in corpora if corpus.direction.task == task)
        max_length = min(max_length, 2 * longest)
    search = SearchConfig(max_length=max_length, **TASKS[task].search).with_options(generate)
    if search.max_length > positions:
        raise ConfigError(f"generate.max_length is {search.max_length}, but the model has {positions} positions.")
    return search


def _sample(corpora: Sequence[Corpus], size: int) -> _Sample:
    """From each corpus by its size, and the same in every process."""
    total, sources, targets = sum(map(len, corpora)), [], []
    for corpus in corpora:
        count = min(size * len(corpus) // total + 1, len(corpus))
        spans = corpus.spans[np.sort(permute(np.arange(count), len(corpus), fold_in(0, np.zeros(count, np.int64))))]
        lengths = np.minimum(spans, _SAMPLED_TOKENS)
        ids = Ragged.from_spans(corpus.source.ids, spans[:, SOURCE_START], lengths[:, SOURCE_LENGTH])
        sources += without_prefix(corpus.source.tokenizer.decode(ids), corpus.spec.prefix, corpus.source.tokenizer)
        targets.append(Ragged.from_spans(corpus.target.ids, spans[:, TARGET_START], lengths[:, TARGET_LENGTH]))
    return _Sample(sources, Ragged.concatenate(targets), total)


def _training_text(
    direction: Direction, sample: _Sample, tokenizer: Tokenizer, start: ModelInfo | None
) -> TrainingText:
    sources, targets = sample.sources, tokenizer.target_side.decode(sample.targets)
    earlier = start.training_text(direction) if start else None
    keeps_habits = earlier is not None and sample.examples < _MIN_TO_RELEARN
    spelling = measured_spelling(sources, earlier.source if earlier else Spelling(), keeps_habits=keeps_habits)
    single_sentences = copies_letterless = False
    if TASKS[direction.task].by_sentence:
        paragraphs = sum(len(split_sentences(spelling.cleaned(line), direction.source)) > 1 for line in sources)
        was_trained = start and direction in known_directions(start.tokenizer, start.directions)
        stays_single = keeps_habits and was_trained and earlier and earlier.single_sentences
        single_sentences = bool(stays_single) or paragraphs < len(sources) / 2
        pairs = zip(sources, targets, strict=True)
        rewritten = sum(not has_letters(source) and source.strip() != target.strip() for source, target in pairs)
        copies_letterless = rewritten <= _LETTERLESS_SHARE * len(sources)
    return TrainingText(
        source=spelling,
        target=measured_spelling(targets, earlier.target if earlier else Spelling(), keeps_habits=keeps_habits),
        single_sentences=single_sentences,
        copies_letterless=copies_letterless,
        literals=_kept_literals(sources, targets) if TASKS[direction.task].aligns and copies_letterless else (),
        long_line=int(np.percentile(list(map(len, sources)), 99)),
    )


def _lower_case_words(corpora: Sequence[Corpus], sample: _Sample, start: ModelInfo | None) -> frozenset[int]:
    """None where the list would lack many words that the model knows, and so make names of them."""
    direction = corpora[0].direction
    if direction.source == direction.target or (start and start.imported):
        return frozenset()
    earlier = start.training_text(direction).lower_case_words if start else frozenset()
    if sample.examples < _MIN_TO_RELEARN or not has_many_names(sample.sources):
        return earlier
    return earlier | lower_case_words(_sample(corpora, _SAMPLE_FOR_WORDS * len(sample.sources)).sources)


def _kept_literals(sources: Sequence[str], targets: Sequence[str]) -> tuple[str, ...]:
    """All kinds but those that the targets often spell otherwise or leave out, as where numbers are spelt out."""
    seen, lost = Counter[str](), Counter[str]()
    for source, target in zip(sources, targets, strict=True):
        if literals := literals_in(source):
            seen.update(literal.kind for literal in literals)
            lost.update(literal.kind for literal in lost_in(target, literals))
    return tuple(kind for kind in LITERAL_KINDS if lost[kind] <= max(_LOST_SHARE * seen[kind], _FEW_LOST))


def _surviving_rules(rules: TokenRules, samples: Mapping[Direction, _Sample], tokenizer: Tokenizer) -> TokenRules:
    """Bans and further end tokens outlive training, unless its targets break them. It teaches the template's start."""
    pieces = tokenizer.target_side.pieces
    labels = (tokenizer.layout(d.source, d.target).labels(sample.targets) for d, sample in samples.items())
    written = "\0" + "".join(f"{pieces[token]}\0" for part in labels for token in part.ids)
    kept = {
        key: [sequence for sequence in rules.get(key, []) if "\0".join(["", *sequence, ""]) not in written]
        for key in (*BANS, END)
    }
    if kept[END]:
        kept[END].insert(0, [pieces[tokenizer.target_side.eos_id]])
    return {key: sequences for key, sequences in kept.items() if sequences}
