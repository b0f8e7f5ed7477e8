"""A trained model as users call it. Validation, the command line and the Python API all decode through it."""

import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from nmt.config import Device, Precision, SearchConfig
from nmt.data.report import Incidents
from nmt.data.text import is_blank
from nmt.decoding.cache import bytes_per_input
from nmt.decoding.search import search
from nmt.devices import DTYPES, choose_device, choose_precision
from nmt.errors import ConfigError, ModelError
from nmt.model.factory import create_model
from nmt.model.folder import ModelInfo, find_model, read_info
from nmt.model.transformer import Transformer
from nmt.ragged import Ragged
from nmt.terminal import show_logs
from nmt.tokenizer.languages import Direction, checked_language
from nmt.tokenizer.wrapper import SOURCE_SPECIALS, Layout

log = logging.getLogger(__name__)

WINDOW = 2048  # lines that are read ahead and sorted by length
MAX_BATCH, BATCH_BYTES = 128, 2**30  # limits on a batch whose size is not given
INPUT_CUT, OUTPUT_CUT = "cut to the length limit before decoding", "with output stopped by the length limit"


def load(path: str | Path, *, device: Device = "auto", precision: Precision = "fp32") -> "Model":
    """Loads a run folder or a model folder. In fp32, outputs are those of transformers' `generate`."""
    show_logs()
    folder, place = find_model(path), choose_device(device)
    info = read_info(folder)
    dtype = DTYPES[choose_precision(precision, place)]
    return Model(create_model(info.shape, saved=folder).to(place, dtype).eval(), info)


class Model:
    def __init__(self, transformer: Transformer, info: ModelInfo) -> None:
        self.transformer, self.info = transformer, info

    def direction(self, source: str | None = None, target: str | None = None) -> Direction:
        """The direction that a request means. A language may be left out where only one trained direction fits."""
        source, target = (checked_language(code) if code else None for code in (source, target))
        for language in filter(None, (source, target)):
            self.info.tokenizer.tag_id(language)
        trained = self.info.directions
        fitting = [d for d in trained if source in (None, d.source) and target in (None, d.target)]
        fitting = [d for d in fitting if d.task != "denoise"] or fitting
        if source and target:
            return fitting[0] if fitting else Direction(source, target, "translate")
        if len(fitting) != 1:
            raise ModelError(
                f"The model was trained for {', '.join(map(str, trained))}. "
                "Say which is meant with --from and --to (in Python, source= and target=)."
            )
        return fitting[0]

    def generate(
        self,
        lines: Iterable[str],
        source: str | None = None,
        target: str | None = None,
        *,
        beam: int | None = None,
        max_length: int | None = None,
        batch_size: int | None = None,
    ) -> list[str]:
        """One output per line, in order; a blank line gives a blank. Options default to those saved with the model."""
        return list(self.stream(lines, source, target, beam=beam, max_length=max_length, batch_size=batch_size))

    def stream(
        self,
        lines: Iterable[str],
        source: str | None = None,
        target: str | None = None,
        *,
        beam: int | None = None,
        max_length: int | None = None,
        batch_size: int | None = None,
        window: int = WINDOW,
    ) -> Iterator[str]:
        """Like `generate`, in bounded memory: it reads at most `window` lines ahead."""
        if isinstance(lines, str):
            raise ConfigError("Give a list of lines, not one string: generate([text]).")
        if batch_size is not None and batch_size < 1:
            raise ConfigError(f"The batch size must be at least 1, got {batch_size}.")
        direction = self.direction(source, target)
        if direction not in self.info.directions:
            log.warning(f"The model was not trained for {direction.source} -> {direction.target}; expect poor output.")
        options = {"beam": beam, "max_length": max_length}
        config = replace(self.info.search, **{name: value for name, value in options.items() if value is not None})
        if config.max_length > self.info.shape.positions:
            raise ConfigError(
                f"max_length is {config.max_length}, but the model has {self.info.shape.positions} positions."
            )

        def outputs() -> Iterator[str]:
            incidents, numbered = Incidents(), enumerate(lines, 1)
            while chunk := dict(itertools.islice(numbered, window)):
                yield from self.decode(chunk, direction, config, incidents, batch_size)
            for incident in incidents:
                log.warning(f"{incident}. --max-length raises it.")

        return outputs()

    def decode(
        self,
        lines: dict[int, str],
        direction: Direction,
        config: SearchConfig,
        incidents: Incidents,
        batch_size: int | None = None,
    ) -> list[str]:
        """The outputs for lines given by their numbers. Those that met a length limit are noted in `incidents`."""
        tokenizer = self.info.tokenizer
        layout = tokenizer.layout(direction.source, direction.target)
        numbers = [number for number, line in lines.items() if not is_blank(line)]
        room = max(self.info.max_length, config.max_length) - SOURCE_SPECIALS
        encoded = dict(zip(numbers, tokenizer.encode([lines[number] for number in numbers]), strict=True))
        generated = self._search({number: ids[:room] for number, ids in encoded.items()}, layout, config, batch_size)
        incidents.note(INPUT_CUT, [number for number in numbers if len(encoded[number]) > room])
        incidents.note(OUTPUT_CUT, [number for number in numbers if generated[number][-1] != layout.end])
        texts = tokenizer.decode([generated.get(number, []) for number in lines])
        return [re.sub(r"[\r\n]", " ", text) for text in texts]

    def _search(
        self, sources: dict[int, list[int]], layout: Layout, config: SearchConfig, batch_size: int | None
    ) -> dict[int, list[int]]:
        waiting: Sequence[int] = sorted(sources, key=lambda number: -len(sources[number]))
        generated = {}
        while waiting:
            each = bytes_per_input(self.info.shape, config.beam, config.max_length, len(sources[waiting[0]]))
            size = batch_size or min(max(BATCH_BYTES // each, 1), MAX_BATCH)
            batch, waiting = waiting[:size], waiting[size:]
            inputs = layout.encoder_input(Ragged.from_lists([sources[number] for number in batch]))
            for number, best in zip(batch, search(self.transformer, inputs, layout, config), strict=True):
                generated[number] = best.ids
        return generated
