"""Resets that a table or flat log does not mark. Certain ones start an episode, and uncertain ones are an error."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from reverie.datasets.checks.leaps import Leaps, Places, leaps_in
from reverie.datasets.checks.series import MOST_EPISODES, vectors_of
from reverie.datasets.options import with_flag
from reverie.datasets.scan import Scan
from reverie.datasets.track import Track
from reverie.datasets.unreadable import Unreadable
from reverie.errors import ReverieError
from reverie.names import some

_FEWEST_STEPS, _STEPS_AT_ONCE = 12, 100_000


def split_at_resets(tracks: Sequence[Track], scan: Scan) -> list[Track]:
    reading, alike = scan.reading, defaultdict[str, list[Track]](list)
    if reading.leaps == "keep" or (reading.episode_length and not reading.leaps):
        return list(tracks)
    for track in tracks:
        # Dates come from a real plant, which nobody can reset between two rows.
        may_reset = track.row_numbers is not None and (track.clock != "dates" or reading.leaps)
        if may_reset and len(track) >= _FEWEST_STEPS and vectors_of(track):
            alike[track.layout].append(track)
    starts = {id(track): rows for logs in alike.values() for track, rows in _resets(logs, scan)}
    edges = ([0, *starts.get(id(track), ()), len(track) + 1] for track in tracks)
    return [
        track.part(start, stop) if len(own) > 2 else track
        for track, own in zip(tracks, edges, strict=True)
        for start, stop in itertools.pairwise(own)
    ]


def _resets(logs: list[Track], scan: Scan) -> list[tuple[Track, Places]]:
    is_asked = scan.reading.leaps == "split"
    judged = [track for at, track in enumerate(logs) if at < MOST_EPISODES or is_asked or not track.marks_resets]
    found = list(_with_leaps(judged))
    if not any(len(leaps.rows) for _, leaps in found):
        return []
    length = _regular_length([leaps.rows for _, leaps in found], [len(track) + 1 for track, _ in found])
    if length and (is_asked or np.concatenate([leaps.shares for _, leaps in found]).mean() >= 0.5):
        resets = [(track, np.arange(length, len(track) + 1, length)) for track in logs if len(track) >= length]
        scan.notes.warn(
            f"{_where(*resets[0])} That is every {length} rows, so it was split there. To confirm that, give "
            f"episode_length={length} (--episode-length {length}); to undo it, leaps='keep' (--leaps keep)."
        )
        return resets
    # A bounce changes only velocities. In a log that marks its resets, any other leap is a collision.
    suspects = [
        (track, leaps, is_kept)
        for track, leaps in found
        if (is_asked or not track.marks_resets) and (is_kept := leaps.shares > (0 if length else 0.5)).any()
    ]
    resets = [(track, leaps.rows[is_kept]) for track, leaps, is_kept in suspects]
    if resets and (is_asked or all(leaps.are_to_start[is_kept].all() for _, leaps, is_kept in suspects)):
        tell = scan.notes.remark if is_asked else scan.notes.warn
        tell(f"{_where(*resets[0])} It was split there. To undo that, give leaps='keep' (--leaps keep).")
        return resets
    # One signal that leaps while the clock runs on is an event in the plant. So are a few leaps among many files.
    is_event = all(leaps.signals == 1 and track.clock != "none" for track, leaps, _ in suspects)
    if not is_event and sum(len(rows) for _, rows in resets) > len(found) // 4:
        scan.failures[resets[0][0].path] = ReverieError(
            f"{_where(*resets[0])} If episodes start there, give leaps='split' (--leaps split), or "
            f"{with_flag('episode_length')}. If the system really moves so, give leaps='keep' (--leaps keep)."
        )
    return []


def _with_leaps(tracks: list[Track]) -> Iterator[tuple[Track, Leaps]]:
    batches = np.cumsum([0, *map(len, tracks[:-1])]) // _STEPS_AT_ONCE
    for _, group in itertools.groupby(zip(batches, tracks, strict=True), lambda pair: pair[0]):
        batch = [track for _, track in group]
        try:
            with np.errstate(all="ignore"):
                yield from zip(batch, leaps_in(batch), strict=True)
        except Unreadable:
            continue  # Reading the episodes will name the file.


def _where(track: Track, starts: Places) -> str:
    assert track.row_numbers is not None
    rows = some(track.row_numbers[start] for start in starts)
    return f"{track.path} seems to reset without saying so: its observations leap at row {rows}."


def _regular_length(leaps: list[Places], rows: list[int]) -> int | None:
    """A length at whose multiples most leaps lie, and most of whose multiples leap."""
    gaps = Counter(gap for starts in leaps for gap in np.diff(starts, prepend=0).tolist())
    for length in sorted(gap for gap, _ in gaps.most_common(3)):
        hits = sum(int(np.sum(starts % length == 0)) for starts in leaps)
        if hits >= 2 and hits > 0.75 * gaps.total() and 2 * hits > sum((count - 1) // length for count in rows):
            return length
    return None
