"""Atomic file replacement."""

import os
import shutil
import stat

import pytest

from layerspectra.runtime.atomic_write import write_atomically


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "result.json").write_text("old")
    return path


def test_destination_changes_only_when_the_block_exits(path):
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        assert temporary_path.name == path.name
        assert path.read_text() == "old"
        assert list(path.parent.glob("*.json")) == [path]
    assert (path.read_text(), list(path.parent.iterdir())) == ("new", [path])


def test_exception_keeps_the_destination_and_removes_the_temporary_file(path):
    def write_and_fail():
        with write_atomically(path) as temporary_path:
            temporary_path.write_text("incomplete")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_and_fail()
    assert (path.read_text(), list(path.parent.iterdir())) == ("old", [path])


def test_file_is_synced_before_the_rename_and_its_directory_after(path, monkeypatch):
    syncs = []
    monkeypatch.setattr(os, "fsync", lambda fd: syncs.append((os.fstat(fd).st_ino, path.read_text())))
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
    assert syncs == [(path.stat().st_ino, "old"), (path.parent.stat().st_ino, "new")]


def test_concurrent_writers_use_separate_temporary_files(path):
    with write_atomically(path) as outer_path:
        outer_path.write_text("outer")
        with write_atomically(path) as inner_path:
            inner_path.write_text("inner")
    assert path.read_text() == "outer"


def test_removing_the_staging_directory_fences_the_writer(path):
    (staging_directory := path.parent / "attempt").mkdir()

    def write_while_superseded():
        with write_atomically(path, staging_directory=staging_directory) as temporary_path:
            temporary_path.write_text("new")
            shutil.rmtree(staging_directory)

    for _ in range(2):  # removed during the write, then before it
        with pytest.raises(FileNotFoundError):
            write_while_superseded()
    assert (path.read_text(), list(path.parent.iterdir())) == ("old", [path])


def test_mode_sets_the_permissions(path):
    with write_atomically(path, mode=0o600) as temporary_path:
        temporary_path.write_text("secret")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_directory_with_a_name_of_maximum_length_is_created(tmp_path):
    with write_atomically(directory := tmp_path / ("é" * 127)) as temporary_path:
        temporary_path.mkdir()
        (temporary_path / "file").touch()
    assert sorted(tmp_path.rglob("*")) == [directory, directory / "file"]
