"""The readers' base class, and how they choose, name and convert the observations among a file's arrays."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from jaxtyping import UInt8

from reverie import pictures
from reverie.datasets.containers.arrays import Array, Arrays, Named, Rows
from reverie.datasets.options import with_flag
from reverie.datasets.scan import Scan, Track
from reverie.errors import ReverieError
from reverie.files import Unreadable
from reverie.names import some

Opened = TypeVar("Opened")

ARRIVING = "a row's action and reward led to that row's observation"
LEAVING = "a row's action is taken at that row's observation, and its reward follows"
KEY_OPTIONS = ("observations", "disturbances", "shift_actions", "dt", "action_repeat")
FLAT_OPTIONS = (*KEY_OPTIONS, "episode_length", "rows", "leaps")
_SAMPLED_BYTES = 2**26


class Format(ABC, Generic[Opened]):
    """One is made for each pass over the sources, so it may remember what earlier files showed."""

    options: ClassVar[tuple[str, ...]] = KEY_OPTIONS
    """The fields of `Reading` that it applies. Any other is refused."""
    name: ClassVar[str]
    keys: ClassVar[tuple[str, ...]]
    """The arrays by which a file is known, unless `matches` is overridden."""
    shifts_actions: ClassVar[bool] = False
    """It applies `shift_actions` itself."""

    def __init__(self, scan: Scan) -> None:
        self.scan = scan

    def matches(self, opened: Any) -> bool:
        """Whether this is its format, by content. `opened` is `Arrays`, a list of `Table`, or a folder's `Path`."""
        return isinstance(opened, Arrays) and all(key in opened for key in self.keys)

    @abstractmethod
    def tracks(self, opened: Opened) -> list[Track]:
        """The episodes in one file."""

    def tracks_across_files(self) -> list[Track]:
        """Called after the last file, for a format whose episodes depend on several files."""
        return []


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
        rows[key] = convert(rows[key], key, scan)
    renamed = {}
    if len(usual) == 1 and (lone := "image" if is_picture(rows[usual[0]]) else "state") not in rows:
        name = usual[0] if usual[0] in reading.disturbances else lone
        # A user may ask for it by either name.
        asked = usual[0] if usual[0] in reading.observations else name
        rows[asked] = rows.pop(usual[0])
        usual, renamed = [asked], {asked: name}
    converted = Arrays(arrays.path, rows, arrays.unusable)
    observed, disturbing = named_keys(converted, usual, scan)
    for key in observed | disturbing:
        converted.sized(key, count)
    return {renamed.get(key, key): value for key, value in observed.items()}, disturbing


def track_of(arrays: Arrays, usual: Sequence[str], count: int, scan: Scan, actions: Rows, reward: Rows | None) -> Track:
    """The `signals` of these arrays, with their actions and rewards."""
    observed, others = signals(arrays, usual, count, scan)
    actions = as_actions(actions)
    return Track(path=arrays.path, observations=observed, disturbances=others, actions=actions, rewards=reward)


def convert(rows: Rows, key: str, scan: Scan) -> Rows:
    """Pictures become uint8. The first file decides a key's range for all, as a dark episode says little of it."""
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
    """From float16, whose sums and squares overflow."""
    return rows.astype(np.float32) if rows.dtype == np.float16 else rows


def rewards_in(arrays: Arrays, key: str, count: int) -> Rows | None:
    if key not in arrays:
        return None
    rows = arrays.numbers(key, count)
    return widen(rows) if rows.dtype.kind == "f" else rows.astype(np.float32)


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


def is_picture(rows: Rows) -> bool:
    """Whether they are uint8 frames with channels last, as the readers give pictures."""
    is_bytes = rows.dtype == np.uint8 and len(rows.row_shape) == 3
    return is_bytes and pictures.height_axis_of(rows.row_shape, pictures.SMALLEST_BYTE_SIDE) == 0


def levels_of(rows: Rows) -> pictures.Range | None:
    """None where the rows are not pictures. A log declares no bounds, so its values decide."""
    shape = rows.row_shape
    if rows.dtype == np.uint8:
        return None if pictures.height_axis_of(shape, pictures.SMALLEST_BYTE_SIDE) is None else (0, 255)
    if rows.dtype.kind == "b" or not len(rows) or pictures.height_axis_of(shape, pictures.SMALLEST_OTHER_SIDE) is None:
        return None
    found = pictures.logged_range_of(rows[: max(1, _SAMPLED_BYTES // rows[:1].nbytes)].read())
    return found if found and (found[0] == 0 or pictures.has_a_pictures_shape(shape)) else None


def as_pictures(rows: Rows, levels: pictures.Range) -> Rows:
    axis = pictures.height_axis_of(rows.row_shape, pictures.SMALLEST_BYTE_SIDE)
    return rows if axis is None or is_picture(rows) else rows.map(functools.partial(_frames, axis + 1, *levels))


def _frames(
    height_axis: int, black: float, white: float, values: Array
) -> UInt8[np.ndarray, "rows height width channels"]:
    frames = np.moveaxis(values, (height_axis, height_axis + 1), (1, 2))
    frames = frames.reshape(*frames.shape[:3], math.prod(frames.shape[3:]))
    if frames.dtype != np.uint8:
        if not np.all(frames <= white if white > 255 else frames < pictures.PAST_UNIT_RANGE * white):
            raise ReverieError(
                f"Frames were taken to lie in [{black:g}, {white:g}], but one reaches {frames.max():g}. "
                "Save them as uint8."
            )
        frames = np.clip(np.rint((frames.astype(np.float32) - black) * (255 / (white - black))), 0, 255)
    return np.ascontiguousarray(frames, np.uint8)
