"""Reading episodes from any known format, and checking that all files show one system at one rate."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

from reverie.datasets.checks.resets import split_at_resets
from reverie.datasets.checks.series import sample_of, shifted_actions_warning
from reverie.datasets.detection import KNOWN, Detector, stops_in_mid_line, with_whole_steps
from reverie.datasets.formats.dreamer import Own
from reverie.datasets.options import Reading, with_flag
from reverie.datasets.scan import Notes, Scan, Track
from reverie.datasets.sources import (
    DATA_SUFFIXES,
    checked_path,
    copies_among,
    files_in,
    is_in_memory,
    is_minari,
    is_run,
)
from reverie.datasets.storage.episode_folder import recover
from reverie.episode import RATE_TOLERANCE, Episode
from reverie.errors import ReverieError
from reverie.files import Unreadable
from reverie.names import some

MOST_HELD_BYTES = 64 * 2**20
"""Episodes up to this size in all are read at once and kept. The rest are read whenever they are asked for."""

Failures = dict[Path, ReverieError]
Stamp = tuple[int, int]
_ROUND_LENGTH = 50


def read_data(sources: Any, reading: Reading | None = None) -> "Recordings":
    """From one source or several. Only a run's folder may hold no episodes yet."""
    given = list(sources) if isinstance(sources, list | tuple | Iterator) else [sources]
    if not given:
        raise ReverieError("No data was given. Give the path of a log, or of a folder of logs.")
    paths, in_memory = [], {}
    for number, source in enumerate(given):
        if is_in_memory(source):
            paths.append(Path(f"the {type(source).__name__}" + (f" at {number}" if len(given) > 1 else "")))
            in_memory[paths[-1]] = source
        else:
            paths.append(checked_path(source))
            if is_run(run := paths[-1].parent if paths[-1].name == "episodes" else paths[-1]):
                recover(run)
    return Recordings(paths, reading or Reading(), in_memory)


def observed_lengths(episodes: Sequence[Episode]) -> list[int]:
    """Each episode's number of actions whose outcome is known."""
    entries = episodes._entries if isinstance(episodes, LazyEpisodes) else episodes
    details = (each.details if isinstance(each, Track) else vars(each) for each in entries)
    return [len(each) - own.get("lacks_last_observation", False) for each, own in zip(entries, details, strict=True)]


class LazyEpisodes(Sequence[Episode]):
    def __init__(self, entries: list[Track | Episode]) -> None:
        self._entries = entries

    def __len__(self) -> int:
        return len(self._entries)

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> "LazyEpisodes": ...
    def __getitem__(self, index: int | slice) -> "Episode | LazyEpisodes":
        if isinstance(index, slice):
            return LazyEpisodes(self._entries[index])
        entry = self._entries[index]
        return entry.load() if isinstance(entry, Track) else entry

    def __repr__(self) -> str:
        return f"<{len(self):,} episodes of {sum(self.lengths):,} rows in all>"

    @property
    def lengths(self) -> list[int]:
        """Each episode's number of actions, without reading it."""
        return list(map(len, self._entries))


