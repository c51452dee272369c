"""The arrays of numbers in a MAT file. A struct's fields are named by their path, such as rig/u."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from reverie.datasets.containers.arrays import Array
from reverie.datasets.containers.hdf5 import h5py_for
from reverie.datasets.tables.table import check_size
from reverie.datasets.unreadable import file_errors
from reverie.envs.spaces.nesting import join_keys, leaves_of

_HDF5_VERSION = b"MATLAB 7.3"


def is_matlab(path: Path, start: bytes) -> bool:
    """Version 4 has no mark of its own."""
    if path.suffix.lower() == ".mat" and b"\0" in start[:4]:
        return True
    return start[126:128] in (b"IM", b"MI") and start[124:126] in (b"\0\1", b"\1\0", b"\0\2", b"\2\0")


def arrays_in(path: Path, start: bytes) -> dict[str, Array]:
    with file_errors(path):
        arrays = dict(_of_hdf5(path) if start.startswith(_HDF5_VERSION) else _of_version_5(path))
    # Fields of the only struct need no prefix.
    while arrays and all("/" in key for key in arrays) and len({key.partition("/")[0] for key in arrays}) == 1:
        arrays = {key.partition("/")[2]: values for key, values in arrays.items()}
    return arrays


def _of_version_5(path: Path) -> Iterator[tuple[str, Array]]:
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


def _of_hdf5(path: Path) -> list[tuple[str, Array]]:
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
