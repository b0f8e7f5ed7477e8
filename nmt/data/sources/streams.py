"""A file's bytes, unpacked, and the signs by which other things than text are known."""

import itertools
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path, PurePosixPath
from typing import Any

from fsspec.compression import compr, zstd
from fsspec.utils import infer_compression

from nmt.errors import DataError

_MEMBERS_NAMED = 12
_SAVE_AS_TEXT = "Save its text as a plain file, one example per line."

# What a file's first bytes show it to be. A line of ordinary text must match none of them.
_SIGNS = {
    rb"\x1f\x8b|BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18": (
        "is compressed, but its name does not say how. Unpack it, or end its name in .gz, .bz2, .xz or .zst."
    ),
    rb"PK\x03\x04.*(word|ppt)/|\{\\rtf\d": f"is an office document. {_SAVE_AS_TEXT}",
    rb"PK\x03\x04.*opendocument": "is an OpenDocument file. Save it as plain text, .csv or .xlsx.",
    rb"PK\x03\x04": "is a ZIP archive or a workbook. Unpack it, or end its name in .zip or .xlsx.",
    rb"\xd0\xcf\x11\xe0": "is an old or encrypted Office file, such as .xls. Save it as plain text, .csv or .xlsx.",
    rb"%PDF-\d": f"is a PDF. {_SAVE_AS_TEXT}",
    rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar(\0|  \0)": "is an archive (tar, 7z or RAR). Unpack it.",
    rb"PAR1\x15": "is Parquet. End its name in .parquet, and name a field.",
    rb"ARROW1\0|\xff\xff\xff\xff": "is an Arrow file. Save it as Parquet or JSON Lines.",
    rb"SQLite format 3\0": "is an SQLite database. Export the table as CSV.",
    rb"version https://git-lfs": "only points to a file in Git LFS. Fetch that with git lfs pull.",
    rb"WEBVTT\r?\n|\d+\r?\n[\d:,.]{12} --> ": f"holds subtitles with their times. {_SAVE_AS_TEXT}",
    rb'(\r?\n|#[^\n]*\n)*+msgid "[^\n]*\nmsgstr "': "is a gettext catalogue. Convert it to TMX or CSV.",
    rb"\s*+(<[?!][^>]*>\s*)*+<tmx[\s>]": "is TMX. End its name in .tmx, and name a language, as in memory.tmx#de.",
    rb"\s*+(<[?!][^>]*>\s*)*+<xliff[\s>]": "is XLIFF. Export it as TMX.",
    rb"\s*+(<[?!][^>]*>\s*)*+<(mteval>|(srcset|refset|tstset|seg) \w+=)": "is SGML. End its name in .sgm.",
    rb"\s*+(<\?xml\s+version|(?i:<!doctype\s[^>]*>|<(html|doc)(\s[^>]*)?>)\s*[<\n])": (
        f"is XML or HTML, whose tags would be read as text. {_SAVE_AS_TEXT}"
    ),
}


@dataclass(frozen=True)
class OpenFile:
    stream: BufferedIOBase
    name: str  # for messages
    stored_name: str  # its own, or that of an archive's member; the extension gives the format


@contextmanager
def open_file(path: Path) -> Iterator[OpenFile]:
    """Of a file or a pipe. It is decompressed as its name says, and an archive stands for its only member."""
    damage = OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile, tarfile.TarError
    try:
        with ExitStack() as stack:
            stream: Any = stack.enter_context(path.open("rb"))
            stored_name = re.sub(r"(?i)\.tgz$", ".tar.gz", path.name)
            if stored_name.lower().endswith(".zip"):
                stream, stored_name = _in_zip(stack, stream, path)
            stream, stored_name = _decompressed(stack, stream, stored_name)
            # The name alone does not tell: tar is also the code of Rarámuri.
            if stored_name.lower().endswith(".tar") and stream.peek(512)[257:262] == b"ustar":
                stream, stored_name = _decompressed(stack, *_in_tar(stack, stream, path))
            yield OpenFile(stream, str(path), stored_name)
    except damage as error:
        raise DataError(f"{path} cannot be read: {error}.") from None


def _decompressed(stack: ExitStack, stream: Any, name: str) -> tuple[Any, str]:
    compression = infer_compression(name)
    if compression in (None, "zip"):
        return stream, name
    return stack.enter_context(compr[compression](stream, mode="rb")), name.rpartition(".")[0]


def _in_zip(stack: ExitStack, stream: Any, path: Path) -> tuple[Any, str]:
    archive = stack.enter_context(zipfile.ZipFile(stream))
    name = _only_member((member.filename for member in archive.infolist() if not member.is_dir()), path)
    try:
        return stack.enter_context(archive.open(name)), name
    except RuntimeError as error:  # encrypted, or packed in a way that zipfile lacks
        raise DataError(f"{path} cannot be read: {error}. Unpack it.") from None


def _in_tar(stack: ExitStack, stream: Any, path: Path) -> tuple[Any, str]:
    archive = stack.enter_context(tarfile.open(fileobj=stream, mode="r:"))  # noqa: SIM115
    name = _only_member((member.name for member in archive if member.isfile()), path)
    return archive.extractfile(name), name


def _only_member(names: Iterator[str], path: Path) -> str:
    """What macOS adds to an archive does not count."""
    own = (name for name in names if not PurePosixPath(name).name.startswith(("._", ".DS_Store")))
    members = list(itertools.islice(own, _MEMBERS_NAMED + 1))
    if len(members) != 1:
        listed = ", ".join(members[:_MEMBERS_NAMED]) + " and more" * (len(members) > _MEMBERS_NAMED)
        raise DataError(f"{path} is an archive of {listed or 'no file'}. Unpack it, and name the file to read.")
    return members[0]


def refuse_other_formats(start: bytes, name: str) -> None:
    """`start` is how a file begins that is about to be read as text."""
    for sign, verdict in _SIGNS.items():
        if re.match(sign, start, re.DOTALL):
            raise DataError(f"{name} {verdict}")
