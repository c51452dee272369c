"""One episode as one NPZ file of T + 1 arriving rows, which Dreamer-style loaders read too."""

import io
import zipfile
from pathlib import Path

import numpy as np

from reverie.core import Episode
from reverie.data.arrays import Arrays
from reverie.data.npz import open_npz
from reverie.data.rows import Array
from reverie.data.track import Track
from reverie.data.unreadable import Unreadable, blaming
from reverie.errors import ReverieError
from reverie.files import write_atomically

FORMAT_VERSION = 1

_OWN_KEYS = {"action", "reward", "discount", "is_first", "is_last", "is_terminal"}
# Other loaders skip keys that start with this, but slice every key by row; so constants fill a column.
_EXTRA = "log_"
_ESCAPE = "observation:"
_DISTURBANCE = f"{_EXTRA}disturbance:"
VERSION_KEY = f"{_EXTRA}format_version"


def write_episode(path: Path, episode: Episode) -> None:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for key, rows in _to_arrays(episode).items():
            member = io.BytesIO()
            np.lib.format.write_array(member, rows, allow_pickle=False)
            # ZipInfo has a fixed date, so equal episodes give equal files.
            archive.writestr(zipfile.ZipInfo(f"{key}.npy"), member.getvalue(), zipfile.ZIP_DEFLATED, compresslevel=1)
    write_atomically(path, buffer.getvalue())


def read_episode(path: Path) -> Episode:
    return track_in(open_npz(path)).load()


def track_in(arrays: Arrays) -> Track:
    if VERSION_KEY not in arrays:
        raise Unreadable(f"{arrays.path} is not one of Reverie's episodes. Move it elsewhere.")
    with blaming(arrays.path):
        version = int(arrays[VERSION_KEY].read()[0])
        if version <= FORMAT_VERSION:
            return _from_arrays(arrays)
    raise ReverieError(f"{arrays.path} has format version {version}, which is newer than this Reverie. Upgrade it.")


def _to_arrays(episode: Episode) -> dict[str, Array]:
    rows = np.arange(len(episode) + 1)
    is_terminal = (rows == len(episode)) & episode.terminated
    arrays = {_key_of(name): values for name, values in episode.observations.items()}
    arrays |= {_DISTURBANCE + name: values for name, values in episode.disturbances.items()}
    arrays |= {
        "action": np.insert(episode.actions, 0, 0, axis=0),
        "discount": (~is_terminal).astype(np.float32),
        "is_first": rows == 0,
        "is_last": rows == len(episode),
        "is_terminal": is_terminal,
    }
    if episode.rewards is not None:
        arrays["reward"] = np.insert(episode.rewards, 0, 0)
    constants = {
        "format_version": FORMAT_VERSION,
        "action_repeat": episode.action_repeat,
        "dt": episode.dt,
        "task": episode.task,
    }
    extras = {key: np.full(len(rows), value) for key, value in constants.items() if value is not None} | {
        "step": np.minimum(rows * episode.action_repeat, episode.steps),
        "is_trial_start": (rows == 0) & episode.starts_trial,
        "dense_reward": None if episode.dense_rewards is None else np.insert(episode.dense_rewards, 0, 0),
        "player": episode.players,
        "legal_moves": episode.legal_moves,
    }
    return arrays | {_EXTRA + key: values for key, values in extras.items() if values is not None}


def _from_arrays(arrays: Arrays) -> Track:
    count = len(arrays["action"])
    columns = {key: arrays.sized(key, count) for key in arrays.names}
    observed = [key for key in columns if key not in _OWN_KEYS and not key.startswith(_EXTRA)]
    if not observed:
        raise ValueError("it has no observations")

    def extra(name: str) -> Array | None:
        return columns[_EXTRA + name].read() if _EXTRA + name in columns else None

    constants = {name: rows[0].item() for name in ("dt", "action_repeat", "task") if (rows := extra(name)) is not None}
    return Track(
        path=arrays.path,
        observations={key.removeprefix(_ESCAPE): columns[key] for key in observed},
        disturbances={key.removeprefix(_DISTURBANCE): columns[key] for key in columns if key.startswith(_DISTURBANCE)},
        actions=columns["action"][1:],
        rewards=arrays.numbers("reward", count)[1:] if "reward" in columns else None,
        terminated=bool(arrays["is_terminal"].read()[-1]),
        details=constants
        | {
            "steps": int(arrays[f"{_EXTRA}step"].read()[-1]),
            "starts_trial": bool(arrays[f"{_EXTRA}is_trial_start"].read()[0]),
            "dense_rewards": None if (dense := extra("dense_reward")) is None else dense[1:],
            "players": extra("player"),
            "legal_moves": extra("legal_moves"),
        },
    )


def _key_of(observation: str) -> str:
    collides = observation in _OWN_KEYS or observation.startswith((_EXTRA, _ESCAPE))
    return _ESCAPE + observation if collides else observation
