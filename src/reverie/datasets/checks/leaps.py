"""Lone steps in which the observations leap, far beyond what a linear model of the log expects."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from reverie.datasets.checks.series import Matrix, columns_of, linear_fit, vectors_of
from reverie.datasets.track import Track

Series = Float[np.ndarray, " rows"]
Places = Int[np.ndarray, " places"]

_NEIGHBOURS, _FITTED_STEPS, _STEPS_AT_ONCE, _LONGEST_DELAY = 3, 4000, 8000, 100
# A leap is this many times its neighbours' errors and the usual error, and this share of the observation's spread.
_STANDS_OUT, _SMALLEST_LEAP = 6, 0.3


class Leaps(NamedTuple):
    """The leaps in one track."""

    rows: Places
    """Where each lands."""
    shares: Float[np.ndarray, " places"]
    """Of the signals that move, those that leap."""
    are_to_start: Bool[np.ndarray, " places"]
    signals: int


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
    flows = [each for each in states if 2 * np.sum(each[steps + 1] != each[steps]) > len(steps)]
    known = [*states, *inputs]
    if not flows or len(steps) < 4 * len(known) or not np.all(np.abs(_at(known, steps)) < 1e100):
        return [Leaps(steps[:0], np.zeros(0), np.zeros(0, bool), len(flows))] * len(tracks)

    def changes(rows: Places) -> Matrix:
        return _at(flows, rows + 1) - _at(flows, rows)

    predict = linear_fit(_at(known, steps), changes(steps))

    def errors(rows: Places) -> Matrix:
        return np.abs(changes(rows) - predict(_at(known, rows)))

    seen = _at(flows, steps)
    spread, extent = seen.std(axis=0), np.ptp(seen, axis=0)
    least_error = np.maximum(_STANDS_OUT * np.quantile(errors(steps), 0.75, axis=0), 1e-6 * spread)
    found = []
    for start in range(0, len(is_inner), _STEPS_AT_ONCE):
        block, now = (np.stack([each[start : start + _STEPS_AT_ONCE + 1] for each in part]) for part in (known, flows))
        missed = np.abs(np.diff(now) - predict(block[:, :-1].T).T) > least_error[:, None]
        found.append(start + np.flatnonzero(missed.any(axis=0)))
    rows = np.concatenate(found)
    rows = rows[is_inner[rows] & (np.abs(changes(rows)) > _SMALLEST_LEAP * spread).any(axis=1)]

    around = np.max([errors(rows + offset) for offset in range(-_NEIGHBOURS, _NEIGHBOURS + 1) if offset], axis=0)
    leap = changes(rows)
    comes_round = np.isclose(extent[:, None], [2 * np.pi, 360], rtol=0.05).any(axis=1) & (np.abs(leap) > 0.8 * extent)
    is_odd = (errors(rows) > np.maximum(least_error, _STANDS_OUT * around)) & ~comes_round
    # A sensor's glitch leaps out and straight back.
    stays = np.minimum(np.abs(leap + changes(rows - 1)), np.abs(leap + changes(rows + 1))) > 0.25 * np.abs(leap)
    is_leap = (is_odd & stays & (np.abs(leap) > _SMALLEST_LEAP * spread)).any(axis=1)
    if is_leap.any():
        is_leap[is_leap] = ~_answer_steps(rows[is_leap], inputs, is_inner)
    rows, shares, leap = rows[is_leap] + 1, is_odd[is_leap].mean(axis=1), leap[is_leap]
    owners = np.searchsorted(edges, rows, "right") - 1
    from_start = np.linalg.norm((_at(flows, rows) - _at(flows, edges[owners])) / spread, axis=1)
    are_to_start = from_start < 0.1 * np.linalg.norm(leap / spread, axis=1)
    places = zip(itertools.starmap(slice, itertools.pairwise(np.searchsorted(rows, edges))), edges, strict=False)
    return [Leaps(rows[own] - start, shares[own], are_to_start[own], len(flows)) for own, start in places]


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
