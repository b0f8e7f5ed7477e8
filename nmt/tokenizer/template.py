"""Where the special tokens go. One layout, stored with the model, serves training and decoding."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from nmt.ragged import Ints, Ragged

GENERIC_CLASS = "PreTrainedTokenizerFast"  # it does just what tokenizer.json says


@dataclass(frozen=True)
class SpecialTokenTemplate:
    """Templates in which X and Y are the two texts, and S and L the tags of their languages."""

    source: str  # what the encoder reads
    target: str  # the decoder reads all but the last token of this, and writes all but the first
    tag: str = ""  # spells a language's tag; empty in a model without tags
    stock_class: str = GENERIC_CLASS  # what AutoTokenizer makes of the saved files

    @property
    def tags_source(self) -> bool:
        return "S" in self.source.split()

    @property
    def tags_target(self) -> bool:
        return "L" in f"{self.source} {self.target}".split()

    @property
    def source_specials(self) -> int:
        return len(self.source.split()) - 1

    @property
    def target_specials(self) -> int:
        return len(self.target.split()) - 2


NATIVE = SpecialTokenTemplate("X </s> S", "L Y </s>", "<2{}>")  # models built here, YANMTT's and IndicBART
BART = SpecialTokenTemplate("<s> X </s>", "</s> <s> Y </s>")
MBART_25 = SpecialTokenTemplate("X </s> S", "L Y </s> L", "{}", "MBartTokenizer")
MBART_50 = SpecialTokenTemplate("S X </s>", "</s> L Y </s>", "{}", "MBart50Tokenizer")
NLLB = SpecialTokenTemplate("S X </s>", "</s> L Y </s>", "{}", "NllbTokenizer")
NLLB_LEGACY = replace(NLLB, source="X </s> S")  # transformers' `legacy_behaviour`
M2M_100 = SpecialTokenTemplate("S X </s>", "</s> L Y </s>", "__{}__", "M2M100Tokenizer")
MARIAN = SpecialTokenTemplate("X </s>", "<pad> Y </s>", "", "MarianTokenizer")
MARIAN_MULTI_TARGET = replace(MARIAN, source="L X </s>", tag=">>{}<<")
T5 = SpecialTokenTemplate("X </s>", "<pad> Y </s>")  # and Pegasus
BYT5 = replace(T5, stock_class="ByT5Tokenizer")


def as_tuned_in_yanmtt(template: SpecialTokenTemplate) -> SpecialTokenTemplate:
    """YANMTT trains the decoder of every official model on one start token and the text."""
    return replace(template, target="L Y </s>" if template.tag else "<s> Y </s>")


@dataclass(frozen=True)
class Layout:
    """The ids around the texts of one direction or, with a row for each example, of many."""

    before_source: Ints
    after_source: Ints
    before_target: Ints
    after_target: Ints

    @classmethod
    def stack(cls, layouts: Sequence["Layout"]) -> "Layout":
        return cls(*(np.stack([getattr(layout, field.name) for layout in layouts]) for field in fields(cls)))

    def __getitem__(self, rows: Ints) -> "Layout":
        return Layout(*(part[rows] for part in vars(self).values()))

    @property
    def end(self) -> int:
        return int(self.after_target[0])

    def encoder_input(self, source: Ragged) -> Ragged:
        bare = not (self.before_source.shape[-1] or self.after_source.shape[-1])
        return source if bare else source.framed(self.before_source, self.after_source)

    def decoder_input(self, target: Ragged) -> Ragged:
        return target.framed(self.before_target, self.after_target[..., :-1])

    def labels(self, target: Ragged) -> Ragged:
        return target.framed(self.before_target[..., 1:], self.after_target)
