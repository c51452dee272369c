"""Resets that a table or flat log does not mark. Certain ones start an episode, and uncertain ones are an error.

They show as leaps: single steps that move the observations far more than a linear model of the log predicts.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from reverie.datasets.checks.series import MOST_EPISODES, Matrix, columns_of, linear_fit, vectors_of
from reverie.datasets.options import with_flag
from reverie.datasets.scan import Scan, Track
from reverie.errors import ReverieError
from reverie.files import Unreadable
from reverie.names import some

_FEWEST_STEPS, _STEPS_PER_FIT = 12, 100_000
Series = Float[np.ndarray, " rows"]
Places = Int[np.ndarray, " places"]

_NEIGHBOURS, _FITTED_STEPS, _STEPS_AT_ONCE, _LONGEST_DELAY = 3, 4000, 8000, 100
# A leap is this many times its neighbours' errors and the usual error, and this share of the observation's spread.
_STANDS_OUT, _SMALLEST_LEAP = 6, 0.3


class Leaps(NamedTuple):
    """The leaps in one track."""

    rows: Places
    """The row after each leap."""
    shares: Float[np.ndarray, " places"]
    """Of the signals that move, those that leap."""
    are_to_start: Bool[np.ndarray, " places"]
    """Whether each returns to the track's first state."""
    signals: int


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
    batches = np.cumsum([0, *map(len, tracks[:-1])]) // _STEPS_PER_FIT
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


def leaps_in(tracks: Sequence[Track]) -> list[Leaps]:
    """For tracks of one layout. Leaps that answer a step of an input are left out."""
    edges = np.cumsum([0, *(len(track) + 1 for track in tracks)])
    states = _end_to_end([columns_of(vectors_of(track), len(track) + 1) for track in tracks])
    inputs = _end_to_end([_inputs_of(track) for track in tracks])
    # The first and last rows are left alone, as a logger's own start and stop show there.
    is_inner = np.ones(edges[-1] - 1, bool)
    is_inner[np.clip(edges[:, None] + np.arange(-_NEIGHBOURS - 1, _NEIGHBOURS), 0, len(is_inner) - 1)] = False
    steps = np.flatnonzero(is_inner)
    steps = np.random.default_rng(0).choice(steps, _FITTED_STEPS) if len(steps) > _FITTED_STEPS else steps
    # Switches and setpoints leap by nature.
    moving = [each for each in states if 2 * np.sum(each[steps + 1] != each[steps]) > len(steps)]
    known = [*states, *inputs]
    if not moving or len(steps) < 4 * len(known) or not np.all(np.abs(_at(known, steps)) < 1e100):
        return [Leaps(steps[:0], np.zeros(0), np.zeros(0, bool), len(moving))] * len(tracks)

    def changes(rows: Places) -> Matrix:
        return _at(moving, rows + 1) - _at(moving, rows)

    predict = linear_fit(_at(known, steps), changes(steps))

    def errors(rows: Places) -> Matrix:
        return np.abs(changes(rows) - predict(_at(known, rows)))

    seen = _at(moving, steps)
    spread, extent = seen.std(axis=0), np.ptp(seen, axis=0)
    least_error = np.maximum(_STANDS_OUT * np.quantile(errors(steps), 0.75, axis=0), 1e-6 * spread)
    found = []
    for start in range(0, len(is_inner), _STEPS_AT_ONCE):
        block, now = (np.stack([each[start : start + _STEPS_AT_ONCE + 1] for each in part]) for part in (known, moving))
        missed = np.abs(np.diff(now) - predict(block[:, :-1].T).T) > least_error[:, None]
        found.append(start + np.flatnonzero(missed.any(axis=0)))
    rows = np.concatenate(found)
    rows = rows[is_inner[rows] & (np.abs(changes(rows)) > _SMALLEST_LEAP * spread).any(axis=1)]

    around = np.max([errors(rows + offset) for offset in range(-_NEIGHBOURS, _NEIGHBOURS + 1) if offset], axis=0)
    leap = changes(rows)
    wraps_around = np.isclose(extent[:, None], [2 * np.pi, 360], rtol=0.05).any(axis=1) & (np.abs(leap) > 0.8 * extent)
    is_odd = (errors(rows) > np.maximum(least_error, _STANDS_OUT * around)) & ~wraps_around
    # A sensor's glitch leaps out and straight back.
    stays = np.minimum(np.abs(leap + changes(rows - 1)), np.abs(leap + changes(rows + 1))) > 0.25 * np.abs(leap)
    is_leap = (is_odd & stays & (np.abs(leap) > _SMALLEST_LEAP * spread)).any(axis=1)
    if is_leap.any():
        is_leap[is_leap] = ~_answer_steps(rows[is_leap], inputs, is_inner)
    rows, shares, leap = rows[is_leap] + 1, is_odd[is_leap].mean(axis=1), leap[is_leap]
    owners = np.searchsorted(edges, rows, "right") - 1
    from_start = np.linalg.norm((_at(moving, rows) - _at(moving, edges[owners])) / spread, axis=1)
    are_to_start = from_start < 0.1 * np.linalg.norm(leap / spread, axis=1)
    places = zip(itertools.starmap(slice, itertools.pairwise(np.searchsorted(rows, edges))), edges, strict=False)
    return [Leaps(rows[own] - start, shares[own], are_to_start[own], len(moving)) for own, start in places]


def _inputs_of(track: Track) -> list[Series]:
    actions = [np.append(column, column[-1]) for column in columns_of([track.actions], len(track))]
    return actions + columns_of(track.disturbances.values(), len(track) + 1)


def _end_to_end(tracks: list[list[Series]]) -> list[Series]:
    whole = (parts[0] if len(parts) == 1 else np.concatenate(parts) for parts in zip(*tracks, strict=True))
    return [each.astype(float, copy=False) for each in whole]


def _at(columns: list[Series], rows: Places) -> Matrix:
    return np.column_stack([column[rows] for column in columns])


def _answer_steps(
    leaps: Places, inputs: list[Series], is_inner: Bool[np.ndarray, " steps"]
) -> Bool[np.ndarray, " places"]:
    """Which leaps come after an input's step, at a delay at which its other steps of that size bring leaps too."""
    answers = np.zeros(len(leaps), bool)
    for values in inputs:
        changes = np.diff(values)
        sizes = np.abs(changes) * (np.abs(changes) > _STANDS_OUT * np.median(np.abs(changes)))
        # A controller's output leaps at a reset too, but then it drifts back.
        if np.std(np.cumsum(np.where(sizes > 0, 0, changes))) > 0.3 * values.std():
            continue
        for delay in range(-1, _LONGEST_DELAY):
            before = sizes[np.maximum(leaps - delay, 0)]
            follows = before > 0
            if follows.any() and np.sum(sizes[is_inner] >= np.median(before[follows])) <= 2 * follows.sum():
                answers |= follows
    return answers
