"""The commands that make one model from others."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import nmt
from nmt.cli import options
from nmt.cli.output import print_text
from nmt.errors import ConfigError, path_suggestion

Layers = Annotated[str | None, Option(metavar="0,2,5", help="Keep these layers, in this order.")]


def adapt(
    model: options.ModelName,
    output: options.NewFolder,
    add_language: Annotated[
        list[str] | None, Option(metavar="NEW[=RELATED]", help="A tag, as in gsw=de; may be repeated.")
    ] = None,
    add_subwords: Annotated[int, Option(min=0, metavar="N", help="Learn up to N more subwords from --text.")] = 0,
    trim: Annotated[bool, Option("--trim", help="Drop the subwords that --text does not use.")] = False,
    text: Annotated[list[str] | None, Option(metavar="FILE", help="May be repeated.")] = None,
    encoder_layers: Layers = None,
    decoder_layers: Layers = None,
    positions: Annotated[int | None, Option(metavar="N", help="Lengthen the position table to N.")] = None,
) -> None:
    """Save a copy of a model with other languages, subwords, layers or positions.

    Example: nmt adapt facebook/mbart-large-50 --trim --text train.en --text train.de --output small-mbart
    """
    languages = {new: related or None for new, _, related in (entry.partition("=") for entry in add_language or [])}
    nmt.adapt(
        model,
        output,
        add_languages=languages,
        add_subwords=add_subwords,
        trim=trim,
        texts=text or (),
        encoder_layers=_numbers(encoder_layers),
        decoder_layers=_numbers(decoder_layers),
        positions=positions,
    )


def _numbers(text: str | None) -> list[int]:
    try:
        return [int(part) for part in text.split(",")] if text else []
    except ValueError:
        raise ConfigError(f"'{text}' is not a list of layers. Write numbers from 0, as in 0,2,5.") from None


def average(
    models: Annotated[list[str], Argument(metavar="MODEL...", help="Models, checkpoints, or one run folder.")],
    output: options.NewFolder,
    last: Annotated[int | None, Option(min=2, metavar="N", help="Of a run's checkpoints. Default: all kept.")] = None,
) -> None:
    """Save the mean of several models' weights.

    Example: nmt average runs/en-de --output runs/en-de-mean
    """
    nmt.average(models, output, last=last)


def convert(
    model: Annotated[str, Argument(metavar="MODEL", help="A model, or a YANMTT checkpoint or _deploy folder.")],
    output: options.NewFolder,
    to: Annotated[Literal["ctranslate2", "nmt"] | None, Option(help="Default: nmt for what needs it.")] = None,
    quantization: Annotated[str | None, Option(metavar="TYPE", help="For CTranslate2: int8, for one.")] = None,
    tokenizer: Annotated[str | None, Option(metavar="DIR", help="From YANMTT: its tokenizer.")] = None,
    heads: Annotated[int | None, Option(min=1, metavar="N", help="From YANMTT: its attention heads.")] = None,
    activation: Annotated[str, Option(metavar="NAME", help="From YANMTT: its activation.")] = "gelu",
    scale_embedding: Annotated[bool, Option("--scale-embedding", help="From YANMTT: if trained so.")] = False,
    official: Annotated[str | None, Option(metavar="MODEL", help="From YANMTT: what it was tuned from.")] = None,
) -> None:
    """Convert a model for CTranslate2, or a YANMTT checkpoint into a model.

    Example: nmt convert runs/en-de --to ctranslate2 --quantization int8 --output en-de-ct2
    """
    from nmt.interop.yanmtt.checkpoints import needs_converting

    from_yanmtt = needs_converting(model)
    if from_yanmtt and (to == "ctranslate2" or quantization):
        raise ConfigError(f"Convert the YANMTT checkpoint {model} to nmt first, and that folder for CTranslate2.")
    if not from_yanmtt and (to == "nmt" or tokenizer or heads or official):
        raise ConfigError(
            f"{model} is not a YANMTT checkpoint file, nor a folder that needs converting. A model loads as it is."
            + path_suggestion(Path(model))
        )
    if from_yanmtt:
        nmt.from_yanmtt(
            model,
            output,
            tokenizer=tokenizer,
            heads=heads,
            activation=activation,
            scale_embedding=scale_embedding,
            official=official,
        )
    else:
        nmt.to_ctranslate2(model, output, quantization=quantization)
    print_text(output)
