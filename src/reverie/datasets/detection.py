"""From a file to its tracks: telling its format by content, and applying the user's options."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from reverie.datasets.containers.arrays import Arrays
from reverie.datasets.formats import FORMATS
from reverie.datasets.formats.base import Format
from reverie.datasets.formats.own import Own
from reverie.datasets.opening import as_table, open_file, open_object
from reverie.datasets.options import Reading, with_flag
from reverie.datasets.scan import Notes, Scan
from reverie.datasets.track import Track
from reverie.datasets.unreadable import Unreadable
from reverie.errors import ReverieError
from reverie.names import fold, some

MOST_EPISODE_BYTES = 4 * 2**30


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
