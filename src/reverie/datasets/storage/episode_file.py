"""An NPZ file of an episode's T + 1 arriving rows, or of several in turn. Dreamer-style loaders read it too."""

import io
import itertools
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from reverie.datasets.containers.arrays import Array, Arrays
from reverie.datasets.containers.npz import open_npz
from reverie.datasets.scan import Track
from reverie.episode import Episode
from reverie.errors import ReverieError
from reverie.files import Unreadable, file_errors, write_atomically

FORMAT_VERSION = 1

_OWN_KEYS = {"action", "reward", "discount", "is_first", "is_last", "is_terminal"}
# Other loaders skip keys that start with this, but slice every key by row; so constants fill a column.
_EXTRA = "log_"
_ESCAPE = "observation:"
_DISTURBANCE = f"{_EXTRA}disturbance:"
_CONSTANTS = ("action_repeat", "dt", "task")
_FLAGS = ("is_partial", "lacks_last_observation", "has_unit_actions")
_ACTION_NAME = f"{_EXTRA}action:"
# For each field of Episode, its key and its first row. A reward has none in row 0.
_SERIES = {"dense_rewards": ("dense_reward", 1), "players": ("player", 0), "legal_moves": ("legal_moves", 0)}
_OPTIONAL = (*_CONSTANTS, *_FLAGS, "dense_reward", "player", "legal_moves")
VERSION_KEY = f"{_EXTRA}format_version"


def write_episode(path: Path, *episodes: Episode) -> None:
    """Several must have the same observations and extras."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for key, rows in _to_arrays(episodes).items():
            member = io.BytesIO()
            np.lib.format.write_array(member, rows, allow_pickle=False)
            # ZipInfo has a fixed date, so equal episodes give equal files.
            archive.writestr(zipfile.ZipInfo(f"{key}.npy"), member.getvalue(), zipfile.ZIP_DEFLATED, compresslevel=1)
    write_atomically(path, buffer.getvalue())


def read_episode(path: Path) -> Episode:
    """For a file of one."""
    return tracks_in(open_npz(path))[0].load()


def episodes_in(path: Path) -> list[Episode]:
    return [track.load() for track in tracks_in(open_npz(path))]


def tracks_in(arrays: Arrays) -> list[Track]:
    if VERSION_KEY not in arrays:
        raise Unreadable(f"{arrays.path} is not one of Reverie's episodes. Move it elsewhere.")
    with file_errors(arrays.path):
        version = int(arrays[VERSION_KEY].read()[0])
        if version <= FORMAT_VERSION:
            return _from_arrays(arrays.with_texts(arrays.texts))
    raise ReverieError(f"{arrays.path} has format version {version}, which is newer than this Reverie. Upgrade it.")


def _to_arrays(episodes: Sequence[Episode]) -> dict[str, Array]:
    first, lengths = episodes[0], np.array([len(episode) + 1 for episode in episodes])
    starts = np.cumsum(lengths) - lengths

    def of_each(field: str) -> Array:
        return np.repeat([getattr(episode, field) for episode in episodes], lengths)

    def join(field: str) -> Array | None:
        return None if getattr(first, field) is None else np.concatenate([getattr(each, field) for each in episodes])

    def arriving(field: str) -> Array | None:
        return None if (rows := join(field)) is None else np.insert(rows, starts - np.arange(len(starts)), 0, axis=0)

    rows = np.arange(lengths.sum()) - np.repeat(starts, lengths)
    is_last = rows == np.repeat(lengths - 1, lengths)
    is_terminal = is_last & of_each("terminated")
    keys = {_key_of(name): name for name in first.observations}
    keys |= {_DISTURBANCE + name: name for name in first.disturbances}
    recorded = [episode.observations | episode.disturbances for episode in episodes]
    arrays: dict[str, Array | None] = {
        **{key: np.concatenate([each[name] for each in recorded]) for key, name in keys.items()},
        "action": arriving("actions"),
        "discount": (~is_terminal).astype(np.float32),
        "is_first": rows == 0,
        "is_last": is_last,
        "is_terminal": is_terminal,
        "reward": arriving("rewards"),
    }
    extras = {
        "format_version": np.full(len(rows), FORMAT_VERSION),
        **{name: of_each(name) for name in _CONSTANTS if getattr(first, name) is not None},
        "step": np.minimum(rows * np.repeat([each.action_repeat or 1 for each in episodes], lengths), of_each("steps")),
        "is_trial_start": (rows == 0) & of_each("starts_trial"),
        **{name: of_each(name) for name in _FLAGS if any(getattr(each, name) for each in episodes)},
        "dense_reward": arriving("dense_rewards"),
        "player": join("players"),
        "legal_moves": join("legal_moves"),
    }
    arrays |= {_ACTION_NAME + name: np.full(len(rows), place) for place, name in enumerate(first.action_names)}
    arrays |= {_EXTRA + key: values for key, values in extras.items()}
    return {key: values for key, values in arrays.items() if values is not None}


def _from_arrays(arrays: Arrays) -> list[Track]:
    count = len(arrays["action"])
    columns = {key: arrays.sized(key, count) for key in arrays.names}
    observed = [key for key in columns if key not in _OWN_KEYS and not key.startswith(_EXTRA)]
    if not observed:
        raise ValueError("it has no observations")
    disturbing = [key for key in columns if key.startswith(_DISTURBANCE)]
    extras = {name: columns[_EXTRA + name].read() for name in _OPTIONAL if _EXTRA + name in columns}
    naming = sorted((columns[key][:1].read().item(), key) for key in columns if key.startswith(_ACTION_NAME))
    action_names = tuple(key.removeprefix(_ACTION_NAME) for _, key in naming)
    steps, starts_trial = arrays[f"{_EXTRA}step"].read(), arrays[f"{_EXTRA}is_trial_start"].read()
    rewards = arrays.numbers("reward", count) if "reward" in columns else None
    is_terminal = arrays["is_terminal"].read()

    def track(start: int, stop: int) -> Track:
        rows, moves = slice(start, stop), slice(start + 1, stop)
        return Track(
            path=arrays.path,
            observations={key.removeprefix(_ESCAPE): columns[key][rows] for key in observed},
            disturbances={key.removeprefix(_DISTURBANCE): columns[key][rows] for key in disturbing},
            actions=columns["action"][moves],
            rewards=None if rewards is None else rewards[moves],
            terminated=bool(is_terminal[stop - 1]),
            details={"action_repeat": None, "action_names": action_names}
            | {name: extras[name][start].item() for name in (*_CONSTANTS, *_FLAGS) if name in extras}
            | {field: extras[name][start + lag : stop] for field, (name, lag) in _SERIES.items() if name in extras}
            | {"steps": int(steps[stop - 1]), "starts_trial": bool(starts_trial[start])},
        )

    later = np.flatnonzero(arrays["is_first"].read()[1:]) + 1
    return list(itertools.starmap(track, itertools.pairwise([0, *later.tolist(), count])))


def _key_of(observation: str) -> str:
    collides = observation in _OWN_KEYS or observation.startswith((_EXTRA, _ESCAPE))
    return _ESCAPE + observation if collides else observation
