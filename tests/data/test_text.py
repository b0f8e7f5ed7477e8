import bz2
import gzip
import lzma

import pytest
from fsspec.compression import zstd

from nmt.data.sources.lines import MAX_LINE_BYTES
from nmt.data.sources.text import read_aligned, read_lines
from nmt.errors import DataError
from tests.helpers import write_lines


def read(tmp_path, content, name="a.en"):
    (tmp_path / name).write_bytes(content)
    return list(read_lines(tmp_path / name))


@pytest.mark.parametrize("content", [b"a\nb\n", b"a\nb", b"a\r\nb\r\n", b"\xef\xbb\xbfa\r\nb"])
def test_line_ends_and_a_byte_order_mark_change_nothing(tmp_path, content):
    assert read(tmp_path, content) == ["a", "b"]


def test_only_a_line_feed_ends_a_line(tmp_path):
    lines = ["one", "t\rw\u2028o\x85\x0c!", "three"]
    assert read(tmp_path, "\n".join(lines).encode()) == lines


@pytest.mark.parametrize(("extension", "library"), [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", zstd)])
def test_compressed_files_read_like_plain_ones_and_truncation_is_caught(tmp_path, extension, library):
    packed = library.compress("नमस्ते\nb\n".encode())
    assert read(tmp_path, packed, f"a.hi.{extension}") == ["नमस्ते", "b"]
    for damaged in (packed[:-9], b"not compressed at all"):
        with pytest.raises(DataError, match="cannot be read"):
            read(tmp_path, damaged, f"a.hi.{extension}")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\n" * 6 + b"caf\xe9\n", r"Line 7 of .*a\.en is not UTF-8 \(byte 0xE9\)"),
        ("a\nb\n".encode("utf-16"), "not UTF-8"),
        (b"a\rb\r", "CR alone"),
        (b"a\n" + b"b" * (MAX_LINE_BYTES + 1), "Line 2 .* is over"),
    ],
    ids=["latin-1", "utf-16", "cr", "huge"],
)
def test_what_cannot_be_read_right_is_refused(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, content)


def test_a_missing_file_gets_the_nearest_name(tmp_path):
    write_lines(tmp_path / "train.en", ["a"])
    with pytest.raises(DataError, match=r"Did you mean .*train\.en"):
        read_lines(tmp_path / "trian.en")


def test_blank_lines_at_the_end_do_not_misalign_files(tmp_path):
    two, padded = write_lines(tmp_path / "a", ["a", "b"]), write_lines(tmp_path / "b", ["x", "y", "", " "])
    assert read_aligned(two, padded) == (["a", "b"], ["x", "y"])
    assert read_aligned(write_lines(tmp_path / "c", ["x", ""]), two) == (["x", ""], ["a", "b"])
    with pytest.raises(DataError, match=r"has 2 lines but .* has 1"):
        read_aligned(two, write_lines(tmp_path / "d", ["x"]))


def test_lines_and_errors_are_right_across_the_readers_blocks(tmp_path):
    lines = [f"{number} " + "é" * (number * 37 % 100_000) for number in range(0, 9000, 100)]
    assert read(tmp_path, "\r\n".join(lines).encode()) == lines
    with pytest.raises(DataError, match="Line 91 "):
        read(tmp_path, "\n".join(lines).encode() + b"\n\xff\n")


def test_shards_come_in_natural_order_and_must_pair_up_one_by_one(tmp_path):
    for number, (english, german) in {1: ("ab", "AB"), 2: ("c", ["C", ""]), 10: ("d", "D")}.items():
        write_lines(tmp_path / f"part{number}.en", english)
        write_lines(tmp_path / f"part{number}.de", german)
    assert read_aligned(tmp_path / "part*.en", tmp_path / "part*.de") == (list("abcd"), list("ABCD"))
    write_lines(tmp_path / "part1.de", "A")
    write_lines(tmp_path / "part2.de", "BC")
    with pytest.raises(DataError, match=r"part1\.en has 2 lines but .*part1\.de has 1"):
        read_aligned(tmp_path / "part*.en", tmp_path / "part*.de")
    with pytest.raises(DataError, match="matches 3 files but"):
        read_aligned(tmp_path / "part*.en", tmp_path / "part1*.de")
