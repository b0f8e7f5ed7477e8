"""From sources' ids to hypotheses: length limits, batches that fit in memory, and a second try for loops."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nmt.config.search import SearchConfig
from nmt.generation.constraints import RepeatScope, TokenChoice
from nmt.generation.kv_cache import bytes_per_input
from nmt.generation.loops import is_loop
from nmt.generation.repeats import NGRAM
from nmt.generation.search import Hypothesis, Requests, search
from nmt.models.generation_config import token_ids
from nmt.models.info import ModelInfo
from nmt.models.transformer import Transformer
from nmt.ragged import Ints, Ragged
from nmt.runtime.devices import free_memory
from nmt.runtime.randomness import Keys
from nmt.tokenizer.template import Layout

_GROWTH = 2  # where the output limit grows, it is at least this many times the input's length
# Limits on a batch whose size is not given.
_BATCH_ROWS, _BATCH_LOGITS = {"cpu": 1024, "cuda": 4096}, {"cpu": 2**24, "cuda": 2**29}  # rows: inputs times beams
_BATCH_SOURCE_TOKENS = {"cpu": 8192, "cuda": 65536}
_CPU_BYTES = 2**32  # if every output ran to the length limit; a GPU gives half of what it has free


@dataclass(frozen=True)
class SequenceGenerator:
    transformer: Transformer
    info: ModelInfo
    layout: Layout
    config: SearchConfig
    limit_grows: bool = False
    batch_size: int | None = None

    def __call__(self, sources: Ragged, keys: Keys, prefix_length: int = 0) -> list[list[Hypothesis]]:
        """Each source's `n_best`. Sources must fit the model's positions, and `keys` seed their samples.

        The first `prefix_length` ids of each do not count where an output's length follows from its input's.
        """
        inputs = self.layout.encoder_input(sources)
        requests = Requests(inputs, self._max_lengths(inputs.lengths - prefix_length), keys, prefix_length)
        choice = TokenChoice.of(token_ids(self.info, self.layout, self.config))
        found = self._search(requests, self.config, choice)
        # The first ban spares the inside of words and numbers. Only what still loops gets the plain one.
        for spares_words in (True, False) if self.config.retry_loops else ():
            if looping := [row for row, best in enumerate(found) if is_loop(best[0], self.info.tokenizer.target_side)]:
                config = replace(self.config, no_repeat_ngram=NGRAM)
                scoped = replace(choice, repeat_scope=self._between_words if spares_words else None)
                for row, best in zip(
                    looping, self._search(requests.take(np.array(looping)), config, scoped), strict=True
                ):
                    found[row] = best
        return found

    def _max_lengths(self, input_lengths: Ints) -> Ints:
        longest = np.full(len(input_lengths), self.config.max_length)
        if self.limit_grows:
            longest = np.clip(_GROWTH * input_lengths, longest, self.info.config.positions)
        if ratio := self.config.max_length_ratio:
            room_for_a_subword = len(self.layout.before_target) + 2
            longest = np.minimum(np.maximum(np.ceil(ratio * input_lengths), room_for_a_subword), longest)
        return longest.astype(np.int64)

    @cached_property
    def _between_words(self) -> RepeatScope:
        tokenizer = self.info.tokenizer.target_side
        has_no_digit = [not any(map(str.isdigit, piece)) for piece in tokenizer.pieces]
        padding = (0, max(self.info.config.vocab_size - len(tokenizer), 0))
        return RepeatScope(after=np.pad(has_no_digit, padding), banned=np.pad(tokenizer.word_starts, padding))

    def _search(self, requests: Requests, config: SearchConfig, choice: TokenChoice) -> list[list[Hypothesis]]:
        lengths = requests.sources.lengths
        waiting, found = np.argsort(-lengths, kind="stable"), dict[int, list[Hypothesis]]()
        while len(waiting):
            size = self.batch_size or self._fitting(int(lengths[waiting[0]]), int(requests.max_lengths[waiting[0]]))
            batch, waiting = waiting[:size], waiting[size:]
            results = search(self.transformer, requests.take(batch), choice, config)
            found.update(zip(batch.tolist(), results, strict=True))
        return [found[row] for row in range(len(lengths))]

    def _fitting(self, length: int, max_length: int) -> int:
        beams, table = self.config.rows, self.transformer.shared.weight
        each = bytes_per_input(self.info.config, beams, max_length, length, table.element_size())
        device, budget = table.device.type, _CPU_BYTES if table.is_cpu else free_memory(table.device) // 2
        rows = min(_BATCH_ROWS[device], max(_BATCH_LOGITS[device] // len(table), 256))
        return max(min(budget // each, rows // beams, _BATCH_SOURCE_TOKENS[device] // length), 1)