class Recordings(LazyEpisodes):
    def __init__(self, sources: list[Path], reading: Reading, in_memory: dict[Path, Any]) -> None:
        super().__init__([])
        self._scan = scan = Scan(reading)
        self.sources, self.reading, self.notes = sources, reading, scan.notes
        self._detector = Detector(scan, in_memory)
        self._time_limit = TimeLimit(self.notes)
        self._in_memory = set(in_memory)
        self._first_names: dict[Path, Path] = {}
        self._tracks: list[Track] = []
        self._held_bytes = 0
        self._stamps: dict[Path, Stamp] = {}
        self._taken: set[Path] = set()
        self._waiting: dict[Path, ReverieError | None] = {}
        self._warned: set[Path] = set()

        listed = self._list_files()
        failures = self._take(self._changed_files(listed), forgiven=Unreadable)
        strays = [path for path in failures if not self._is_meant_as_data(path)]
        for source, files in listed.items():
            if not (is_run(source) or self._taken.intersection(files)):
                meant = [file for file in files if file in failures and self._is_meant_as_data(file)]
                self._refuse_unless_skippable(source, [failures[file] for file in meant])
        if not (self or any(map(is_run, sources))):
            raise ReverieError(f"{some(sources)} holds no whole step. Give at least two rows for an episode.")
        if strays:
            self.notes.drop(f"the files that hold no episodes: {some(path.name for path in strays)}")
        for path, error in failures.items():
            self._skip(path, error)
        # Reverie's own episodes are aligned by construction.
        is_own = self.notes.formats.keys() == {Own.name}
        if not is_own and (warning := shifted_actions_warning(sample_of(self._tracks), reading.shift_actions)):
            self.notes.warn(warning)

    @property
    def paths(self) -> list[Path]:
        """The file that each episode starts in."""
        return [track.path for track in self._tracks]

    def rescan(self) -> LazyEpisodes:
        """The episodes that have appeared since the last look. They also join the end of this sequence.

        An unreadable file may be half written. It is tried again when it changes, and named once if it does not.
        """
        known = len(self)
        changed = self._changed_files(self._list_files())
        unchanged = {path: error for path, error in self._waiting.items() if path not in changed and path.exists()}
        for path, error in unchanged.items():
            if error:
                self._skip(path, error)
        self._waiting = {path: None for path in changed if stops_in_mid_line(path)}
        ready = [path for path, error in unchanged.items() if not error]
        self._waiting |= self._take(ready + [path for path in changed if path not in self._waiting], ReverieError)
        return self[known:]

    def _list_files(self) -> dict[Path, list[Path]]:
        """Each source's files. One that is reached in two ways keeps its first name, so that it is read once."""

        def first_name(file: Path) -> Path:
            return file if file in self._stamps else self._first_names.setdefault(file.resolve(), file)

        listed = {}
        for source in self.sources:
            files = [source] if source in self._in_memory else list(map(first_name, files_in(source)))
            if copies := copies_among(files):
                names = some(sorted(each.name for each in copies))
                self.notes.drop(f"the files named as another is, but for the suffix: {names}")
            listed[source] = [file for file in files if file not in copies]
        return listed

    def _changed_files(self, listed: dict[Path, list[Path]]) -> list[Path]:
        """New files, those that failed and have changed, and those that can grow and have changed."""
        changed = []
        for path in itertools.chain(*listed.values()):
            if path in self._in_memory and path not in self._stamps:
                self._stamps[path] = (0, 0)
                changed.append(path)
            if path in self._in_memory or (path in self._taken and str(path) not in self._scan.rows_taken):
                continue
            try:
                status = (path / "metadata.json" if path.is_dir() and is_minari(path) else path).stat()
            except OSError:
                continue
            if self._stamps.get(path) != (stamp := (status.st_size, status.st_mtime_ns)):
                self._stamps[path] = stamp
                changed.append(path)
        return changed

    def _take(self, paths: list[Path], forgiven: type[ReverieError]) -> Failures:
        failures: Failures = {}
        found: list[Track] = []
        for path in paths:
            try:
                found += self._detector.tracks(path)
                self._taken.add(path)
            except forgiven as error:
                failures[path] = error
        found = self._time_limit.unmark(found + self._detector.tracks_across_files())
        found = with_whole_steps(split_at_resets(found, self._scan), self.notes)
        late = dict(self._scan.failures)
        self._scan.failures.clear()
        for path, failure in late.items():
            if not isinstance(failure, forgiven):
                raise failure
            failures[path] = failure
            self._taken.discard(path)
        files = [list(tracks) for path, tracks in itertools.groupby(found, lambda each: each.path) if path not in late]
        if not files:
            return failures
        typical = self._tracks[0] if self._tracks else most_typical(files)
        for tracks in files:
            path = tracks[0].path
            try:
                for track in {each.details.get("dt"): each for each in tracks}.values():
                    check_agreement(track, typical)
                tracks = [track.ordered_like(typical) for track in tracks]
                self._entries += [self._hold(track) for track in tracks]
                self._tracks += tracks
            except forgiven as error:
                failures[path] = error
                self._taken.discard(path)
        return failures

    def _hold(self, track: Track) -> Track | Episode:
        self._held_bytes += track.nbytes
        return track.load() if self._held_bytes <= MOST_HELD_BYTES else track

    def _is_meant_as_data(self, path: Path) -> bool:
        """Other files, such as a licence or a plot beside the logs, are skipped without a warning."""
        return path.suffix.lower() in DATA_SUFFIXES or path in self.sources or path.is_dir()

    def _refuse_unless_skippable(self, source: Path, errors: list[ReverieError]) -> None:
        """For a source that gave nothing. A bad file in a list is skipped like one in a folder."""
        if not errors:
            raise ReverieError(f"{source} holds none of the formats that Reverie reads. Give {KNOWN}.")
        if not self or source.is_dir() or source in self._in_memory or isinstance(errors[0], OtherSystem):
            raise errors[0]

    def _skip(self, path: Path, error: ReverieError) -> None:
        if path not in self._warned and self._is_meant_as_data(path):
            self._warned.add(path)
            self.notes.warn(f"Skipped: {error}")


def most_typical(files: Sequence[Sequence[Track]]) -> Track:
    """A track of the layout that most files have."""
    layout = Counter(tracks[0].layout for tracks in files).most_common(1)[0][0]
    return next(tracks[0] for tracks in files if tracks[0].layout == layout)


class OtherSystem(Unreadable):
    """A file that is sound, but does not belong with the rest."""


def check_agreement(track: Track, typical: Track) -> None:
    if track.layout != typical.layout:
        raise OtherSystem(
            f"{track.path} holds {track.layout}, but {typical.path} holds {typical.layout}. "
            f"Read them apart, or name what they share with {with_flag('observations')}."
        )
    first, second = ((one.details.get("dt") or 0) * (one.details.get("action_repeat") or 1) for one in (track, typical))
    if first and second and not math.isclose(first, second, rel_tol=RATE_TOLERANCE):
        raise ReverieError(
            f"A row lasts {first:.4g} s in {track.path}, but {second:.4g} s in {typical.path}. "
            f"Read them apart, or bring tables to one rate with {with_flag('resample')}."
        )


class TimeLimit:
    """Some writers mark every ending as terminal. There, the longest length is a limit if it recurs or is round."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._endings: Counter[tuple[int, bool]] = Counter()

    def unmark(self, tracks: Sequence[Track]) -> list[Track]:
        self._endings.update((len(track.actions), track.terminated) for track in tracks if track.may_be_time_limit)
        limit = max((length for length, _ in self._endings), default=0)
        # One ending that is not marked shows that this writer knows the difference.
        marks_all = all(is_marked for _, is_marked in self._endings)
        if not marks_all or self._endings[limit, True] < (2 if limit % _ROUND_LENGTH else 1):
            return list(tracks)
        self._notes.remark(f"Endings after {limit:,} steps are marked as terminal, but are taken to be a time limit.")
        return [
            replace(track, terminated=False) if track.may_be_time_limit and len(track.actions) == limit else track
            for track in tracks
        ]
