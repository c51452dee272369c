"""Opening a file by its content, or data in memory: as named arrays, or as tables."""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from reverie.datasets.containers import hdf5, matlab, npz
from reverie.datasets.containers.arrays import Arrays
from reverie.datasets.containers.rows import Array
from reverie.datasets.options import Reading
from reverie.datasets.tables.table import Table, check_size
from reverie.datasets.unreadable import Unreadable, file_errors
from reverie.envs.spaces.nesting import join_keys, leaves_of

Opened = Arrays | dict[str, Array] | list[Table] | Path
"""A dict holds arrays that are in memory, and a path is a data set's folder."""

KNOWN = "a table as CSV, XLSX, Parquet, MAT or NPY; NPZ or HDF5 episodes; or a Minari or LeRobot data set"
_MARKS_OF_WIDE_TEXT = (b"\xff\xfe", b"\xfe\xff")


def open_file(path: Path, reading: Reading) -> Opened:
    """pandas is imported only for a table, as it takes longer than reading most episodes."""
    if path.is_dir():
        return path
    with file_errors(path), path.open("rb") as file:
        start = file.read(512)
    if not start:
        raise Unreadable(f"{path} is empty. Copy or record it again.")
    if start.startswith(hdf5.MAGIC):
        return hdf5.open_hdf5(path)
    if matlab.is_matlab(path, start):
        return matlab.arrays_in(path, start)
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return _open_npy(path)
    if start.startswith(b"PK") and (start.startswith(npz.MAGIC) or not _is_text(start)):
        with file_errors(path), zipfile.ZipFile(path) as archive:
            if "xl/workbook.xml" not in archive.namelist():
                return npz.open_npz(path)
        from reverie.datasets.tables.containers import open_workbook

        return open_workbook(path, reading.names)
    if start.startswith(b"PAR1\x15"):
        from reverie.datasets.tables.containers import open_parquet

        return [open_parquet(path)]
    if not _is_text(start) and not reading.encoding:
        raise Unreadable(f"{path} is in no format that Reverie reads. Give {KNOWN}.")
    from reverie.datasets.tables.text import open_text

    return [open_text(path, reading, stops_in_mid_line(path))]


def open_object(name: Path, source: Any) -> Opened:
    if isinstance(source, Mapping):
        try:
            return {join_keys(path, "/"): _as_array(value) for path, value in leaves_of(source, Mapping)}
        except ValueError as error:
            raise Unreadable(f"{name} holds rows of unlike shapes ({error}). Give an array for each key.") from None
    from reverie.datasets.tables.containers import frame_table

    return [frame_table(name, source)]


def as_table(path: Path, opened: Arrays | dict[str, Array], reading: Reading) -> Table:
    from reverie.datasets.tables.containers import arrays_table

    if isinstance(opened, Arrays):
        for name in reading.names:
            if name in opened.unusable and name not in opened.constants:
                opened[name]  # Raises, saying why the key cannot be used.
        check_size(path, sum(rows.nbytes for rows in opened.rows.values()))
        constants = {key: np.array(value) for key, value in opened.constants.items()}
        opened = {key: rows.read() for key, rows in opened.rows.items()} | constants
    return arrays_table(path, {key.replace("/", "."): values for key, values in opened.items()}, reading)


def stops_in_mid_line(path: Path) -> bool:
    """Unlike a binary file, a table that is half written can look whole."""
    try:
        with path.open("rb") as file:
            start = file.read(512)
            file.seek(max(path.stat().st_size - 4, 0))
            return bool(start) and _is_text(start) and not file.read().rstrip(b"\0").endswith((b"\n", b"\r"))
    except OSError:
        return False


def _is_text(start: bytes) -> bool:
    return start.startswith(_MARKS_OF_WIDE_TEXT) or 20 * len(re.findall(rb"[\0-\x08\x0e-\x1f]", start)) <= len(start)


def _open_npy(path: Path) -> dict[str, Array]:
    with file_errors(path), path.open("rb") as file:
        check_size(path, path.stat().st_size)
        if npz.header_of(file)[2].hasobject:
            raise Unreadable(f"{path} is pickled, and Reverie never unpickles. Save a plain array of numbers.")
        # Mapping checks the header against the file's size before anything is allocated.
        values = np.array(np.load(path, mmap_mode="r"))
    return {name: values[name] for name in values.dtype.names} if values.dtype.names else {path.stem: values}


def _as_array(value: Any) -> Array:
    return value.astype(float).filled(np.nan) if np.ma.is_masked(value) else np.array(value)
