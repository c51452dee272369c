"""Choosing and naming observations among a file's arrays."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from reverie.datasets.containers.arrays import Arrays
from reverie.datasets.containers.rows import Array, Rows
from reverie.datasets.options import with_flag
from reverie.datasets.pictures import as_pictures, is_picture, levels_of
from reverie.datasets.scan import Scan
from reverie.datasets.track import Track
from reverie.datasets.unreadable import Unreadable
from reverie.names import some

Named = dict[str, Rows]


def cut(named: Named, span: slice) -> Named:
    return {key: rows[span] for key, rows in named.items()}


def named_keys(arrays: Arrays, usual: Sequence[str], scan: Scan) -> tuple[Named, Named]:
    """Observations and disturbances: the keys that the user names, or else the usual ones."""
    reading = scan.reading
    for name in (*reading.observations, *reading.disturbances):
        if name not in arrays:
            raise Unreadable(f"{arrays.path} has no observation {name!r}. Choose from {some(arrays.rows, 30)}.")
    observed = reading.observations or [key for key in usual if key not in reading.disturbances]
    if not observed:
        raise Unreadable(f"{arrays.path} has no array left to observe. Name one with {with_flag('observations')}.")
    if unused := [key for key in arrays.rows if key not in (*observed, *reading.disturbances) and key in usual]:
        scan.notes.drop(f"the keys that were not named: {some(unused, 12)}")
    return {key: arrays[key] for key in observed}, {key: arrays[key] for key in reading.disturbances}


def signals(arrays: Arrays, usual: Sequence[str], count: int, scan: Scan) -> tuple[Named, Named]:
    """As `named_keys`, for other tools' files: pictures are recognised, and a lone observation gets its usual name.

    `arrays` holds only what could be observed. Each that is used must have `count` rows.
    """
    reading, rows = scan.reading, dict(arrays.rows)
    if not reading.observations and not any(key in rows for key in usual):
        for key in usual:
            arrays[key]  # Raises, saying why the key cannot be used.
    for key, what in arrays.unusable.items():
        scan.notes.drop(f"the key {key}, which is {what}")
    usual = [key for key in usual if key in rows]
    if aside := [key for key in rows if key not in (*usual, *reading.names)]:
        scan.notes.drop(f"the keys that are not observations: {some(aside, 12)}")
    for key in rows.keys() & {*(reading.observations or usual), *reading.disturbances, *usual[:1]}:
        rows[key] = tidy(rows[key], key, scan)
    if len(usual) == 1 and (lone := "image" if is_picture(rows[usual[0]]) else "state") not in rows:
        name = usual[0] if usual[0] in reading.disturbances else lone
        # A user may ask for it by either name.
        asked = usual[0] if usual[0] in reading.observations else name
        rows[asked] = rows.pop(usual[0])
        observed, disturbing = _sized(Arrays(arrays.path, rows, arrays.unusable), [asked], count, scan)
        return {name if key == asked else key: value for key, value in observed.items()}, disturbing
    return _sized(Arrays(arrays.path, rows, arrays.unusable), usual, count, scan)


def track_of(arrays: Arrays, usual: Sequence[str], count: int, scan: Scan, actions: Rows, reward: Rows | None) -> Track:
    """The `signals` of these arrays, with their actions and rewards."""
    observed, others = signals(arrays, usual, count, scan)
    actions = as_actions(actions)
    return Track(path=arrays.path, observations=observed, disturbances=others, actions=actions, rewards=reward)


def tidy(rows: Rows, key: str, scan: Scan) -> Rows:
    """What the first file shows about a key holds for the rest, as a dark episode says little of its range."""
    seen = (key, rows.row_shape, rows.dtype.str)
    if seen not in scan.ranges:
        scan.ranges[seen] = levels_of(rows)
    if (levels := scan.ranges[seen]) is None:
        return widen(rows)
    pictures = as_pictures(rows, levels)
    if pictures is not rows:
        scan.converted[pictures.row_shape] = levels
        before, after = ("x".join(map(str, each.row_shape)) for each in (rows, pictures))
        scan.notes.remark(f"{key} is a picture of {before} in [{levels[0]:g}, {levels[1]:g}], read as {after}.")
    return pictures


def widen(rows: Rows) -> Rows:
    """Sums and squares of float16 overflow."""
    return rows.map(_as_float32) if rows.dtype == np.float16 else rows


def rewards_in(arrays: Arrays, key: str, count: int) -> Rows | None:
    if key not in arrays:
        return None
    rows = arrays.numbers(key, count)
    return widen(rows) if rows.dtype.kind == "f" else rows.map(_as_float32)


def as_actions(rows: Rows) -> Rows:
    """A continuous action always has a feature axis. A discrete one stays as it was saved."""
    is_flat = rows.dtype.kind == "f" and not rows.row_shape
    return widen(rows.map(lambda values: values[:, None]) if is_flat else rows)


def on_unit_scale(track: Track, scan: Scan) -> Track:
    if track.actions.dtype.kind != "f":
        return track
    scan.notes.remark("The actions are clipped to ±1, which stands for the bounds of the environment's actions.")
    actions = track.actions.map(lambda samples: np.clip(samples, -1, 1))
    return replace(track, actions=actions, details=track.details | {"has_unit_actions": True})


def _sized(arrays: Arrays, usual: Sequence[str], count: int, scan: Scan) -> tuple[Named, Named]:
    observed, disturbing = named_keys(arrays, usual, scan)
    for key in observed | disturbing:
        arrays.sized(key, count)
    return observed, disturbing


def _as_float32(values: Array) -> Array:
    return values.astype(np.float32)
