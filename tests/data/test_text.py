import bz2
import gzip
import io
import lzma
import os
import tarfile
import zipfile

import pytest
from fsspec.compression import zstd

from nmt.data.sources.lines import MAX_LINE_BYTES, arriving_lines, is_blank
from nmt.data.sources.text import files_of, read_aligned, read_lines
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
        ("a\nb\n".encode("utf-16-le"), "Line 1 .* UTF-16 without a byte-order mark"),
        (b"a\nb\n" + "c\n".encode("utf-16-le"), "Line 3 .* NUL"),
        ("a\nb\n".encode("utf-16")[:-1], "marked as UTF-16, but is damaged"),
        (b"a\rb\r", "CR alone"),
        (b"a\n" + b"b" * (MAX_LINE_BYTES + 1), "Line 2 .* is over"),
    ],
    ids=["latin-1", "unmarked", "appended", "cut", "cr", "huge"],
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


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_marked_utf16_and_utf32_read_like_utf8(tmp_path, encoding):
    lines = ["ऊ\u0a0a 😀" * 9000, "", "b"]  # some of these characters hold the byte of a line feed
    content = ("\ufeff" + "\r\n".join(lines)).encode(encoding)
    assert read(tmp_path, content) == list(arriving_lines(io.BytesIO(content), "input")) == lines


