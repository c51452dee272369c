"""Checks that need several files: one system, one rate, and one time limit."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from reverie.core import RATE_TOLERANCE
from reverie.datasets.options import with_flag
from reverie.datasets.scan import Notes
from reverie.datasets.track import Track
from reverie.datasets.unreadable import Unreadable
from reverie.errors import ReverieError

_ROUND_LENGTH = 50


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
