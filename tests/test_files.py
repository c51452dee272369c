import errno
import os
from pathlib import Path

import pytest

from reverie import ReverieError, files


def hold(monkeypatch, method, times):
    """As on Windows, where a file that a reader has open can be neither replaced nor deleted."""
    real, refusals = getattr(Path, method), iter(range(times))

    def refuse(*arguments, **keywords):
        if next(refusals, None) is not None:
            raise PermissionError(errno.EACCES, "The file is being used by another process")
        return real(*arguments, **keywords)

    monkeypatch.setattr(Path, method, refuse)
    monkeypatch.setattr("time.sleep", lambda _: None)


def test_a_file_that_is_held_for_a_moment_is_replaced(tmp_path, monkeypatch):
    (tmp_path / "file").write_bytes(b"old")
    hold(monkeypatch, "replace", 3)
    files.write_atomically(tmp_path / "file", b"new")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"new"]


def test_a_file_that_stays_held_is_named_and_left_whole(tmp_path, monkeypatch):
    (tmp_path / "file").write_bytes(b"old")
    hold(monkeypatch, "replace", 100)
    with pytest.raises(ReverieError, match="no other program holds"):
        files.write_atomically(tmp_path / "file", b"new")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_a_held_file_is_removed_later(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    hold(monkeypatch, "unlink", 1)
    for remains in (True, False, False):
        files.remove(tmp_path / "file")
        assert (tmp_path / "file").exists() == remains


@pytest.mark.parametrize(
    ("number", "remedy"),
    [
        (errno.ENOSPC, "Free some space"),
        (errno.EACCES, "permissions"),
        (errno.EROFS, "can be written to"),
        (errno.ENAMETOOLONG, "shorter name"),
        (errno.EIO, "Check the disk"),
    ],
)
def test_the_remedy_fits_the_cause(number, remedy):
    message = str(files.cannot_write(Path("file"), OSError(number, os.strerror(number))))
    assert remedy in message
    assert ("Free some space" in message) == (number == errno.ENOSPC)
