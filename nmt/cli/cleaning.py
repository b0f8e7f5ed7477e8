"""The command that cleans a corpus."""

from typing import Annotated

from typer import Option

import nmt
from nmt.cli import options
from nmt.cli.output import print_text
from nmt.cli.training import TaskOption


def clean(
    source: Annotated[str, Option(metavar="FILE", help="The inputs of the pairs.")],
    target: Annotated[str, Option(metavar="FILE", help="Their outputs, line for line.")],
    output: options.NewFolder,
    exclude: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="Remove pairs with a line of this dev or test file; may be repeated."),
    ] = None,
    source_language: options.From = None,
    target_language: options.To = None,
    task: TaskOption = None,
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help="Judge misalignment by this model. Default: an aligner.")
    ] = None,
    prefix: options.Prefix = None,
    device: options.DeviceOption = "auto",
) -> None:
    """Remove duplicated, copied, wrong-language and misaligned pairs, and undo shifts.

    Example: nmt clean --source train.en --target train.de --exclude test.en --output cleaned
    """
    cleaned = nmt.clean(
        source,
        target,
        output,
        source_language=source_language,
        target_language=target_language,
        task=task,
        exclude=exclude or (),
        model=nmt.load(model, device=device) if model else None,
        prefix=prefix,
    )
    print_text(str(cleaned))
