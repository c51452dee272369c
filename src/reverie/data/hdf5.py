"""HDF5 files, whose rows are read when they are needed."""

import functools
from pathlib import Path
from typing import Any

from reverie.data.arrays import Arrays
from reverie.data.rows import Array, Rows
from reverie.data.unreadable import blaming
from reverie.errors import ReverieError

MAGIC = b"\x89HDF\r\n\x1a\n"


def open_hdf5(path: Path) -> Arrays:
    """A key inside groups is named by its path, such as observations/position."""
    try:
        import h5py
    except ImportError:
        raise ReverieError(f"{path} is an HDF5 file, which needs h5py. Run: pip install 'reverie[hdf5]'") from None
    arrays = Arrays(path)

    def enter(key: str, entry: Any) -> None:
        if not isinstance(entry, h5py.Dataset):
            return
        if entry.dtype.kind not in "buif" or not entry.shape:
            arrays.unusable[key] = "not rows of numbers"
        elif entry.external:
            arrays.unusable[key] = "stored in another file"
        else:
            arrays.rows[key] = Rows(functools.partial(_fetch, path, key), 0, len(entry), entry.shape[1:], entry.dtype)

    with blaming(path), h5py.File(path, "r") as file:
        file.visititems(enter)
    return arrays


def _fetch(path: Path, key: str, start: int, stop: int) -> Array:
    import h5py

    # The file is not kept open, as that would lock its writer out.
    with blaming(path), h5py.File(path, "r") as file:
        return file[key][start:stop]
