"""What is decoded: a model, a text and how much of it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    model: str
    source: str  # in the folder of corpora; {} stands for the split
    reference: str
    lines: int
    max_length: int
    batches: tuple[int, ...] = ()  # that the rivals try. With none, each line is a call of its own
    prefix: str = ""
    untrained: bool = False  # so it would never end, and all outputs are made `max_length` long


T5, BART = "google-t5/t5-small", "facebook/bart-base"
TRANSLATE = "translate English to German: "
CAPTIONS = "multi30k/{}.en.gz", "multi30k/{}.de.gz"
SUMMARIES = "scitldr/{}.src.gz", "scitldr/{}.tgt.gz"
# bart-base was trained to restore its input, so that is the reference.
NEWS, ABSTRACTS = ("alt/{}.en.gz",) * 2, ("scitldr/{}.src.gz",) * 2

CASES = {
    "small, one at a time": Case("small", *CAPTIONS, 100, 100),
    "small, sentences": Case("small", *CAPTIONS, 1000, 100, (16, 32, 64, 256)),
    "t5-small, one at a time": Case(T5, *CAPTIONS, 6, 100, prefix=TRANSLATE),
    "t5-small, sentences": Case(T5, *CAPTIONS, 160, 100, (20, 80), TRANSLATE),
    "t5-small, documents": Case(T5, *SUMMARIES, 16, 64, (8, 16), "summarize: "),
    "bart-base, one at a time": Case(BART, *NEWS, 3, 128),
    "bart-base, sentences": Case(BART, *NEWS, 40, 128, (10, 20)),
    "bart-base, documents": Case(BART, *ABSTRACTS, 12, 64, (6, 12)),
}
SHAPE_CASES = {
    "opus-mt": Case("opus-mt", *CAPTIONS, 64, 18, (32,), untrained=True),
    "nllb": Case("nllb", *CAPTIONS, 32, 18, (32,), untrained=True),
}
