"""The command line: it parses, calls the Python API and prints."""

import os
import sys
import time
from collections.abc import Sequence

import typer

from nmt.cli import decoding, training
from nmt.errors import Interrupted, NmtError
from nmt.terminal import console, printable

app = typer.Typer(
    help="Pretrain BART and mBART by denoising; fine-tune them to translate, summarize and paraphrase.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(training.tokenizer)
app.command()(training.pretrain)
app.command()(training.finetune)
app.command()(training.inspect)
app.command()(decoding.generate)
app.command()(decoding.evaluate)


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        app(arguments, prog_name="nmt")
    except Interrupted as stop:
        if os.getenv("LOCAL_RANK", "0") == "0":
            console.print(str(stop))
        sys.exit(128 + stop.signal)
    except (NmtError, OSError) as error:
        if os.getenv("LOCAL_RANK", "0") != "0":
            time.sleep(5)  # if the first process has this error too, torchrun ends us before we repeat it
        console.print(f"Error: {printable(str(error))}", style="red")
        sys.exit(1)
