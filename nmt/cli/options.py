"""Options that several commands share."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import nmt
from nmt.config.schema import Device
from nmt.config.search import InferencePrecision
from nmt.runtime.tuning import loading_for_good

if TYPE_CHECKING:
    from nmt.generation.model import Model

log = logging.getLogger(__name__)

MODEL_HELP = "A run folder, a model folder or a hub name."

ModelName = Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP)]
NewFolder = Annotated[str, Option(metavar="DIR", help="A new folder.")]
OutputFile = Annotated[str | None, Option(metavar="FILE", help="Default: standard output.")]
From = Annotated[str | None, Option("--from", metavar="CODE", help="The source language.")]
To = Annotated[str | None, Option("--to", metavar="CODE", help="The target language.")]
Prefix = Annotated[
    str | None, Option(metavar="TEXT", help="Leads each source, as a T5 task does. Default: the model's own.")
]
Beam = Annotated[int | None, Option(metavar="N", help="Beams; 1 is greedy search.")]
MaxLength = Annotated[int | None, Option(metavar="N", help="Of an output, in subwords.")]
LengthPenalty = Annotated[float | None, Option(metavar="X", help="Higher favours longer outputs.")]
NoSplit = Annotated[bool, Option("--no-split", help="Give the model whole lines, not their sentences.")]
BatchSize = Annotated[int | None, Option(metavar="N", help="Lines decoded at once; it changes only the speed.")]
PrecisionOption = Annotated[
    InferencePrecision | None,
    Option(help="Default: fp32, which matches transformers exactly. auto is the fastest but for int8."),
]
Fast = Annotated[bool, Option("--fast", help="This machine's quickest precision, and no beams that are far behind.")]
Ensemble = Annotated[list[str] | None, Option(metavar="MODEL", help="Decodes together with MODEL; may be repeated.")]
Mbr = Annotated[int | None, Option(metavar="N", help="Take the output that agrees best with N samples, by chrF.")]
TargetPrefix = Annotated[str | None, Option(metavar="TEXT", help="Each output begins with this.")]
Terms = Annotated[str | None, Option(metavar="FILE", help="A glossary: source term, tab, target term.")]
DeviceOption = Annotated[Device, Option(help="auto is the GPU, if there is one.")]


def loaded(
    model: str,
    device: Device,
    precision: InferencePrecision | None,
    fast: bool = False,
    ensemble: Sequence[str] | None = None,
) -> "Model":
    with loading_for_good():
        from nmt.runtime.devices import describe

        result = nmt.load(model, device=device, precision=precision, fast=fast, ensemble=ensemble or (), shared=True)
    log.info(f"Device   {describe(result.cluster.device)} x {result.cluster.size}, {result.precision}")
    return result


def languages_for(model: "Model", *sides: tuple[str, str | None]) -> list[str | None]:
    """For the source file, and the target file if given: the language that was stated, or else that of its name."""
    from nmt.tokenizer.directions import named_language
    from nmt.tokenizer.languages import language_of

    tokenizer, trained = model.info.tokenizer, model.info.directions
    if model.info.prefixes and not trained:  # it expects no language, but the names may choose among its prefixes
        return [stated or language_of(file) for file, stated in sides]
    return [
        stated or named_language(tokenizer, trained, file, side)
        for side, (file, stated) in zip(("source", "target"), sides, strict=False)
    ]
