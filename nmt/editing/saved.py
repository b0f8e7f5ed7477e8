"""A model in memory, as the pair that every edit takes and returns."""

from dataclasses import dataclass, replace
from pathlib import Path

from nmt.models.factory import load_weights, sized_for, with_vocab_size
from nmt.models.folder import read_info, save_model
from nmt.models.hub import find_model
from nmt.models.info import ModelInfo
from nmt.models.weights import StateDict
from nmt.tokenizer.wrapper import Tokenizer


@dataclass(frozen=True)
class Saved:
    info: ModelInfo
    weights: StateDict

    @classmethod
    def load(cls, name: str | Path) -> "Saved":
        info = read_info(folder := find_model(name))
        return cls(info, load_weights(folder, info.config)).with_tokenizer(info.tokenizer)

    def with_tokenizer(self, tokenizer: Tokenizer) -> "Saved":
        """The token tables follow the tokenizer's size, by gaining or losing last rows."""
        config = sized_for(self.info.config, tokenizer)
        state_dict = with_vocab_size(self.weights, config.vocab_size, config.source_vocab_size)
        return Saved(replace(self.info, tokenizer=tokenizer, config=config), state_dict)

    def save(self, folder: Path) -> None:
        """A run's card and its record of training are not carried over: they are not true of edited weights."""
        save_model(folder, self.weights, self.info)
