"""A trained model as users call it."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from nmt.config.tasks import TASKS
from nmt.data.report import Incidents
from nmt.errors import ConfigError, DataError, ModelError
from nmt.generation import probes
from nmt.generation.generator import SequenceGenerator
from nmt.generation.guidance import Guidance, one_for_each
from nmt.generation.prefixes import direction_for, prefix_for
from nmt.generation.streaming import answers, distributed_map
from nmt.generation.terms import Glossary, Speller, Terms, read_terms
from nmt.generation.text import INPUT_CUT, Output, TextGenerator, fitted
from nmt.in_memory import lines_of, rows_of, text_of
from nmt.models.ensemble import Network
from nmt.models.generation_config import require_supported
from nmt.models.info import ModelInfo
from nmt.ragged import Ragged, positions_of, starts_of
from nmt.runtime.distributed import Cluster
from nmt.tokenizer.languages import Direction
from nmt.tokenizer.prefix import quoted
from nmt.tokenizer.spelling import Spelling
from nmt.tokenizer.template import Layout
from nmt.tokenizer.wrapper import Flags, Tokenizer

log = logging.getLogger(__name__)

_GIVE_PAIRS = "Give pairs of texts: score(zip(sources, targets))."


@dataclass(frozen=True)
class Score(probes.PairScore):
    truncated: bool = False  # a side is longer than the model's positions, so only its beginning counts


class Model:
    """In every method, `source` and `target` are languages, needed only where the model has several directions.
    `prefix` leads each source in place of the model's own, or chooses among those.

    Lines may be a list, an iterator, an array, a Series or a `datasets` column. A missing value is a blank line.
    """

    def __init__(
        self, transformer: Network, info: ModelInfo, cluster: Cluster, *, precision: str = "fp32", fast: bool = False
    ) -> None:
        self.transformer, self.info, self.cluster = transformer, info, cluster
        self.precision, self.fast = precision, fast
        self._latest: tuple[object, SequenceGenerator] | None = None

    def direction(self, source: str | None = None, target: str | None = None, prefix: str | None = None) -> Direction:
        return direction_for(self.info, source, target, prefix)

    def generate(
        self, lines: Iterable[Any], source: str | None = None, target: str | None = None, **options: Any
    ) -> list[str]:
        """One output per line, in order; a blank line gives a blank. For the options, see `stream`."""
        if options.get("n_best") not in (None, 1):
            raise ConfigError("generate returns one text for each line. For n-best lists and scores, call stream.")
        return [outputs[0].text for outputs in self.stream(lines, source, target, **options)]

    def stream(
        self,
        lines: Iterable[Any],
        source: str | None = None,
        target: str | None = None,
        *,
        prefix: str | None = None,
        target_prefix: str | Iterable[Any] | None = None,
        terms: Terms | None = None,
        batch_size: int | None = None,
        split: bool = True,
        fill_masks: bool = False,
        **options: Any,
    ) -> Iterator[list[Output]]:
        """Yields each line's `n_best` outputs with their scores and `truncated` flags, in bounded memory.

        `options` are the fields of SearchConfig, and default to those saved with the model.
        Outputs begin with `target_prefix`: one text for all lines, or one for each.
        `terms` is a glossary, as a file or as {source term: target term}. A line with the one gets the other.
        Without `split`, even a model that was trained on single sentences gets whole lines.
        With `fill_masks`, `<mask>` in a line stands for missing words.
        """
        rows, info = rows_of(lines, "input"), self.info
        direction, prefix = self._task(source, target, prefix)
        if batch_size is not None and batch_size < 1:
            raise ConfigError(f"The batch size must be at least 1, got {batch_size}.")
        if fill_masks and info.tokenizer.mask >= info.config.vocab_size:
            raise ModelError("The model has no embedding for <mask>. Fill masks with a pretrained model instead.")
        if info.directions and info.tokenizer.template.tag and direction not in info.directions:
            log.warning(f"The model was not trained for {direction.source} -> {direction.target}; expect poor output.")
        sequences = self._sequence_generator(direction, options, batch_size)
        if not isinstance(target_prefix, str | None):
            rows = one_for_each(rows, target_prefix := list(lines_of(target_prefix, "target prefixes")))
        guidance = self._guidance(direction, target_prefix, terms) if target_prefix or terms is not None else None
        trained_on = info.training_text(direction)
        generator = TextGenerator(sequences, trained_on, direction, prefix, split, fill_masks, guidance)
        return answers(rows, _line, generator, self.cluster)

    def score(
        self, pairs: Iterable[Any], source: str | None = None, target: str | None = None, *, prefix: str | None = None
    ) -> Iterator[Score]:
        """Yields the log-probability of each pair's second text, given its first. Texts are not split."""
        try:
            rows = rows_of(pairs, "pairs")
        except DataError:
            raise DataError(_GIVE_PAIRS) from None
        direction, lead = self._task(source, target, prefix)
        layout = self._layout(direction)

        def scores(window: Mapping[int, tuple[str, str]], incidents: Incidents) -> dict[int, Score]:
            sources, targets, is_cut = self._fitted_pairs(window.values(), direction, lead)
            incidents.note(INPUT_CUT, np.array(list(window))[is_cut])
            found = zip(window, probes.pair_scores(self.transformer, sources, targets, layout), is_cut, strict=True)
            return {number: Score(pair.log_probability, pair.tokens, bool(cut)) for number, pair, cut in found}

        return answers(rows, _pair, scores, self.cluster)

    def embed(self, lines: Iterable[Any], language: str | None = None) -> probes.Floats:
        """[lines, d_model]: the mean of the encoder's output over each line's tokens. A long line is read in parts.

        No prefix is added: its states would draw all the means together.
        """
        rows, template = rows_of(lines, "input"), self.info.tokenizer.template
        direction = self.direction(language, language) if template.tags_source else self.direction()
        layout, spelling = self._layout(direction), self.info.training_text(direction).source
        room = self.info.config.positions - template.source_specials

        def vectors(window: Mapping[int, str], incidents: Incidents) -> dict[int, probes.Floats]:
            encoded = _encoded(window.values(), spelling, self.info.tokenizer)
            parts = np.maximum(np.ceil(encoded.lengths / room), 1).astype(np.int64)
            remaining = np.repeat(encoded.lengths, parts) - room * positions_of(parts)
            inputs = layout.encoder_input(Ragged(encoded.ids, np.minimum(remaining, room)))
            sums = probes.sentence_vectors(self.transformer, inputs) * inputs.lengths[:, None]
            means = np.add.reduceat(sums, starts_of(parts)) / np.add.reduceat(inputs.lengths, starts_of(parts))[:, None]
            return dict(zip(window, means.astype(np.float32), strict=True))

        found = list(answers(rows, _line, vectors, self.cluster))
        return np.array(found, np.float32).reshape(-1, self.info.config.d_model)

    def cross_attention(
        self,
        text: str,
        output: str | None = None,
        source: str | None = None,
        target: str | None = None,
        *,
        prefix: str | None = None,
    ) -> probes.CrossAttention:
        """Where the decoder looks while it writes `output`, which by default is what it makes of the whole text."""
        (direction, prefix), tokenizer = self._task(source, target, prefix), self.info.tokenizer
        output = self.generate([text], source, target, prefix=prefix, split=False)[0] if output is None else output
        inputs, outputs, is_cut = self._fitted_pairs([_pair((text, output), 1)], direction, prefix)
        if is_cut.any():
            raise DataError(
                f"The text is longer than the model's {self.info.config.positions:,} positions. Shorten it."
            )
        layout = self._layout(direction)
        framed = (tokenizer, layout.encoder_input(inputs)), (tokenizer.target_side, layout.labels(outputs))
        names = (side.decode(tokens.ids[:, None].tolist(), show_specials=True) for side, tokens in framed)
        return probes.CrossAttention(probes.cross_attention(self.transformer, inputs, outputs, layout), *names)

    def _task(self, source: str | None, target: str | None, prefix: str | None) -> tuple[Direction, str]:
        chosen = prefix_for(self.info, source, target, prefix)
        if chosen and prefix is None and not self.info.directions:
            log.info(f"Putting the model's prefix {quoted([chosen])} before each input.")
        return self.direction(source, target, prefix), chosen

    def _layout(self, direction: Direction) -> Layout:
        return self.info.tokenizer.layout(direction.source, direction.target)

    def _guidance(self, direction: Direction, prefixes: str | Sequence[str] | None, terms: Terms | None) -> Guidance:
        trained_on, before_text = self.info.training_text(direction), self._layout(direction).before_target.tolist()
        speller = Speller(self.info.tokenizer.target_side, trained_on.target, tuple(before_text))
        pairs = [] if terms is None else read_terms(terms, [direction.source, direction.target])
        glossary = Glossary(pairs, trained_on.source, speller) if pairs else None
        prefixes = text_of(prefixes, 1, "target prefix") if isinstance(prefixes, str | None) else prefixes
        return Guidance(speller, direction.target, prefixes, glossary)

    def _sequence_generator(
        self, direction: Direction, options: Mapping[str, Any], batch_size: int | None = None
    ) -> SequenceGenerator:
        """The latest is kept: to make one takes a tenth of the time of a sentence on a small model."""
        key, latest = (
            (id(self.info), id(self.transformer), self.fast, direction, repr(options), batch_size),
            self._latest,
        )
        if not latest or latest[0] != key:
            self._latest = latest = key, self._new_sequence_generator(direction, options, batch_size)
        return latest[1]

    def _new_sequence_generator(
        self, direction: Direction, options: Mapping[str, Any], batch_size: int | None
    ) -> SequenceGenerator:
        require_supported(self.info)
        config, positions = self.info.search_for(direction.task).with_options(options), self.info.config.positions
        if config.max_length > positions:
            raise ConfigError(f"max_length is {config.max_length}, but the model has {positions} positions.")
        if (options.get("min_length") or 0) > config.max_length:
            raise ConfigError(f"min_length is {config.min_length}, above max_length ({config.max_length}). Raise that.")
        grows = options.get("max_length") is None and self.info.output_limit_grows(direction.task)
        if self.fast and options.get("beam_threshold") is None:
            config = config.pruned()
        layout, rewrites = self._layout(direction), TASKS[direction.task].rewards_copying
        return SequenceGenerator(self.transformer, self.info, layout, config, grows, batch_size, rewrites)

    def _fitted_pairs(
        self, pairs: Collection[tuple[str, str]], direction: Direction, prefix: str
    ) -> tuple[Ragged, Ragged, Flags]:
        """The sources, the targets, and which pairs were cut to the model's positions."""
        tokenizer, trained_on = self.info.tokenizer, self.info.training_text(direction)
        sources = _encoded((source for source, _ in pairs), trained_on.source, tokenizer, prefix)
        targets = _encoded((target for _, target in pairs), trained_on.target, tokenizer.target_side)
        sources, source_cut = fitted(sources, self.info.config.positions - tokenizer.template.source_specials)
        targets, target_cut = fitted(targets, self.info.config.positions - tokenizer.template.target_specials)
        return sources, targets, source_cut | target_cut


def generate_for_validation(
    model: Model, lines: Sequence[str], direction: Direction, prefix: str, **options: Any
) -> tuple[list[str], Incidents]:
    """What `Model.generate` writes, with the lines that met a limit returned instead of logged."""
    sequences = model._sequence_generator(direction, options)
    generator = TextGenerator(sequences, model.info.training_text(direction), direction, prefix)
    outputs = distributed_map(dict(enumerate(lines, 1)), generator, model.cluster, incidents := Incidents())
    return [best[0].text for best in outputs], incidents


def _encoded(lines: Iterable[str], spelling: Spelling, tokenizer: Tokenizer, prefix: str = "") -> Ragged:
    return tokenizer.encode([prefix + spelling.laid_out(spelling.cleaned(line)) for line in lines])


def _line(row: object, number: int) -> str:
    return text_of(row, number, "input")


def _pair(row: object, number: int) -> tuple[str, str]:
    texts = list(row) if isinstance(row, Iterable) and not isinstance(row, str | bytes | Mapping | Set) else []
    if len(texts) != 2:
        raise DataError(f"Row {number:,} is no pair. {_GIVE_PAIRS}")
    return text_of(texts[0], number, "sources"), text_of(texts[1], number, "targets")
