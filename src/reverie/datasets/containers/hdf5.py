"""HDF5 files, whose rows are read when they are needed."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reverie.datasets.containers.arrays import Array, Arrays, Rows
from reverie.datasets.unreadable import file_errors
from reverie.errors import ReverieError

MAGIC = b"\x89HDF\r\n\x1a\n"
_BLOCK_BYTES = 2**19


def h5py_for(path: Path) -> Any:
    try:
        import h5py
    except ImportError:
        raise ReverieError(f"{path} is an HDF5 file, which needs h5py. Run: pip install h5py") from None
    return h5py


def open_hdf5(path: Path) -> Arrays:
    """A key inside groups is named by its path, such as observations/position."""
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
