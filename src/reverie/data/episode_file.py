"""One episode as one NPZ file of T + 1 arriving rows, which Dreamer-style loaders read too."""

import io
import zipfile
import zlib
from pathlib import Path

import numpy as np
from jaxtyping import Shaped

from reverie.core import Episode
from reverie.errors import ReverieError
from reverie.files import write_atomically

Arrays = dict[str, Shaped[np.ndarray, "rows ..."]]

FORMAT_VERSION = 1
MOST_UNPACKED_BYTES = 4 * 2**30

_OWN_KEYS = {"action", "reward", "discount", "is_first", "is_last", "is_terminal"}
# Other loaders skip keys that start with this, but slice every key by row; so constants fill a column.
_EXTRA = "log_"
_ESCAPE = "observation:"


class UnreadableEpisode(ReverieError):
    """A file that is cut off, foreign or too large. Readers of a folder skip it."""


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
    try:
        arrays = _read_arrays(path)
        version = int(arrays[f"{_EXTRA}format_version"][0])
        if version <= FORMAT_VERSION:
            return _from_arrays(arrays)
    except KeyError as error:
        raise UnreadableEpisode(f"{path} is not one of Reverie's episodes: it has no key {error}") from error
    except (
        *(OSError, EOFError, ValueError, TypeError, IndexError, MemoryError, RuntimeError),
        *(zipfile.BadZipFile, zlib.error, ReverieError),
    ) as error:
        raise UnreadableEpisode(f"{path} cannot be read as an episode: {error}") from error
    raise ReverieError(f"{path} has format version {version}, which is newer than this Reverie. Upgrade it.")


def _read_arrays(path: Path) -> Arrays:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MOST_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to more than the limit of {MOST_UNPACKED_BYTES / 2**30:g} GiB")
        arrays = {}
        for name in archive.namelist():
            with archive.open(name) as member:
                arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member, allow_pickle=False)
        return arrays


def _to_arrays(episode: Episode) -> Arrays:
    rows = np.arange(len(episode) + 1)
    is_terminal = (rows == len(episode)) & episode.terminated
    arrays = {_key_of(name): values for name, values in episode.observations.items()}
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
        "player": episode.players,
        "legal_moves": episode.legal_moves,
    }
    return arrays | {_EXTRA + key: values for key, values in extras.items() if values is not None}


def _from_arrays(arrays: Arrays) -> Episode:
    extras = {key.removeprefix(_EXTRA): rows for key, rows in arrays.items() if key.startswith(_EXTRA)}
    return Episode(
        observations={
            key.removeprefix(_ESCAPE): rows
            for key, rows in arrays.items()
            if key not in _OWN_KEYS and not key.startswith(_EXTRA)
        },
        actions=arrays["action"][1:],
        rewards=arrays["reward"][1:] if "reward" in arrays else None,
        terminated=bool(arrays["is_terminal"][-1]),
        dt=float(extras["dt"][0]) if "dt" in extras else None,
        action_repeat=int(extras["action_repeat"][0]),
        steps=int(extras["step"][-1]),
        starts_trial=bool(extras["is_trial_start"][0]),
        task=int(extras["task"][0]) if "task" in extras else None,
        players=extras.get("player"),
        legal_moves=extras.get("legal_moves"),
    )


def _key_of(observation: str) -> str:
    collides = observation in _OWN_KEYS or observation.startswith((_EXTRA, _ESCAPE))
    return _ESCAPE + observation if collides else observation
