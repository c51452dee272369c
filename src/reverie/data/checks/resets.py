"""Resets that a table or flat log does not mark: lone steps in which the observations leap."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from reverie.data.checks.series import Series, residuals
from reverie.data.notes import some
from reverie.data.options import spelled

_NEIGHBOURS, _FEWEST_STEPS = 3, 12
# A leap is this many times its neighbours' errors and the usual error, and this share of the observation's spread.
_STANDS_OUT, _SMALLEST_LEAP = 6, 0.3


def unmarked_resets_warning(sample: Sequence[Series]) -> str | None:
    logs = [each for each in sample if each.track.row_numbers is not None and len(each.actions) >= _FEWEST_STEPS]
    if not logs:
        return None
    inputs = np.concatenate([np.hstack([each.states[:-1], each.disturbances[:-1], each.actions]) for each in logs])
    changes = np.concatenate([np.diff(each.states, axis=0) for each in logs])
    # Switches and setpoints leap by nature.
    flows = np.mean(changes != 0, axis=0) > 0.5
    if not flows.any() or len(inputs) < 4 * inputs.shape[1]:
        return None
    is_odd = (_stand_out(np.abs(residuals(inputs, changes))) & ~_wraps(logs, changes))[:, flows]
    leaps = (is_odd & _is_large_and_stays(changes[:, flows])).any(axis=1)
    edges = np.cumsum([len(each.actions) for each in logs])[:-1]
    anywhere = [np.flatnonzero(part) + 1 for part in np.split(leaps, edges)]
    # A bounce changes only velocities.
    mostly = [np.flatnonzero(part) + 1 for part in np.split(leaps & (is_odd.mean(axis=1) > 0.5), edges)]
    length = _regular_length(anywhere, [len(each.states) for each in logs])
    found = [np.arange(length, len(each.states), length) for each in logs] if length else mostly
    # Among many marked episodes, a few irregular leaps are more likely collisions.
    if sum(map(len, found)) <= (0 if length else len(logs) // 4):
        return None
    path = next(each.track.path for each, starts in zip(logs, found, strict=True) if len(starts))
    rows = [
        numbers[start]
        for each, starts in zip(logs, found, strict=True)
        if each.track.path == path and (numbers := each.track.row_numbers) is not None
        for start in starts
    ]
    remedy = (
        f"That is every {length} rows: if so, give episode_length={length} (--episode-length {length})."
        if length
        else f"If so, mark the episodes in the log, or state their length with {spelled('episode_length')}."
    )
    return f"{path} seems to reset without saying so: its observations leap at row {some(rows)}. {remedy}"


def _stand_out(errors: Float[np.ndarray, "steps state"]) -> Bool[np.ndarray, "steps state"]:
    padded, around = np.pad(errors, ((_NEIGHBOURS, _NEIGHBOURS), (0, 0))), np.quantile(errors, 0.75, axis=0)
    for offset in range(2 * _NEIGHBOURS + 1):
        if offset != _NEIGHBOURS:
            around = np.maximum(around, padded[offset : offset + len(errors)])
    return errors > _STANDS_OUT * around


def _is_large_and_stays(changes: Float[np.ndarray, "steps state"]) -> Bool[np.ndarray, "steps state"]:
    """A sensor's glitch leaps out and straight back."""
    padded, size = np.pad(changes, ((1, 1), (0, 0))), np.abs(changes)
    net = np.minimum(np.abs(changes + padded[:-2]), np.abs(changes + padded[2:]))
    return (size > _SMALLEST_LEAP) & (net > 0.25 * size)


def _wraps(logs: Sequence[Series], changes: Float[np.ndarray, "steps state"]) -> Bool[np.ndarray, "steps state"]:
    """Where an angle, in radians or degrees, comes round."""
    extent = np.ptp(np.concatenate([each.states for each in logs]), axis=0)
    is_angle = np.isclose((extent * logs[0].spread)[:, None], [2 * np.pi, 360], rtol=0.05).any(axis=1)
    return is_angle & (np.abs(changes) > 0.8 * extent)


def _regular_length(leaps: list[Int[np.ndarray, " leaps"]], rows: list[int]) -> int | None:
    """A length at whose multiples most leaps lie, and most of whose multiples leap."""
    gaps = Counter(gap for starts in leaps for gap in np.diff(starts, prepend=0).tolist())
    for length in sorted(gap for gap, _ in gaps.most_common(3)):
        hits = sum(int(np.sum(starts % length == 0)) for starts in leaps)
        if hits >= 2 and hits > 0.75 * gaps.total() and 2 * hits > sum((count - 1) // length for count in rows):
            return length
    return None
