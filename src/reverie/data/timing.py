"""From timestamps to a period: reporting uneven ones, and resampling on request."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from reverie.data.notes import some
from reverie.data.options import spelled
from reverie.data.rows import Rows
from reverie.data.scan import Scan
from reverie.data.track import Track
from reverie.errors import ReverieError

MOST_RESAMPLED_ROWS = 20_000_000
# A step counts as uneven when it is this far from the period, as a share of it.
_UNEVEN = 0.25
_LONG_GAP = 10


def timed(tracks: Sequence[Track], scan: Scan) -> list[Track]:
    """One file's tracks, with their `dt`."""
    if not tracks or tracks[0].times is None:
        return list(tracks)
    steps = np.concatenate([np.diff(_times(track)) for track in tracks])
    rows = np.concatenate([np.asarray(track.row_numbers)[1:] for track in tracks])
    path, wanted = tracks[0].path, scan.reading.resample
    if np.any(steps < 0) or not steps.any():
        problem = f"goes back at row {some(rows[steps < 0])}" if steps.any() else "never moves"
        problem = (
            f"{path}: time {problem}. Put the rows in order; or, if episodes start there, "
            f"give {spelled('episode')} or {spelled('episode_length')}."
        )
        if wanted or scan.reading.time:
            raise ReverieError(problem)
        scan.notes.warn(problem)
        steps, rows = steps[steps >= 0], rows[steps >= 0]
        if not steps.any():
            return list(tracks)
    period = _period(steps, max(np.abs(_times(track)).max() for track in tracks))
    if wanted:
        scan.notes.remark(f"Resampled to {wanted:g} s a row: observations are interpolated, and actions held.")
        if np.any(gaps := steps > _LONG_GAP * max(wanted, period)):
            scan.notes.warn(
                f"{path}: resampling fills gaps of up to {steps.max():.4g} s, before row {some(rows[gaps])}, with "
                f"straight lines. If recording stopped there, mark the parts with {spelled('episode')}."
            )
        return [_resampled(track, wanted) for track in tracks]
    if np.any(uneven := np.abs(steps - period) > _UNEVEN * period):
        shortest, longest = steps[uneven].min(), steps[uneven].max()
        lasting = f"{longest:.4g}" if shortest == longest else f"{shortest:.4g} to {longest:.4g}"
        scan.notes.warn(
            f"{path} has uneven timestamps: the period is {period:.4g} s, but {uneven.sum():,} of {len(steps):,} steps "
            f"took {lasting} s (before row {some(rows[uneven])}). "
            f"Rows are taken as evenly spaced; give {spelled('resample')} to make them so."
        )
    return [replace(track, details={"dt": period}) for track in tracks]


def _times(track: Track) -> Float[np.ndarray, " rows"]:
    assert track.times is not None
    return track.times


def _period(steps: Float[np.ndarray, " steps"], latest: float) -> float:
    """The median step, or the mean under a clock too coarse to tell rows apart, without its rounding noise."""
    period = float(np.median(steps) or steps.mean())
    shortest = (float(f"{period:.{digits}g}") for digits in range(1, 18))
    return next(rounded for rounded in shortest if abs(rounded - period) <= 2 * np.spacing(latest))


def _resampled(track: Track, period: float) -> Track:
    # Dates lose their last digits in float64, and an action must not be held a row too long for that.
    slack = 1e-6 * period + 2 * np.spacing(np.abs(_times(track)).max())
    times = _times(track) - _times(track)[0]
    count = (times[-1] + slack) // period + 1
    if count > MOST_RESAMPLED_ROWS:
        raise ReverieError(
            f"Resampling {track.path} to {period:g} s gives {count:,.0f} rows, and the limit is "
            f"{MOST_RESAMPLED_ROWS:,}. Give a longer period, in seconds."
        )
    grid = period * np.arange(int(count))
    before = np.searchsorted(times, grid + slack, "right") - 1
    rewards = None
    if track.rewards is not None:
        # A reward is spread over its step, so the return stays what it was.
        earned = np.concatenate([[0], np.cumsum(track.rewards[: len(track)].read())])
        rewards = Rows.holding(np.diff(np.interp(grid, times, earned)))
    return replace(
        track,
        observations={
            key: Rows.holding(np.interp(grid, times, rows.read())) for key, rows in track.observations.items()
        },
        disturbances={key: Rows.holding(rows.read()[before]) for key, rows in track.disturbances.items()},
        actions=Rows.holding(track.actions.read()[np.minimum(before[:-1], len(track) - 1)]),
        rewards=rewards,
        row_numbers=np.asarray(track.row_numbers)[before],
        times=grid,
        details={"dt": period},
    )
