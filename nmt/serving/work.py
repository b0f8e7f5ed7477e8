"""What a batch can do with a model. Each is a function of a list of inputs, and equal ones share a batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nmt.errors import DataError
from nmt.generation.probes import CrossAttention
from nmt.generation.text import Output
from nmt.serving.catalog import Choice

_MAX_ATTENDED_TOKENS = 256  # of the output: every head of every layer has a row for each


@dataclass(frozen=True)
class Generating:
    choice: Choice
    options: Mapping[str, Any]  # of `Model.stream`

    def __call__(self, lines: list[str]) -> list[list[Output]]:
        choice = self.choice
        return list(choice.model.stream(lines, choice.source, choice.target, prefix=choice.prefix, **self.options))


@dataclass(frozen=True)
class Attending:
    choice: Choice
    output: str

    def __call__(self, texts: list[str]) -> list[CrossAttention]:
        choice, model = self.choice, self.choice.model
        if (tokens := len(model.info.tokenizer.target_side.encode([self.output]).ids)) > _MAX_ATTENDED_TOKENS:
            raise DataError(f"The output has {tokens:,} subwords. Attention is shown for up to {_MAX_ATTENDED_TOKENS}.")
        return [
            model.cross_attention(text, self.output, choice.source, choice.target, prefix=choice.prefix)
            for text in texts
        ]