def archive(kind, members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") if kind == "zip" else tarfile.open(fileobj=packed, mode="w:gz") as file:
        for name, content in members.items():
            if kind == "zip":
                file.writestr(name, content)
            else:
                member = tarfile.TarInfo(name)
                member.size = len(content)
                file.addfile(member, io.BytesIO(content))
    return packed.getvalue()


@pytest.mark.parametrize("kind", ["zip", "tar.gz", "tgz"])
def test_an_archive_stands_for_its_only_member(tmp_path, kind):
    assert read(tmp_path, archive(kind, {"__MACOSX/._a.en": b"\0", "a.en": b"a\nb\n"}), f"a.{kind}") == ["a", "b"]
    with pytest.raises(DataError, match="is a table"):
        read(tmp_path, archive(kind, {"x/a.jsonl.gz": gzip.compress(b'{"en": "a"}')}), f"a.{kind}")
    assert list(read_lines(f"{tmp_path}/a.{kind}#en")) == ["a"]
    with pytest.raises(DataError, match=r"archive of a\.en, a\.de"):
        read(tmp_path, archive(kind, {"a.en": b"a\n", "a.de": b"x\n"}), f"a.{kind}")


def test_text_in_raramuri_is_no_archive(tmp_path):
    assert read(tmp_path, gzip.compress(b"kuira\n"), "train.tar.gz") == ["kuira"]


OTHER_FORMATS = {
    "compressed": gzip.compress(b"a\n"),
    "office document": archive("zip", {"[Content_Types].xml": b"", "word/document.xml": b""}),
    "ZIP archive": archive("zip", {"a.en": b"a\n"}),
    r"archive \(tar": gzip.decompress(archive("tar", {"a.en": b"a\n"})),
    "PDF": b"%PDF-1.4\n1 0 obj\n",
    r"such as \.xls": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0",
    "XLIFF": '<?xml version="1.0"?>\n<xliff version="1.2">\n'.encode("utf-16"),
    "TMX": b'<?xml version="1.0"?>\n<!DOCTYPE tmx SYSTEM "tmx14.dtd">\n<tmx version="1.4">\n',
    "SGML": b'<refset setid="a">\n<doc>\n',
    "HTML": b"<!DOCTYPE html>\r\n<html>\r\n",
    "XML": b'\xef\xbb\xbf<?xml version="1.0"?><dataset/>',
    "subtitles": b"1\r\n00:00:01,000 --> 00:00:02,000\r\nHello\r\n",
    "gettext": b'# A title\nmsgid ""\nmsgstr ""\n',
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
}


@pytest.mark.parametrize("kind", OTHER_FORMATS)
def test_what_is_not_text_is_refused_as_what_it_is_whatever_its_name(tmp_path, kind):
    with pytest.raises(DataError, match=rf"a\.en .*{kind}"):
        read(tmp_path, OTHER_FORMATS[kind])


@pytest.mark.parametrize("line", ["<b>Bold</b> text", "<html> starts a page.", "<2de> Hi", "PK was here", "BZh", "1"])
def test_text_that_only_resembles_another_format_stays_text(tmp_path, line):
    assert read(tmp_path, f"{line}\nb\n".encode()) == [line, "b"]


def test_a_pipe_is_read_but_only_once():
    reading, writing = os.pipe()
    with os.fdopen(reading), os.fdopen(writing, "wb") as pipe:
        pipe.write(b"a\tx\nb\ty\n")
        pipe.close()
        with pytest.raises(DataError, match="only once"):
            read_aligned(f"/dev/fd/{reading}#1", f"/dev/fd/{reading}#2")
        assert list(read_lines(f"/dev/fd/{reading}")) == ["a\tx", "b\ty"]


@pytest.mark.parametrize(
    ("first", "second", "files"),
    [
        ("a*.en", "a*.fr", "a.en a.fr a.extra.en a.extra.fr"),
        ("en/*", "de/*", "en/a.en.txt de/a.de.txt en/b.en.txt de/b.de.txt"),
        ("src/*", "tgt/*", "src/a.en tgt/a.de.gz src/b.en tgt/b.de.gz"),
        ("*/en/*.txt", "*/de/*.txt", "x/en/1.txt x/de/1.txt y/en/1.txt y/de/1.txt"),
        ("**/src_*", "**/tgt_*", "src_1 tgt_01 x/src_2 x/tgt_02"),
    ],
)
def test_shards_pair_by_name(tmp_path, monkeypatch, first, second, files):
    monkeypatch.chdir(tmp_path)
    for index, name in enumerate(files.split()):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        content = b"%d\n" % (index // 2)
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    assert read_aligned(first, second) == (["0", "1"], ["0", "1"])


@pytest.mark.parametrize("files", ["s1.en s2.en s1.de s3.de", "s2.en s3.de"])
def test_a_shard_without_a_partner_is_refused(tmp_path, files):
    for name in files.split():
        write_lines(tmp_path / name, ["a"])
    with pytest.raises(DataError, match=r"no partner for \S*s2\.en, \S*s3\.de\. "):
        read_aligned(tmp_path / "s*.en", tmp_path / "s*.de")


def test_a_path_that_exists_wins_over_a_pattern(tmp_path):
    for folder, name in [("v[2]", "a#1.en"), ("v2", "a#1.en"), ("v2", "b.en")]:
        (tmp_path / folder).mkdir(exist_ok=True)
        write_lines(tmp_path / folder / name, [folder])
    assert [*read_lines(tmp_path / "v[2]/*.en"), *read_lines(tmp_path / "v[2]/a#1.en")] == ["v[2]", "v[2]"]
    with pytest.raises(DataError, match="does not exist"):
        read_lines(tmp_path / "v[2]/b.en")


def test_what_a_config_says_of_text_in_memory_is_no_file():
    with pytest.raises(DataError, match="given from Python"):
        read_lines("<1,200 lines in memory>")


@pytest.mark.parametrize(
    ("name", "recorded"),
    [
        ("a.en.gz", ("text", "")),
        ("a.txt#2", ("tsv", "2")),
        ("a.CSV.gz# De", ("csv", "de")),
        ("a.json#a.b", ("json", "a.b")),
        ("a.ndjson#a", ("ndjson", "a")),
        ("a.en.zip", ("text", "")),
        ("a.csv.zip#de", ("tsv", "de")),
    ],
)
def test_fingerprints_are_those_that_released_checkpoints_hold(tmp_path, name, recorded):
    (tmp_path / name.partition("#")[0]).touch()
    assert files_of(tmp_path / name)[0].fingerprint(lambda path: "hash") == ("hash", *recorded)


def test_a_line_of_invisible_characters_is_blank():
    assert list(map(is_blank, ["\u200b", " \ufeff\u200e", "\u200ba", "\xad."])) == [True, True, False, False]


def test_lines_that_end_in_cr_are_refused_even_with_a_last_lf(tmp_path):
    (tmp_path / "a.en").write_bytes(b"one\rtwo\rthree\n")
    with pytest.raises(DataError, match="CR alone"):
        list(read_lines(tmp_path / "a.en"))
