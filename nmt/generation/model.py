"""A trained model as users call it."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from nmt.data.report import Incidents
from nmt.errors import ConfigError, DataError, ModelError
from nmt.generation import probes
from nmt.generation.generator import WINDOW, Output, SequenceGenerator, cut, windows
from nmt.models.folder import ModelInfo
from nmt.models.transformer import Transformer
from nmt.ragged import Ragged
from nmt.runtime.distributed import Cluster
from nmt.tokenizer.languages import UNNAMED, Direction, checked_language
from nmt.tokenizer.template import Layout

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class Model:
    """In every method, `source` and `target` are languages, needed only where the model has several directions."""

    def __init__(self, transformer: Transformer, info: ModelInfo, cluster: Cluster) -> None:
        self.transformer, self.info, self.cluster = transformer, info, cluster

    def direction(self, source: str | None = None, target: str | None = None) -> Direction:
        tokenizer, trained = self.info.tokenizer, self.info.directions
        source, target = (tokenizer.language(checked_language(code)) if code else None for code in (source, target))
        for language in filter(None, (source, target)):
            tokenizer.require_language(language)
        fitting = [d for d in trained if source in (None, d.source) and target in (None, d.target)]
        fitting = [d for d in fitting if d.task != "denoise"] or fitting
        if len(fitting) == 1 or (fitting and ((source and target) or not tokenizer.template.tag)):
            return fitting[0]
        if (source and target) or not tokenizer.template.tag:
            return Direction(source or UNNAMED, target or UNNAMED, "translate")
        if not trained and len(tokenizer.languages) == 1:
            return Direction(*self.info.first_languages, "translate")
        known = (
            f"was trained for {', '.join(map(str, trained))}" if trained else f"has {', '.join(tokenizer.languages)}"
        )
        raise ModelError(
            f"The model {known}. Say which is meant with --from and --to (in Python, source= and target=)."
        )

    def generate(
        self, lines: Iterable[str], source: str | None = None, target: str | None = None, **options: Any
    ) -> list[str]:
        """One output per line, in order; a blank line gives a blank. For the options, see `stream`."""
        if (options.get("n_best") or 1) > 1:
            raise ConfigError("generate returns one text for each line. For n-best lists and scores, call stream.")
        return [outputs[0].text for outputs in self.stream(lines, source, target, **options)]

    def stream(
        self,
        lines: Iterable[str | None],
        source: str | None = None,
        target: str | None = None,
        *,
        batch_size: int | None = None,
        fill_masks: bool = False,
        **options: Any,
    ) -> Iterator[list[Output]]:
        """Yields each line's `n_best` outputs with their scores, in bounded memory. None in `lines` asks for them now.

        `options` are the fields of SearchConfig, and default to those saved with the model.
        With `fill_masks`, `<mask>` in a line stands for missing words.
        """
        direction, config, shape = (
            self.direction(source, target),
            self.info.search.with_options(options),
            self.info.config,
        )
        if batch_size is not None and batch_size < 1:
            raise ConfigError(f"The batch size must be at least 1, got {batch_size}.")
        if config.max_length > shape.positions:
            raise ConfigError(f"max_length is {config.max_length}, but the model has {shape.positions} positions.")
        if (options.get("min_length") or 0) > config.max_length:
            raise ConfigError(f"min_length is {config.min_length}, above max_length ({config.max_length}). Raise that.")
        if fill_masks and self.info.tokenizer.mask >= shape.vocab_size:
            raise ModelError("The model has no embedding for <mask>. Fill masks with a pretrained model instead.")
        if self.info.directions and self.info.tokenizer.template.tag and direction not in self.info.directions:
            log.warning(f"The model was not trained for {direction.source} -> {direction.target}; expect poor output.")
        decoder = SequenceGenerator(self.transformer, self.info, direction, config, batch_size, fill_masks)
        return self._answers(
            _listed(lines), decoder, " --max-length raises it." * (config.max_length < shape.positions)
        )

    def score(
        self, pairs: Iterable[tuple[str, str]], source: str | None = None, target: str | None = None
    ) -> Iterator[probes.PairScore]:
        """Yields the log-probability of each pair's second text, given its first."""
        layout, specials = (
            self._layout(source, target),
            (self.info.tokenizer.template.source_specials, self.info.tokenizer.template.target_specials),
        )

        def scores(window: Mapping[int, tuple[str, str]], incidents: Incidents) -> dict[int, probes.PairScore]:
            if any(isinstance(pair, str) or len(pair) != 2 for pair in window.values()):
                raise DataError("Give pairs of texts: score(zip(sources, targets)).")
            sides = [{number: pair[side] for number, pair in window.items()} for side in (0, 1)]
            sources, targets = (self._fitted(side, n, incidents) for side, n in zip(sides, specials, strict=True))
            return dict(zip(window, probes.pair_scores(self.transformer, sources, targets, layout), strict=True))

        return self._answers(pairs, scores)

    def embed(self, lines: Iterable[str], language: str | None = None) -> probes.Floats:
        """[lines, d_model]: the mean of the encoder's output over each line's tokens."""
        layout = self._layout(language, language)

        def vectors(window: Mapping[int, str], incidents: Incidents) -> dict[int, probes.Floats]:
            inputs = layout.encoder_input(self._fitted(window, self.info.tokenizer.template.source_specials, incidents))
            return dict(zip(window, probes.sentence_vectors(self.transformer, inputs), strict=True))

        return np.array(list(self._answers(_listed(lines), vectors)), np.float32).reshape(-1, self.info.config.d_model)

    def cross_attention(
        self, text: str, output: str | None = None, source: str | None = None, target: str | None = None
    ) -> probes.CrossAttention:
        """Where the decoder looks while it writes `output`, which by default is what it would generate."""
        output = self.generate([text], source, target)[0] if output is None else output
        layout, tokenizer = self._layout(source, target), self.info.tokenizer
        inputs, outputs = (
            self._fitted({1: line}, self.info.tokenizer.template.source_specials, Incidents())
            for line in (text, output)
        )
        framed = layout.encoder_input(inputs), layout.labels(outputs)
        names = (tokenizer.decode(side.ids[:, None].tolist(), show_specials=True) for side in framed)
        return probes.CrossAttention(probes.cross_attention(self.transformer, inputs, outputs, layout), *names)

    def _layout(self, source: str | None, target: str | None) -> Layout:
        direction = self.direction(source, target)
        return self.info.tokenizer.layout(direction.source, direction.target)

    def _fitted(self, lines: Mapping[int, str], specials: int, incidents: Incidents) -> Ragged:
        encoded, room = self.info.tokenizer.encode(list(lines.values())), self.info.config.positions - specials
        incidents.note("cut to the model's positions", np.array(list(lines))[encoded.lengths > room])
        return cut(encoded, room)

    def _answers(
        self,
        items: Iterable[Item | None],
        work: Callable[[Mapping[int, Item], Incidents], Mapping[int, Answer]],
        remedy: str = "",
    ) -> Iterator[Answer]:
        incidents = Incidents()
        for window in self.cluster.from_main(windows(items, WINDOW * self.cluster.size)):
            yield from distributed_map(window, work, self.cluster, incidents)
        for incident in incidents:
            log.warning(f"{incident}.{remedy * ('length limit' in incident)}")


