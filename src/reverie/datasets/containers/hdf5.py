"""HDF5 files, whose rows are read when they are needed, and MAT files, which are HDF5 from version 7.3 on.

A key in a group, or a struct's field, is named by its path, such as rig/u.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from reverie.datasets.containers.arrays import Array, Arrays, Rows
from reverie.datasets.tables.table import check_size
from reverie.envs.spaces.nesting import join_keys, leaves_of
from reverie.errors import ReverieError
from reverie.files import file_errors

MAGIC = b"\x89HDF\r\n\x1a\n"
_BLOCK_BYTES = 2**19
_HDF5_VERSION = b"MATLAB 7.3"


def h5py_for(path: Path) -> Any:
    try:
        import h5py
    except ImportError:
        raise ReverieError(f"{path} is an HDF5 file, which needs h5py. Run: pip install h5py") from None
    return h5py


def open_hdf5(path: Path) -> Arrays:
    h5py, arrays = h5py_for(path), Arrays(path)

    def enter(key: str, entry: Any) -> None:
        if not isinstance(entry, h5py.Dataset):
            return
        if entry.dtype.kind not in "buif" or not entry.shape:
            arrays.unusable[key] = "not rows of numbers"
            if entry.dtype.kind in "uif" and entry.shape == () and not entry.external:
                arrays.constants[key] = float(entry[()])
        elif entry.external:
            arrays.unusable[key] = "stored in another file"
        else:
            dataset = _Dataset(path, key, max(1, _BLOCK_BYTES * len(entry) // max(entry.nbytes, 1)))
            arrays.rows[key] = Rows(dataset, 0, len(entry), entry.shape[1:], entry.dtype)

    with file_errors(path), h5py.File(path, "r") as file:
        file.visititems(enter)
    return arrays.checked()


@dataclass(frozen=True, slots=True, eq=False)
class _Dataset:
    path: Path
    key: str
    rows_per_block: int

    def __call__(self, start: int, stop: int) -> Array:
        block, first = divmod(start, self.rows_per_block)
        if first + stop - start > self.rows_per_block:
            return self.read(start, stop)
        return _block(self, block)[first : first + stop - start].copy()

    def read(self, start: int, stop: int) -> Array:
        import h5py

        # The file is not kept open, as that would lock its writer out.
        with file_errors(self.path), h5py.File(self.path, "r") as file:
            return file[self.key][start:stop]


@functools.lru_cache(maxsize=32)
def _block(dataset: _Dataset, number: int) -> Array:
    """Opening the file costs far more than reading a short episode, so its neighbours are read with it."""
    return dataset.read(number * dataset.rows_per_block, (number + 1) * dataset.rows_per_block)


def is_matlab(path: Path, start: bytes) -> bool:
    """Version 4 has no mark of its own."""
    if path.suffix.lower() == ".mat" and b"\0" in start[:4]:
        return True
    return start[126:128] in (b"IM", b"MI") and start[124:126] in (b"\0\1", b"\1\0", b"\0\2", b"\2\0")


def open_matlab(path: Path, start: bytes) -> dict[str, Array]:
    with file_errors(path):
        arrays = dict(_matlab_73_arrays(path) if start.startswith(_HDF5_VERSION) else _matlab_5_arrays(path))
    # Fields of the only struct need no prefix.
    while arrays and all("/" in key for key in arrays) and len({key.partition("/")[0] for key in arrays}) == 1:
        arrays = {key.partition("/")[2]: values for key, values in arrays.items()}
    return arrays


def _matlab_5_arrays(path: Path) -> Iterator[tuple[str, Array]]:
    import scipy.io

    try:
        check_size(path, 8 * sum(math.prod(shape) for _, shape, _ in scipy.io.whosmat(path, appendmat=False)))
        variables = scipy.io.loadmat(path, appendmat=False, simplify_cells=True)
    except scipy.io.matlab.MatReadError as error:
        raise ValueError(error) from error
    for path_within, value in leaves_of(variables, dict):
        is_array = isinstance(value, np.ndarray | int | float) and np.asarray(value).dtype.kind in "buif"
        if is_array and not str(path_within[0]).startswith("__"):
            yield join_keys(path_within, "/"), np.asarray(value)


def _matlab_73_arrays(path: Path) -> list[tuple[str, Array]]:
    h5py, found = h5py_for(path), dict[str, Any]()

    def enter(key: str, entry: Any) -> None:
        is_plain = isinstance(entry, h5py.Dataset) and entry.dtype.kind in "buif" and not entry.external
        is_special = {"MATLAB_empty", "MATLAB_object_decode"} & set(entry.attrs) or key.startswith("#")
        if is_plain and not is_special and entry.attrs.get("MATLAB_class") not in (b"char", "char"):
            found[key] = entry

    with h5py.File(path, "r") as file:
        file.visititems(enter)
        check_size(path, sum(entry.nbytes for entry in found.values()))
        # MATLAB stores its axes in reverse.
        return [(key, np.squeeze(entry[()].T)) for key, entry in found.items()]
