"""NPZ files, opened by their headers. Nothing is ever unpickled."""

import functools
import math
import shutil
import tempfile
import threading
import tokenize
import weakref
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from reverie.datasets.containers.arrays import Array, Arrays, Rows
from reverie.files import Unreadable, file_errors

MAGIC = b"PK\x03\x04"
MOST_UNPACKED_BYTES = 4 * 2**30
_MOST_SPOOLED_BYTES = 8 * 2**20


def open_npz(path: Path) -> Arrays:
    arrays, source = Arrays(path), _Source(path)
    with file_errors(path), zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MOST_UNPACKED_BYTES:
            raise Unreadable(
                f"{path} unpacks to more than the limit of {MOST_UNPACKED_BYTES / 2**30:g} GiB. "
                "Save it as several files, or as HDF5."
            )
        for entry in archive.infolist():
            if not entry.filename.endswith(".npy"):
                continue
            key = entry.filename.removesuffix(".npy")
            with archive.open(entry) as stream:
                shape, is_fortran, dtype = header_of(stream)
                offset = stream.tell()
            if dtype.hasobject:
                arrays.unusable[key] = "pickled, and Reverie never unpickles"
            elif dtype.kind not in "buif" or not shape:
                arrays.unusable[key] = "not rows of numbers"
                if dtype.kind == "U" and len(shape) == 1 and 0 < shape[0] * dtype.itemsize <= entry.file_size:
                    arrays.texts[key] = Rows(
                        _Member(source, entry.filename, offset, shape, dtype), 0, shape[0], (), dtype
                    )
                if dtype.kind in "uif":
                    arrays.constants[key] = float(_Member(source, entry.filename, None, shape, dtype).whole())
            elif min(shape) < 0 or offset + math.prod(shape) * dtype.itemsize > entry.file_size:
                raise ValueError(f"{key!r} is shorter than its header says")
            else:
                member = _Member(source, entry.filename, None if is_fortran else offset, shape, dtype)
                arrays.rows[key] = Rows(member, 0, shape[0], shape[1:], dtype)
    return arrays.checked()


def header_of(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    npy = np.lib.format
    read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    try:
        return read(stream)
    except (SyntaxError, tokenize.TokenError) as error:
        raise ValueError("an array's header is garbled") from error


@dataclass(frozen=True, slots=True, eq=False)
class _Source:
    """Compared by identity, so that a file that is written anew and opened again is unpacked again."""

    path: Path


@dataclass(frozen=True, slots=True)
class _Member:
    source: _Source
    name: str
    offset: int | None
    """Where the rows start. None in Fortran order, where a row is not in one piece."""
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __call__(self, start: int, stop: int) -> Array:
        with file_errors(self.source.path):
            if 2 * (stop - start + 1) >= self.shape[0]:
                return self.whole()[start:stop]
            # A compressed member can only be read from its start, which for each of many episodes is quadratic.
            return _unpacked(self.source).read(self, start, stop)

    def whole(self) -> Array:
        with zipfile.ZipFile(self.source.path) as archive, archive.open(self.name) as stream:
            return np.lib.format.read_array(stream, allow_pickle=False).reshape(self.shape)


class _Unpacked:
    """One file's members as bare rows: in memory if they are small, and in nameless scratch files if not."""

    def __init__(self) -> None:
        self._scratch: dict[str, IO[bytes]] = {}
        self._lock = threading.Lock()

    def read(self, member: _Member, start: int, stop: int) -> Array:
        row_bytes = math.prod(member.shape[1:]) * member.dtype.itemsize
        with self._lock:
            if member.name not in self._scratch:
                self._scratch[member.name] = self._unpack(member)
            self._scratch[member.name].seek(start * row_bytes)
            content = bytearray(self._scratch[member.name].read((stop - start) * row_bytes))
        return np.frombuffer(content, member.dtype).reshape(stop - start, *member.shape[1:])

    def _unpack(self, member: _Member) -> IO[bytes]:
        scratch = tempfile.SpooledTemporaryFile(_MOST_SPOOLED_BYTES)  # noqa: SIM115
        weakref.finalize(self, scratch.close)
        if member.offset is None:
            scratch.write(member.whole().tobytes())
        else:
            with zipfile.ZipFile(member.source.path) as archive, archive.open(member.name) as stream:
                stream.read(member.offset)
                shutil.copyfileobj(stream, scratch)
        return scratch


@functools.lru_cache(maxsize=4)
def _unpacked(_: _Source) -> _Unpacked:
    return _Unpacked()
