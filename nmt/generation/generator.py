"""From numbered lines to outputs. Validation, the command line and the Python API all decode through this."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from nmt.config.search import SearchConfig
from nmt.data.report import Incidents
from nmt.data.sources.lines import is_blank
from nmt.generation.kv_cache import bytes_per_input
from nmt.generation.search import Hypothesis, search
from nmt.models.folder import ModelInfo
from nmt.models.transformer import Transformer
from nmt.ragged import Ragged, starts_of
from nmt.runtime.devices import free_memory
from nmt.runtime.randomness import fold_in
from nmt.tokenizer.languages import Direction

Item = TypeVar("Item")

WINDOW, WINDOW_CHARACTERS = 2048, 2**23  # read ahead and sorted by length
INPUT_CUT, OUTPUT_CUT = "cut to the length limit before decoding", "with output stopped by the length limit"
NO_OUTPUT = "left blank because the constraints banned every subword"
# Limits on a batch whose size is not given.
_BATCH_ROWS, _BATCH_LOGITS = {"cpu": 1024, "cuda": 4096}, {"cpu": 2**24, "cuda": 2**29}  # rows: inputs times beams
_BATCH_SOURCE_TOKENS = {"cpu": 8192, "cuda": 65536}
_CPU_BYTES = 2**32  # if every output ran to the length limit; a GPU gives half of what it has free


@dataclass(frozen=True)
class Output:
    text: str
    score: float  # log-probability / length^penalty


def windows(items: Iterable[Item | None], size: int = WINDOW) -> Iterator[dict[int, Item]]:
    """Lines, or pairs of them, by their numbers. None is no line: it ends a window early."""
    window: dict[int, Item] = {}
    number = characters = 0
    for item in items:
        if item is not None:
            number += 1
            window[number], characters = item, characters + len(str(item))
        if window and (item is None or len(window) == size or characters >= WINDOW_CHARACTERS):
            yield window
            window, characters = {}, 0
    if window:
        yield window


def cut(encoded: Ragged, room: int) -> Ragged:
    return Ragged.from_spans(encoded.ids, starts_of(encoded.lengths), np.minimum(encoded.lengths, room))


@dataclass(frozen=True)
class SequenceGenerator:
    transformer: Transformer
    info: ModelInfo
    direction: Direction
    config: SearchConfig
    batch_size: int | None = None
    fill_masks: bool = False

    def __call__(self, lines: Mapping[int, str], incidents: Incidents) -> dict[int, list[Output]]:
        """A blank line gives a blank output. Lines that meet a length limit are noted in `incidents`."""
        tokenizer = self.info.tokenizer
        numbers = np.array([number for number, line in lines.items() if not is_blank(line)], np.int64)
        encode = tokenizer.encode_with_masks if self.fill_masks else tokenizer.encode
        encoded = encode([lines[number] for number in numbers])
        room = max(self.info.max_length, self.config.max_length) - self.info.tokenizer.template.source_specials
        found = self._search(cut(encoded, room), numbers)
        incidents.note(INPUT_CUT, numbers[encoded.lengths > room])
        incidents.note(OUTPUT_CUT, [number for number in numbers if found[number][0].cut])
        incidents.note(NO_OUTPUT, [number for number in numbers if not found[number][0].ids])
        texts = iter(tokenizer.decode(hypothesis.ids for best in found.values() for hypothesis in best))
        outputs = {n: [Output(re.sub(r"[\r\n]", " ", next(texts)), h.score) for h in best] for n, best in found.items()}
        return {number: outputs.get(number, [Output("", 0.0)]) for number in lines}

    def _search(self, sources: Ragged, numbers: np.ndarray) -> dict[int, list[Hypothesis]]:
        layout = self.info.tokenizer.layout(self.direction.source, self.direction.target)
        waiting, found = np.argsort(-sources.lengths, kind="stable"), dict[int, list[Hypothesis]]()
        while len(waiting):
            size = self.batch_size or self._fitting(
                int(sources.lengths[waiting[0]]) + self.info.tokenizer.template.source_specials
            )
            batch, waiting = waiting[:size], waiting[size:]
            inputs, keys = (
                layout.encoder_input(sources.take(batch)),
                fold_in(fold_in(self.config.seed, 1), numbers[batch]),
            )
            results = search(self.transformer, inputs, layout, self.config, keys)
            found.update(zip(numbers[batch].tolist(), results, strict=True))
        return found

    def _fitting(self, length: int) -> int:
        beams, table = self.config.rows, self.transformer.shared.weight
        each = bytes_per_input(self.info.config, beams, self.config.max_length, length, table.element_size())
        device, budget = table.device.type, _CPU_BYTES if table.is_cpu else free_memory(table.device) // 2
        rows = min(_BATCH_ROWS[device], max(_BATCH_LOGITS[device] // len(table), 256))
        return max(min(budget // each, rows // beams, _BATCH_SOURCE_TOKENS[device] // length), 1)
