"""From a file, or data in memory, to its tracks: telling its format by content, and applying the user's options."""

import re
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from reverie.datasets.containers import hdf5, npz
from reverie.datasets.containers.arrays import Array, Arrays
from reverie.datasets.formats import FORMATS
from reverie.datasets.formats.base import Format
from reverie.datasets.formats.dreamer import Own
from reverie.datasets.options import Reading, with_flag
from reverie.datasets.scan import Notes, Scan, Track
from reverie.datasets.tables.table import Table, check_size
from reverie.envs.spaces.nesting import join_keys, leaves_of
from reverie.errors import ReverieError
from reverie.files import Unreadable, file_errors
from reverie.names import fold, some

MOST_EPISODE_BYTES = 4 * 2**30
Opened = Arrays | dict[str, Array] | list[Table] | Path
"""A dict holds arrays that are in memory, and a path is a data set's folder."""

KNOWN = "a table as CSV, XLSX, Parquet, MAT or NPY; NPZ or HDF5 episodes; or a Minari or LeRobot data set"
_MARKS_OF_WIDE_TEXT = (b"\xff\xfe", b"\xfe\xff")


class Detector:
    def __init__(self, scan: Scan, in_memory: Mapping[Path, Any]) -> None:
        self._scan, self._in_memory = scan, dict(in_memory)
        self._formats = [kind(scan) for kind in FORMATS]

    def tracks(self, path: Path) -> list[Track]:
        reading = self._scan.reading
        found = open_object(path, self._in_memory.pop(path)) if path in self._in_memory else open_file(path, reading)
        opened: Any = Arrays.holding(path, found) if isinstance(found, dict) else found
        reader = self._reader_of(opened)
        if isinstance(found, Arrays | dict) and not isinstance(reader, Own):
            names_a_key = not set(map(fold, reading.actions)).isdisjoint(map(fold, opened.names))
            if reader is None and not reading.actions and isinstance(found, Arrays):
                raise Unreadable(
                    f"{path} is in no format that Reverie reads: it holds {some(found.names, 12) or 'no arrays'}. "
                    f"Name its actions with {with_flag('actions')}, or save it with the keys observations and actions."
                )
            if reader is None or names_a_key:
                opened = [as_table(path, found, reading)]
                reader = self._reader_of(opened)
        assert reader
        for option in reading.given:
            if option not in reader.options:
                raise Unreadable(f"{with_flag(option)} does not apply to {reader.name}, such as {path}. Leave it out.")
        return self._apply_options(reader, reader.tracks(opened))

    def tracks_across_files(self) -> list[Track]:
        return [track for each in self._formats for track in self._apply_options(each, each.tracks_across_files())]

    def _reader_of(self, opened: Any) -> Format[Any] | None:
        return next((each for each in self._formats if each.matches(opened)), None)

    def _apply_options(self, reader: Format[Any], tracks: list[Track]) -> list[Track]:
        reading = self._scan.reading
        for track in tracks:
            if track.nbytes > MOST_EPISODE_BYTES:
                raise ReverieError(
                    f"{track.path} holds an episode of {track.nbytes / 2**30:,.1f} GiB, and the limit is "
                    f"{MOST_EPISODE_BYTES / 2**30:g}. Cut it into shorter ones with {with_flag('episode_length')}."
                )
        if tracks and (shift := reading.shift_actions):
            self._scan.notes.remark(f"Row t's action is taken from row t{shift:+}; steps left with none are dropped.")
            tracks = tracks if reader.shifts_actions else [track.shift_actions(shift) for track in tracks]
        return tracks if isinstance(reader, Own) else list(map(self._with_details, tracks))

    def _with_details(self, track: Track) -> Track:
        """A reader gives the seconds of a whole row as `dt`. Without those, the steps in a row are unknown."""
        reading, row = self._scan.reading, track.details.get("dt")
        repeat = reading.action_repeat or (1 if row or reading.dt else None)
        logged_dt = row / (repeat or 1) if row else row
        dt = reading.dt if reading.dt and not reading.resample else logged_dt
        details = track.details | {"dt": dt, "action_repeat": repeat}
        if converted := self._scan.converted:
            shapes = {name: rows.row_shape for name, rows in track.observations.items()}
            details["picture_ranges"] = {name: converted[shape] for name, shape in shapes.items() if shape in converted}
        return replace(track, details=details)


def needs_actions(path: Path, reading: Reading) -> bool:
    """Whether a file is a table, or holds arrays in no format of episodes."""
    found = open_file(path, reading)
    opened = Arrays.holding(path, found) if isinstance(found, dict) else found
    return isinstance(opened, list) or not any(kind(Scan(reading)).matches(opened) for kind in FORMATS)


def with_whole_steps(tracks: list[Track], notes: Notes) -> list[Track]:
    tracks = [track.with_last_step() for track in tracks]
    if any("lacks_last_observation" in track.details for track in tracks):
        notes.remark("Where no observation follows a task's last step, its action and reward are learned from alone.")
    if any(len(track.actions) > len(track) for track in tracks):
        notes.drop("the last action and reward of each episode that is cut off, as no observation follows them")
    if any(len(track) < 1 for track in tracks):
        notes.drop("episodes too short to hold one whole step")
    return [track for track in tracks if len(track) >= 1]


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
    if hdf5.is_matlab(path, start):
        return hdf5.open_matlab(path, start)
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return _open_npy(path)
    if start.startswith(b"PK") and (start.startswith(npz.MAGIC) or not _is_text(start)):
        with file_errors(path), zipfile.ZipFile(path) as archive:
            if "xl/workbook.xml" not in archive.namelist():
                return npz.open_npz(path).with_texts(reading.observations)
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
