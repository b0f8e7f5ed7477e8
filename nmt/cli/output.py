"""Results, on standard output or in a file: always UTF-8, whatever the locale."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

from nmt.errors import ConfigError
from nmt.runtime.terminal import is_first_process, printable, progress_bar

Item = TypeVar("Item")


def print_text(text: str) -> None:
    sys.stdout.buffer.write((printable(text) if sys.stdout.isatty() else text).encode() + b"\n")
    sys.stdout.buffer.flush()


@contextmanager
def line_writer(output: str | None, inputs: list[str]) -> Iterator[Callable[[str], object]]:
    """A file gets its new content only when that is complete, and never if it is one of `inputs`."""
    from fsspec.compression import compr
    from fsspec.utils import infer_compression

    from nmt.data.sources.text import files_of
    from nmt.runtime.files import staged

    if not is_first_process():  # the first process writes for all
        yield lambda line: None
        return
    if output in (None, "-"):
        yield print_text
        return
    path = Path(output).expanduser()
    if path.is_file() and any(path.samefile(shard.path) for name in inputs for shard in files_of(name)):
        raise ConfigError(f"{output} is an input too, and would be overwritten. Choose another --output.")
    if path.is_dir():
        raise ConfigError(f"{output} is a folder. Name a file for --output.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        is_stream = path.exists() and (not path.is_file() or path.is_relative_to("/dev"))
        file = stack.enter_context((path if is_stream else stack.enter_context(staged(path.resolve()))).open("wb"))
        compressed = stack.enter_context(compr[infer_compression(output)](file, mode="w"))
        yield lambda line: compressed.write(line.encode() + b"\n")


def counted(
    items: Iterable[Item], output: str | None, *, total: int | None = None, show: bool = True
) -> Iterator[Item]:
    """With a progress bar, unless the results are going to the same terminal."""
    with progress_bar(show=show and not (output in (None, "-") and sys.stdout.isatty())) as bar:
        task = bar.add_task("", total=total)
        for count, item in enumerate(items, 1):
            bar.update(task, completed=count, description=f"{count:,} lines")
            yield item
