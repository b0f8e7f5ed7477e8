"""The command line: it parses, calls the Python API and prints."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import typer

from nmt.cli import cleaning, generation, info, models, scoring, serving, training
from nmt.errors import NmtError
from nmt.runtime.launch import local_rank
from nmt.runtime.terminal import console, printable, showing_logs
from nmt.runtime.tuning import tune_process

app = typer.Typer(
    help="Pretrain BART and mBART by denoising; fine-tune them to translate, summarize and paraphrase.",
    epilog="Example: nmt finetune --source train.en --target train.de --output runs/en-de train.minutes=10",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
COMMANDS: list[Callable[..., None]] = [
    *(training.tokenizer, training.pretrain, training.finetune, training.backtranslate),
    *(training.inspect, cleaning.clean),
    *(generation.generate, generation.score, serving.serve, scoring.evaluate, scoring.plot),
    *(info.info, models.adapt, models.average, models.convert),
]
for command in COMMANDS:
    app.command()(command)


@showing_logs()
def main(arguments: Sequence[str] | None = None) -> None:
    tune_process()
    with reporting_errors():
        app(arguments, prog_name="nmt")


@contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except typer.BadParameter as error:
        sys.exit(f"Error: {printable(error.format_message())}")
    except (NmtError, OSError) as error:
        if local_rank():
            time.sleep(5)  # if the first process has this error too, torchrun ends us before we repeat it
        console.print(f"Error: {printable(str(error))}", style="red")
        sys.exit(1)
