"""From a file to its tracks: telling its format by content, and applying the user's options."""

from pathlib import Path

from reverie.data import hdf5, npz
from reverie.data.arrays import Arrays
from reverie.data.formats import FORMATS
from reverie.data.notes import some
from reverie.data.options import spelled
from reverie.data.scan import Scan
from reverie.data.tables.table import Table, ends_its_line, is_text, open_table
from reverie.data.timing import timed
from reverie.data.track import Track
from reverie.data.unreadable import Unreadable, blaming
from reverie.errors import ReverieError

MOST_EPISODE_BYTES = 4 * 2**30
KNOWN = "NPZ or HDF5 episodes, a Minari data set, or a CSV or TSV table"


class Detector:
    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._formats = [kind(scan) for kind in FORMATS]

    def tracks(self, path: Path) -> list[Track]:
        opened = self._open(path)
        reader = next((each for each in self._formats if each.matches(opened)), None)
        if reader is None:
            assert isinstance(opened, Arrays)
            keys = some(opened.names, 12) or "no arrays"
            raise Unreadable(
                f"{path} is in no format that Reverie reads: it holds {keys}. "
                "Save it with the keys observations, actions and rewards."
            )
        for option in self._scan.reading.given:
            if option not in reader.options:
                raise Unreadable(f"{spelled(option)} does not apply to {reader.name}, such as {path}. Leave it out.")
        return self._finished(reader.tracks(opened))

    def tracks_across_files(self) -> list[Track]:
        return self._finished([track for reader in self._formats for track in reader.tracks_across_files()])

    def _open(self, path: Path) -> Arrays | Table | Path:
        if path.is_dir():
            return path
        start = _start_of(path)
        if start.startswith(b"PK") and (start.startswith(npz.MAGIC) or not is_text(start)):
            return npz.open_npz(path)
        if start.startswith(hdf5.MAGIC):
            return hdf5.open_hdf5(path)
        if not start:
            raise Unreadable(f"{path} is empty. Copy or record it again.")
        if not is_text(start):
            raise Unreadable(f"{path} is in no format that Reverie reads. Give {KNOWN}.")
        return open_table(path, self._scan.reading.names)

    def _finished(self, tracks: list[Track]) -> list[Track]:
        for track in tracks:
            if track.nbytes > MOST_EPISODE_BYTES:
                raise ReverieError(
                    f"{track.path} holds an episode of {track.nbytes / 2**30:,.1f} GiB, and the limit is "
                    f"{MOST_EPISODE_BYTES / 2**30:g}. Cut it into shorter ones with {spelled('episode_length')}."
                )
        if shift := self._scan.reading.shift_actions:
            self._scan.notes.remark(f"Row t's action is taken from row t{shift:+}; steps left with none are dropped.")
            tracks = [track.shifted(shift) for track in tracks]
        return self._with_steps(timed(self._with_steps(tracks), self._scan))

    def _with_steps(self, tracks: list[Track]) -> list[Track]:
        if any(len(track) < 1 for track in tracks):
            self._scan.notes.drop("episodes too short to hold one whole step")
        return [track for track in tracks if len(track) >= 1]


def stops_in_mid_line(path: Path) -> bool:
    """Unlike a binary file, a table that is half written can look whole."""
    try:
        return bool(start := _start_of(path)) and is_text(start) and not ends_its_line(path)
    except Unreadable:
        return False


def _start_of(path: Path) -> bytes:
    with blaming(path), path.open("rb") as file:
        return file.read(512)
