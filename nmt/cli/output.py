"""Results, on standard output or in a file: always UTF-8, whatever the locale."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

from nmt.errors import ConfigError
from nmt.paths import user_path
from nmt.runtime.launch import is_first_process
from nmt.runtime.terminal import printable, progress_bar

Item = TypeVar("Item")


def print_text(text: str) -> None:
    shown = printable(text) if sys.stdout.isatty() else text
    sys.stdout.buffer.write(shown.encode(errors="backslashreplace") + b"\n")  # it may quote a name that is not UTF-8
    sys.stdout.buffer.flush()


@contextmanager
def line_writer(output: str | None, inputs: list[str]) -> Iterator[Callable[[str], object]]:
    """A file gets its new content only when that is complete, and never if it is one of `inputs`."""
    from fsspec.compression import compr
    from fsspec.utils import infer_compression

    from nmt.data.sources.names import paths_and_field
    from nmt.runtime.files import staged

    if not is_first_process():  # the first process writes for all
        yield lambda line: None
        return
    if output in (None, "-"):
        yield print_text
        return
    path = user_path(output)
    if path.is_file() and any(path.samefile(file) for name in inputs for file in paths_and_field(name)[0]):
        raise ConfigError(f"{output} is an input too, and would be overwritten. Choose another --output.")
    if path.is_dir() or output.endswith(("/", os.sep)):
        raise ConfigError(f"{output} is a folder. Name a file for --output.")
    if path.exists() and not os.access(path, os.W_OK):
        raise ConfigError(f"{output} is read-only. Choose another --output.")
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            written = path if _is_stream(path) else stack.enter_context(staged(path.resolve()))
            file = stack.enter_context(written.open("ab" if written is path else "wb"))  # a zip is written out of order
        except OSError as error:
            raise ConfigError(f"{output} cannot be written: {error.strerror}. Choose another --output.") from None
        compressed = stack.enter_context(compr[infer_compression(output)](file, mode="w"))
        yield lambda line: compressed.write(line.encode() + b"\n")


def _is_stream(path: Path) -> bool:
    """A device, a pipe, or a descriptor that the shell has opened, whatever it leads to."""
    is_descriptor = re.fullmatch(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+", path.as_posix())
    return bool(is_descriptor) or (path.exists() and not path.is_file())


def counted(
    items: Iterable[Item], output: str | None, *, total: int | None = None, show: bool = True
) -> Iterator[Item]:
    """With a progress bar, unless the results are going to the same terminal."""
    with progress_bar(show=show and not (output in (None, "-") and sys.stdout.isatty())) as bar:
        task = bar.add_task("", total=total)
        for count, item in enumerate(items, 1):
            bar.update(task, completed=count, description=f"{count:,} lines")
            yield item