def generate_for_validation(
    model: Model, lines: Sequence[str], direction: Direction, **options: Any
) -> tuple[list[str], Incidents]:
    """What `Model.generate` writes, with the lines that met a limit returned instead of logged."""
    generator = SequenceGenerator(model.transformer, model.info, direction, model.info.search.with_options(options))
    outputs = distributed_map(dict(enumerate(lines, 1)), generator, model.cluster, incidents := Incidents())
    return [best[0].text for best in outputs], incidents


def distributed_map(
    items: Mapping[int, Item],
    work: Callable[[Mapping[int, Item], Incidents], Mapping[int, Answer]],
    cluster: Cluster,
    incidents: Incidents,
) -> list[Answer]:
    """Each process does a share of the work, and all get all the answers, in order."""
    own, noted = dict(list(items.items())[cluster.rank :: cluster.size]), Incidents()
    answers: dict[int, Answer] = {}
    with cluster.sync_errors():
        done = work(own, noted) if own else {}
    for part, theirs in cluster.gather((done, noted)):
        answers.update(part)
        incidents.merge(theirs)
    return [answers[number] for number in items]


def _listed(lines: Iterable[Item]) -> Iterable[Item]:
    if isinstance(lines, str):
        raise ConfigError("Give a list of lines, not one string: generate([text]).")
    return lines
