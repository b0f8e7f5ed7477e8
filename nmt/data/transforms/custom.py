"""Users' own transforms: functions on an example's text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nmt.data.sources.lines import is_blank
from nmt.data.spec import CorpusSpec
from nmt.data.transforms.base import Pairs
from nmt.errors import UserCodeError, name_of, user_code
from nmt.ragged import Ints, Ragged
from nmt.runtime.randomness import fold_in
from nmt.tokenizer.prefix import without_prefix
from nmt.tokenizer.wrapper import Tokenizer

MASK = "\ufdd0"  # in a transform's source, becomes the mask token. Unicode reserves it for a program's own use

_FIRST_STREAM = 1000  # of an example's key; the built-in transforms use lower ones


@dataclass
class Example:
    """What a transform is given. It may change `source` and `target`."""

    source: str
    target: str
    source_language: str
    target_language: str
    task: str


TextTransform = Callable[[Example, np.random.Generator], Example]


class CustomTransforms:
    """Decodes each example, calls the functions in order, and encodes what they changed. They see no prefix.

    An example that comes back with a blank side, or over the length limit, is used as it was, and counts as `rejected`.
    """

    def __init__(
        self, functions: Sequence[TextTransform], corpora: Sequence[CorpusSpec], tokenizer: Tokenizer, max_length: int
    ) -> None:
        self._functions, self._tokenizer, self.rejected = functions, tokenizer, 0
        self._directions = [corpus.direction for corpus in corpora]
        self._prefixes = [corpus.prefix for corpus in corpora]
        self._source_room = max_length - tokenizer.template.source_specials
        self._target_room = max_length - tokenizer.template.target_specials

    def __call__(self, pairs: Pairs) -> Pairs:
        sources, targets = self._tokenizer.decode(pairs.source), self._tokenizer.target_side.decode(pairs.target)
        prefixes = [self._prefixes[corpus] for corpus in pairs.corpus]
        sources = [without_prefix([s], prefix, self._tokenizer)[0] for s, prefix in zip(sources, prefixes, strict=True)]
        streams = _FIRST_STREAM + np.arange(len(self._functions))
        seeds = fold_in(pairs.keys[:, None], streams).tolist()  # [examples, functions]
        examples = list(map(self._transformed, sources, targets, pairs.corpus, seeds))

        new_sources = self._encoded([prefix + e.source for prefix, e in zip(prefixes, examples, strict=True)], sources)
        new_targets = self._tokenizer.target_side.encode([example.target for example in examples])
        usable = np.array([not (is_blank(example.source) or is_blank(example.target)) for example in examples])
        usable &= (new_sources.lengths <= self._source_room) & (new_targets.lengths <= self._target_room)
        self.rejected += int((~usable).sum())

        def changed(before: list[str], after: list[str]) -> Ints:
            return np.flatnonzero(usable & [old != new for old, new in zip(before, after, strict=True)])

        rows = changed(sources, [example.source for example in examples])
        pairs = pairs.with_sources(rows, new_sources.take(rows))
        rows = changed(targets, [example.target for example in examples])
        return pairs.with_targets(rows, new_targets.take(rows))

    def _transformed(self, source: str, target: str, corpus: int, seeds: list[int]) -> Example:
        direction = self._directions[corpus]
        example = Example(source, target, direction.source, direction.target, direction.task)
        for function, seed in zip(self._functions, seeds, strict=True):
            try:
                example = function(example, np.random.default_rng(seed))
            except Exception:
                with user_code(f"transform {name_of(function)}"):
                    raise
            if not (isinstance(example, Example) and all(isinstance(x, str) for x in (example.source, example.target))):
                raise UserCodeError(
                    f"Your transform {name_of(function)} returned {example!r:.100}. "
                    "It must return the example, with a str as its source and as its target."
                )
        return example

    def _encoded(self, sources: list[str], originals: list[str]) -> Ragged:
        """A MASK that the corpus itself holds stays text."""
        masked = [row for row, text in enumerate(sources) if MASK in text and MASK not in originals[row]]
        if not masked:
            return self._tokenizer.encode(sources)
        encoded = list(self._tokenizer.encode(sources))
        with_masks = self._tokenizer.encode_with_masks([sources[row] for row in masked], MASK)
        for row, ids in zip(masked, with_masks, strict=True):
            encoded[row] = ids
        return Ragged.from_lists(encoded)
