"""Finding a user's logs in a folder that is about to become a run's. Afterwards it would read as the run alone."""

import os
import re
from pathlib import Path

from reverie.outputs import outputs_in

LOG_SUFFIXES = (".npz", ".h5", ".hdf5", ".hdf", ".csv", ".tsv")
_NUMBER = re.compile(rb"[-+]?\.?\d[\d.:/TZeE+-]*")
_SAMPLE_BYTES, _FEWEST_ROWS = 2**16, 2


def first_log_in(folder: Path) -> Path | None:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        own = outputs_in(Path(parent))
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            if path not in own and path.is_file() and _may_be_log(path):
                return path
    return None


def _may_be_log(path: Path) -> bool:
    """A table can have any suffix, so its rows of numbers tell it from a script, a note or a job's output."""
    if path.suffix.lower() in LOG_SUFFIXES:
        return True
    try:
        with path.open("rb") as file:
            # Without its zeros, UTF-16 reads as ASCII.
            lines = file.read(_SAMPLE_BYTES).replace(b"\0", b"").splitlines()
    except OSError:
        return False
    return sum(map(_is_row_of_numbers, lines)) >= _FEWEST_ROWS


def _is_row_of_numbers(line: bytes) -> bool:
    cells = re.findall(rb'[^\s,;|"]+', line)
    count = sum(1 for cell in cells if _NUMBER.fullmatch(cell))
    return count >= 2 and 2 * count > len(cells)
