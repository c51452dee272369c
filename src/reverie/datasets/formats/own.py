"""Reverie's own episode files."""

from dataclasses import replace

from reverie.datasets.containers.arrays import Arrays
from reverie.datasets.formats.base import ARRIVING, Format, named_keys
from reverie.datasets.storage.episode_file import VERSION_KEY, tracks_in
from reverie.datasets.track import Track


class Own(Format[Arrays]):
    name = "Reverie episodes"
    keys = (VERSION_KEY,)
    options = ("observations", "disturbances")

    def tracks(self, opened: Arrays) -> list[Track]:
        return [self._apply_options(opened, track) for track in tracks_in(opened)]

    def _apply_options(self, opened: Arrays, track: Track) -> Track:
        reading = self.scan.reading
        everything = Arrays(opened.path, track.observations | track.disturbances)
        observed, disturbing = named_keys(everything, list(track.observations), self.scan)
        kept = {name: rows for name, rows in track.disturbances.items() if name not in reading.observations}
        self.scan.notes.formats[self.name] = ARRIVING
        return replace(track, observations=observed, disturbances=kept | disturbing)
