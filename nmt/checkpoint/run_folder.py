"""A run folder has one owner at a time, and holds nothing but what its run wrote."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from nmt.checkpoint.checkpoints import Checkpoints
from nmt.errors import NmtError, RunError
from nmt.runtime.files import remove_partial
from nmt.runtime.formats import Format
from nmt.runtime.terminal import printable

RUN_FORMAT = Format()
MARKER, LOCK, FAILURE = "run.json", ".lock", "failure.txt"


@contextmanager
def claimed(run: Path) -> Iterator[None]:
    """Locks the folder, and clears what a killed process left half-written."""
    is_new = not (run / MARKER).exists()
    if run.is_file() or (is_new and any(not path.name.startswith(".") for path in run.glob("*"))):
        raise RunError(f"{run} holds files that are not a run's, and they could be overwritten. Choose a new --output.")
    lock = FileLock(run / LOCK, timeout=0)
    try:
        run.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise RunError(f"Another process is training in {run}. Wait for it, or choose another --output.") from None
    except OSError as error:
        raise RunError(f"Cannot write to {run}: {error.strerror}. Choose another --output.") from None
    try:
        if is_new:
            RUN_FORMAT.write(run / MARKER, {})
        RUN_FORMAT.read(run / MARKER)
        if (run / "model").exists() and not Checkpoints(run).steps():
            raise RunError(
                f"{run} holds a trained model but no checkpoint to resume. "
                f"To go on from its weights, give --init {run} and a new --output."
            )
        for folder in (run, run / "model", run / "checkpoints"):
            remove_partial(folder)
        (run / FAILURE).unlink(missing_ok=True)
        yield
    finally:
        lock.release()


class RunLog(logging.Handler):
    """train.log. Lines wait until `open`, so that a command that is refused or has nothing to do leaves no trace."""

    def __init__(self, run: Path) -> None:
        super().__init__()
        self._path, self._is_open, self._waiting = run / "train.log", False, list[str]()
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))

    def open(self) -> None:
        self._is_open = True
        self.flush()

    def emit(self, record: logging.LogRecord) -> None:
        self._waiting.append(printable(self.format(record)) + "\n")
        self.flush()

    def flush(self) -> None:
        if self._is_open and self._waiting:
            with suppress(OSError), self._path.open("a", encoding="utf-8") as file:  # a full disk is reported by a save
                file.writelines(self._waiting)
            self._waiting.clear()

    def __enter__(self) -> "RunLog":
        logging.getLogger("nmt").addHandler(self)
        return self

    def __exit__(self, *exception: object) -> None:
        logging.getLogger("nmt").removeHandler(self)
        self.close()


@contextmanager
def sharing_failures(run: Path, rank: int) -> Iterator[None]:
    """When a process fails, the others see only a broken connection. Through the run folder they learn the cause."""
    try:
        yield
    except NmtError:
        raise
    except Exception as error:
        if isinstance(error, RuntimeError) and ("gloo" in str(error) or "NCCL" in str(error)):
            report = " ".join(str(error).partition("\nException raised from")[0].split())  # NCCL's cause comes last
            silent = f"Another process was killed or lost, or the connection failed ({report})."
            cause = (run / FAILURE).read_text("utf-8").strip() if (run / FAILURE).exists() else silent
            raise RunError(f"{cause} The same command resumes from the last checkpoint.") from None
        with suppress(OSError), (run / FAILURE).open("x", encoding="utf-8") as file:
            file.write(f"Process {rank} failed with {type(error).__name__}: {error}.\n")
        if isinstance(error, torch.OutOfMemoryError):
            raise RunError(
                f"Process {rank} ran out of memory while the processes exchanged tensors. Lower "
                "train.micro_batch_tokens or set train.recompute=true, and the run resumes from the last checkpoint."
            ) from None
        raise
