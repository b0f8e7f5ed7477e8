"""Stands for the process that the server forks: python -IS client.py SOCKET [arguments of python]..."""

import json
import os
import signal
import socket
import sys

_PASSED_ON = signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP

if __name__ == "__main__":
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(sys.argv[1])
    socket.send_fds(connection, [b"\n"], [0, 1, 2])
    connection.sendall(json.dumps([sys.argv[2:], dict(os.environ), os.getcwd()]).encode() + b"\n")  # noqa: PTH109
    answers = connection.makefile()
    pid = int(answers.readline())
    for number in _PASSED_ON:
        signal.signal(number, lambda number, frame: os.kill(pid, number))
    status = int(answers.readline())
    if status < 0:  # a signal ended it
        if -status in _PASSED_ON:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)
