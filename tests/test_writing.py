"""What --output does to what is already there."""

import gzip
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from nmt.cli.output import line_writer
from nmt.errors import ConfigError
from nmt.runtime.files import new_folder, remove, write_text


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode_and_its_link_and_is_private_meanwhile(tmp_path, mode):
    (tmp_path / "out").write_text("old\n")
    (tmp_path / "out").chmod(mode)
    (tmp_path / "link").symlink_to("out")
    with line_writer(str(tmp_path / "link"), []) as write:
        write("new")
        assert [mode_of(path) for path in tmp_path.glob(".*")] == [0o600]
    assert ((tmp_path / "out").read_text(), mode_of(tmp_path / "out")) == ("new\n", mode)
    assert (tmp_path / "link").is_symlink()


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs shared memory")
def test_a_file_in_shared_memory_keeps_its_content_until_the_new_is_whole():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        write_text(path := Path(folder, "out"), "old\n")
        with pytest.raises(KeyError), line_writer(str(path), []):
            raise KeyError
        assert (path.read_text(), list(path.parent.iterdir())) == ("old\n", [path])


def test_a_pipe_and_an_open_descriptor_are_written_in_place(tmp_path):
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as pipe, os.fdopen(writing, "wb"), (tmp_path / "log").open("ab", buffering=0) as log:
        log.write(b"before\n")
        for descriptor in (writing, log.fileno()):
            with line_writer(f"/dev/fd/{descriptor}", []) as write:
                write("result")
        log.write(b"after\n")
        assert pipe.read1() == b"result\n"
    assert (tmp_path / "log").read_text() == "before\nresult\nafter\n"


def test_an_output_is_compressed_as_its_name_says(tmp_path):
    for line in ("old", "new"):
        with line_writer(str(tmp_path / "out.gz"), []) as write:
            write(line)
    assert gzip.decompress((tmp_path / "out.gz").read_bytes()) == b"new\n"


@pytest.mark.parametrize(("name", "message"), [(".", "is a folder"), ("new/", "is a folder"), ("a/b", "cannot be")])
def test_an_output_that_cannot_be_a_file_is_refused_before_the_work(tmp_path, monkeypatch, name, message):
    monkeypatch.chdir(tmp_path)
    Path("a").touch()
    with pytest.raises(ConfigError, match=message), line_writer(name, []):
        pytest.fail("the work began")


def test_an_empty_folder_is_filled_and_not_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.chmod(0o750)
    with pytest.raises(KeyError), new_folder(".") as folder:
        (folder / "half").touch()
        raise KeyError
    with new_folder(".") as folder:
        (folder / "whole").touch()
    assert (list(Path().iterdir()), mode_of(tmp_path)) == ([Path("whole")], 0o750)
    with pytest.raises(ConfigError, match="would be lost"), new_folder("."):
        pytest.fail("the work began")


def test_what_appears_in_the_folder_meanwhile_is_not_overwritten(tmp_path):
    with pytest.raises(ConfigError, match="would be lost"), new_folder(tmp_path) as folder:
        (folder / "a").write_text("ours")
        (tmp_path / "a").write_text("theirs")
    assert (tmp_path / "a").read_text() == "theirs"


def test_removing_a_link_spares_its_target(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "a").touch()
    (tmp_path / "link").symlink_to("folder")
    remove(tmp_path / "link")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a", "folder"]


def test_a_mounted_folder_and_a_mounted_file_are_written(tmp_path):
    for name in ("folder", "disk"):
        (tmp_path / name).mkdir()
    for name in ("file", "host"):
        (tmp_path / name).touch()
    mounting = ["unshare", "-rm", "sh", "-c", 'mount --bind disk folder && mount --bind host file && "$@"', "-"]
    if not shutil.which("unshare") or subprocess.run([*mounting, "true"], cwd=tmp_path).returncode:
        pytest.skip("needs user namespaces")
    program = (
        "from nmt.runtime.files import *\n"
        "write_text(Path('file'), 'a')\n"
        "with new_folder('folder') as folder: write_text(folder / 'b', 'b')"
    )
    subprocess.run([*mounting, sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert ((tmp_path / "host").read_text(), (tmp_path / "disk" / "b").read_text()) == ("a", "b")
