"""Minari data sets, through Minari's own storage classes."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from reverie.datasets.containers.arrays import Array, Arrays, Rows
from reverie.datasets.formats.base import LEAVING, Format, is_picture, rewards_in, track_of
from reverie.datasets.scan import Track
from reverie.datasets.sources import is_minari
from reverie.envs.spaces.nesting import join_keys, leaves_of
from reverie.errors import ReverieError
from reverie.files import Unreadable, file_errors
from reverie.pictures import CENTRED_WHITES


class Minari(Format[Path]):
    name = "a Minari data set"

    def matches(self, opened: Any) -> bool:
        return isinstance(opened, Path) and is_minari(opened)

    def tracks(self, opened: Path) -> list[Track]:
        storage, taken = _storage(opened), self.scan.rows_taken.get(str(opened), 0)
        tracks = [self._track(opened, storage, number) for number in range(taken, storage.total_episodes)]
        self.scan.rows_taken[str(opened)] = taken + len(tracks)
        self.scan.notes.formats[self.name] = LEAVING
        return tracks

    def _track(self, path: Path, storage: Any, number: int) -> Track:
        # Minari tells an episode's shapes only by reading it. The arrays are let go, and read again when needed.
        parts, notes = _episode(path, storage, number), self.scan.notes

        def lazily(key: str) -> Rows:
            def fetch(start: int, stop: int) -> Array:
                return _episode(path, storage, number)[key][start:stop].copy()

            return Rows(fetch, 0, len(parts[key]), parts[key].shape[1:], parts[key].dtype)

        keys = {key.removeprefix("observations."): key for key in parts if key.startswith("observations")}
        observed = Arrays.holding(path, {name: parts[key] for name, key in keys.items()})
        observed.rows.update({name: lazily(keys[name]) for name in observed.rows})
        count, terminated = len(parts["actions"]), bool(parts["terminations"][-1:].any())
        is_whole = any(len(rows) > count for rows in observed.rows.values())
        declared = {join_keys(keys) or "observations": space for keys, space in leaves_of(storage.observation_space)}
        for key, rows in observed.rows.items():
            if not _may_hold_pictures(declared.get(key)):
                self.scan.ranges[key, rows.row_shape, rows.dtype.str] = None
        rewards = rewards_in(Arrays(path, {"rewards": lazily("rewards")}), "rewards", count)
        track = track_of(observed, observed.names, count + is_whole, self.scan, lazily("actions"), rewards)
        if len(declared) == 1:
            declared = dict.fromkeys(track.observations | track.disturbances, *declared.values())
        if getattr(storage, "jpeg_encoding", True) and any(map(is_picture, track.observations.values())):
            notes.remark("Minari may store pictures as JPEG, in which case they are not exact.")
        details = {"action_space": storage.action_space, "observation_spaces": declared}
        return replace(track, terminated=terminated, details=details)


def _may_hold_pictures(space: spaces.Space[Any] | None) -> bool:
    """An unbounded Box may, as its bounds say nothing."""
    if not isinstance(space, spaces.Box):
        return space is None
    is_uniform = np.ptp(space.low) == np.ptp(space.high) == 0 if space.is_bounded() else False
    return not space.is_bounded() or (is_uniform and (space.high.max() >= 255 or space.high.max() in CENTRED_WHITES))


def _storage(path: Path) -> Any:
    try:
        from minari.dataset.minari_storage import MinariStorage

        with file_errors(path):
            # Without them, Minari would import and run whatever the data set names as its environment.
            if not {"observation_space", "action_space"} <= MinariStorage.read_raw_metadata(path).keys():
                raise Unreadable(f"{path} does not state its spaces. Save the data set again with a current Minari.")
            return MinariStorage.read(path)
    except ImportError as error:
        remedy = "'minari[arrow]'" if "arrow" in str(error) else "'minari[hdf5]'"
        raise ReverieError(f"{path} is a Minari data set, which needs an extra. Run: pip install {remedy}") from None


@functools.lru_cache(maxsize=1)
def _episode(path: Path, storage: Any, number: int) -> dict[str, Array]:
    with file_errors(path):
        (stored,) = storage.get_episodes([number])
        actions = list(_arrays_in("actions", stored["actions"]).values())
        if any(values.dtype.kind not in "buif" for values in actions):
            raise Unreadable(f"{path} has actions that are not numbers. Save them as numbers.")
        side_by_side = actions[0] if len(actions) == 1 else np.hstack([each.reshape(len(each), -1) for each in actions])
        plain = {key: np.asarray(stored[key]) for key in ("rewards", "terminations")}
        return _arrays_in("observations", stored["observations"]) | plain | {"actions": side_by_side}


def _arrays_in(name: str, value: Any) -> dict[str, Array]:
    """Sorted and named as an environment's nested keys are."""
    return {join_keys(path): np.asarray(part) for path, part in sorted(dict(leaves_of(value, path=(name,))).items())}
