"""Results, on standard output or in a file: always UTF-8, whatever the locale."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from nmt.errors import ConfigError
from nmt.terminal import printable


def print_text(text: str) -> None:
    sys.stdout.buffer.write((printable(text) if sys.stdout.isatty() else text).encode() + b"\n")
    sys.stdout.buffer.flush()


@contextmanager
def line_writer(output: str | None, inputs: list[str]) -> Iterator[Callable[[str], object]]:
    """A file gets its new content only when that is complete, and never if it is one of `inputs`."""
    from fsspec.compression import compr
    from fsspec.utils import infer_compression

    from nmt.files import staged

    if output in (None, "-"):
        yield print_text
        return
    path = Path(output).expanduser()
    if path.is_file() and any(Path(file).exists() and path.samefile(file) for file in inputs):
        raise ConfigError(f"{output} is an input too, and would be overwritten. Choose another --output.")
    if path.is_dir():
        raise ConfigError(f"{output} is a folder. Name a file for --output.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        is_stream = path.exists() and (not path.is_file() or path.is_relative_to("/dev"))
        file = stack.enter_context((path if is_stream else stack.enter_context(staged(path.resolve()))).open("wb"))
        compressed = stack.enter_context(compr[infer_compression(output)](file, mode="w"))
        yield lambda line: compressed.write(line.encode() + b"\n")
