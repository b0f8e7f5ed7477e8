"""Imports once, then forks a process for each client: python server.py DESCRIPTOR FOLDER"""

import gc
import importlib
import json
import os
import runpy
import select
import shutil
import signal
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

# torch's optimizers import dynamo. The hub's client is left out, since it reads its address as it is imported.
PRELOADED = (
    *("nmt.cli", "nmt.api", "nmt.training.run", "sacrebleu"),
    *("torch._dynamo", "torch.distributed.launcher.api", "torch.utils.tensorboard"),
)


def next_client(listener, folder):
    """Returns only in a forked process. When the tests are over, it ends the server and all that it started."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while listener in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return connection
        connection.close()
    shutil.rmtree(folder)
    return os.killpg(os.getpid(), signal.SIGKILL)


def supervise(connection, pid):
    """Tells the client the process's id, and later its status. A client that is killed takes the process with it."""

    def follow_client():
        select.select([connection], [], [])  # the client sends nothing more, so this waits for its end
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    threading.Thread(target=follow_client, daemon=True).start()
    with suppress(OSError):
        connection.sendall(f"{pid}\n".encode())
        connection.sendall(f"{os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])}\n".encode())
    os._exit(0)


def take_over(connection):
    """Forks a process with the client's streams, environment and folder. Returns its arguments, and only in it."""
    _, streams, _, _ = socket.recv_fds(connection, 1, 3)
    with connection.makefile() as request:
        arguments, environment, folder = json.loads(request.readline())
    pid = os.fork()
    for number, stream in enumerate(streams):
        if not pid:
            os.dup2(stream, number)
        os.close(stream)
    if pid:
        supervise(connection, pid)
    connection.close()
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    return arguments


def run_as_python(arguments):
    match arguments:
        case ["-u", *rest]:
            sys.stdout.reconfigure(line_buffering=True)
            run_as_python(rest)
        case ["-m", module, *rest]:
            sys.argv, sys.path[0] = [module, *rest], str(Path.cwd())
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", code, *rest]:
            sys.argv, sys.path[0] = ["-c", *rest], ""
            exec(code, {"__name__": "__main__"})
        case [script, *_]:
            sys.argv, sys.path[0] = arguments, str(Path(script).resolve().parent)
            runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    gc.disable()
    for name in PRELOADED:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    run_as_python(take_over(next_client(socket.socket(fileno=int(sys.argv[1])), sys.argv[2])))
