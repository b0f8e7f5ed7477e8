"""The entry point of the scripts that take YANMTT's command lines: it prints the `nmt` command, and runs it."""

import shlex
import sys
from collections.abc import Sequence
from typing import cast

from nmt.cli import app, reporting_errors
from nmt.interop.yanmtt import commands
from nmt.interop.yanmtt.flags import Script
from nmt.runtime.terminal import console, printable, showing_logs


@showing_logs()
def main(script: str, arguments: Sequence[str]) -> None:
    others = {"tokenizer": commands.tokenizer_commands, "average": commands.average_commands}
    with reporting_errors():
        for command in (
            others[script](arguments) if script in others else commands.translated(cast(Script, script), arguments)
        ):
            console.print(printable(shlex.join(command)), style="bold")
            if command[0] == "nmt":
                app(command[1:], prog_name="nmt", standalone_mode=False)
            else:
                _launch(command[1:])


def _launch(arguments: list[str]) -> None:
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.run import main as torchrun

    try:
        torchrun(arguments)
    except ChildFailedError:  # the process that failed has said why
        sys.exit(1)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
