"""A `python` that starts in milliseconds, with torch and nmt already imported, which otherwise takes 3 seconds.

`client.py` hands its arguments, environment, folder and standard streams to `server.py`, which forks a real process to
run them. Signals reach that process through the client, and the client ends as it does.

Start a plain Python where the start itself is tested: what is imported, what is read from the environment at that
time, the locale, resource limits, the hash seed, or who a process's parent is.
"""

import functools
import shlex
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

_FOLDER = Path(__file__).parent
_PROGRAMS = {"python": [], "nmt": ["-m", "nmt"], "torchrun": ["-m", "torch.distributed.run"]}


def warm_programs():
    """A folder for the PATH, with `python`, `nmt` and `torchrun`. The workers of that torchrun start warm too."""
    return _server()[0]


@functools.cache
def _server():
    """Its folder and its process, which ends and removes the folder when ours closes its standard input."""
    folder = Path(tempfile.mkdtemp(prefix="nmt-warm-"))
    for name, arguments in _PROGRAMS.items():
        client = shlex.join([sys.executable, "-IS", str(_FOLDER / "client.py"), str(folder / "socket"), *arguments])
        (folder / name).write_text(f'#!/bin/sh\nPYTHON_EXEC={shlex.quote(str(folder / "python"))} exec {client} "$@"\n')
        (folder / name).chmod(0o755)
    with socket.create_server(str(folder / "socket"), family=socket.AF_UNIX) as listener:
        line = [sys.executable, _FOLDER / "server.py", str(listener.fileno()), folder]
        return folder, subprocess.Popen(line, stdin=subprocess.PIPE, pass_fds=[listener.fileno()], process_group=0)
