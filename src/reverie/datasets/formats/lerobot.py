"""LeRobot's data sets, of versions 2 and 3: Parquet files of frames, with videos beside them."""

import contextlib
import functools
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from PIL import Image

from reverie.datasets.containers.arrays import Array, Arrays, Rows
from reverie.datasets.formats.base import LEAVING, Format, as_actions, rewards_in, track_of
from reverie.datasets.scan import Track
from reverie.datasets.sources import is_lerobot
from reverie.errors import ReverieError
from reverie.files import Unreadable, file_errors, parse_json
from reverie.names import element_names

_OBSERVATION = "observation."


class LeRobot(Format[Path]):
    name = "a LeRobot data set"

    def matches(self, opened: Any) -> bool:
        return isinstance(opened, Path) and is_lerobot(opened)

    def tracks(self, opened: Path) -> list[Track]:
        import pyarrow
        import pyarrow.parquet

        with file_errors(opened):
            info = parse_json((opened / "meta/info.json").read_bytes())
            places = {
                row["episode_index"]: row
                for file in opened.glob("meta/episodes/*/*.parquet")
                for row in pyarrow.parquet.read_table(file).to_pylist()
            }
            if not (files := sorted(opened.glob("data/*/*.parquet"))):
                raise Unreadable(f"{opened} has no Parquet file in data/. Download the whole data set.")
            frames = pyarrow.concat_tables(map(pyarrow.parquet.read_table, files))
            numbers = frames["episode_index"].to_numpy()
            edges = [0, *np.flatnonzero(np.diff(numbers)) + 1, len(numbers)]
            self.scan.notes.formats[self.name] = LEAVING
            return [
                self._track(opened, info, frames[start:stop], places.get(numbers[start]) or {})
                for start, stop in itertools.pairwise(edges)
            ]

    def _track(self, folder: Path, info: dict[str, Any], frames: Any, place: dict[str, Any]) -> Track:
        count, features, reading = len(frames), info.get("features", {}), self.scan.reading
        columns = Arrays(folder)
        for key in frames.column_names:
            if (rows := _rows_of(folder, frames[key])) is not None:
                columns.rows[key] = rows
        acting = [key for key in columns.rows if re.fullmatch(r"actions?", key)]
        acting = acting or [key for key in columns.rows if key.startswith("action.")] or ["action"]
        videos = [key for key, feature in features.items() if feature.get("dtype") == "video"]
        plain = (*videos, "state", "image")
        usual = [key for key in (*columns.rows, *videos) if key.startswith(_OBSERVATION) or key in plain]
        # A key goes by its name without the prefix, unless the user gives it in full.
        names = {key: key if key in reading.names else key.removeprefix(_OBSERVATION) for key in usual}
        for key in (key for key in videos if not reading.observations or names[key] in reading.names):
            columns.rows[key] = _video(folder, info, key, frames, place)
        observed = columns.select({key: names.get(key, key) for key in (*usual, *reading.names)})
        parts = [as_actions(columns[key]) for key in acting]
        side_by_side = [each.read().reshape(count, -1) for each in parts]
        is_success, is_done = (columns.flags(f"next.{key}", count)[-1] for key in ("success", "done"))
        actions = parts[0] if len(parts) == 1 else Rows.holding(np.hstack(side_by_side))
        rewards = rewards_in(columns, "next.reward", count)
        return replace(
            track_of(observed, list(names.values()), count, self.scan, actions, rewards),
            terminated=bool(is_success or is_done),
            # LeRobot marks every episode's last frame as done.
            may_be_time_limit=not is_success,
            details={"dt": 1 / info["fps"], "action_names": tuple(_action_names(acting, side_by_side, features))},
        )


def _rows_of(folder: Path, column: Any) -> Rows | None:
    first = column[0].as_py()
    if isinstance(first, dict) and first.get("bytes"):
        fetch = functools.partial(_pictures, folder, column)
        return Rows(fetch, 0, len(column), fetch(0, 1).shape[1:], np.dtype(np.uint8))
    values = column.to_numpy()
    while isinstance(values.flat[0], np.ndarray):
        values = np.stack(list(values.flat)).reshape(*values.shape, -1)
    return Rows.holding(values) if values.dtype.kind in "buif" else None


def _pictures(folder: Path, column: Any, start: int, stop: int) -> Array:
    with file_errors(folder):
        files = (io.BytesIO(cell["bytes"]) for cell in column[start:stop].to_pylist())
        return np.stack([np.asarray(Image.open(file, formats=("PNG", "JPEG")).convert("RGB")) for file in files])


def _video(folder: Path, info: dict[str, Any], key: str, frames: Any, place: dict[str, Any]) -> Rows:
    """Version 2 has a file for each episode. Version 3 joins many, and lists where each starts."""
    episode = frames["episode_index"][0].as_py()
    fields = {"video_key": key, "episode_index": episode, "episode_chunk": episode // info.get("chunks_size", 1000)}
    fields |= {name: place.get(f"videos/{key}/{name}", 0) for name in ("chunk_index", "file_index")}
    name = re.sub(r"\{(\w+)(?::(0\dd))?\}", lambda field: format(fields[field[1]], field[2] or ""), info["video_path"])
    if Path(name).is_absolute() or ".." in Path(name).parts or not (folder / name).is_file():
        raise Unreadable(f"{folder} lacks the video {name}. Download it, or name other observations.")
    seconds = place.get(f"videos/{key}/from_timestamp", 0) + frames["timestamp"].to_numpy().astype(float)
    return _frames_of(folder / name, seconds, 0.5 / info["fps"])


def _action_names(keys: list[str], values: list[Array], features: dict[str, Any]) -> Iterator[str]:
    for key, rows in zip(keys, values, strict=True):
        names = features.get(key, {}).get("names") or []
        names = list(itertools.chain(*names.values())) if isinstance(names, dict) else names
        if len(set(names)) == rows.shape[1]:
            yield from (f"{key}.{name}" if len(keys) > 1 else str(name) for name in names)
        elif len(keys) > 1:
            yield from element_names(key, rows.shape[1])


def _frames_of(path: Path, seconds: Float[np.ndarray, " rows"], tolerance: float) -> Rows:
    """A video's frame at each of the rising times, decoded when it is needed."""
    with _open_video(path) as (_, stream):
        shape = (stream.height, stream.width, 3)

    def decode(start: int, stop: int) -> Array:
        wanted, frames, count = seconds[start:stop], np.empty((stop - start, *shape), np.uint8), 0
        with _open_video(path) as (container, stream):
            stream.thread_type = "AUTO"
            container.seek(int(wanted[0] / stream.time_base), stream=stream)
            for frame in container.decode(stream):
                while count < len(wanted) and abs(frame.time - wanted[count]) <= tolerance:
                    frames[count], count = frame.to_ndarray(format="rgb24"), count + 1
                if count == len(wanted):
                    return frames
            raise ValueError(f"it has no frame at {wanted[count]:.3f} s")

    return Rows(decode, 0, len(seconds), shape, np.dtype(np.uint8))


@contextlib.contextmanager
def _open_video(path: Path) -> Iterator[tuple[Any, Any]]:
    try:
        import av
    except ImportError:
        raise ReverieError(f"{path} is a video, which needs PyAV. Run: pip install av") from None
    # Left to guess, FFmpeg would also take a playlist, and fetch whatever it names.
    with file_errors(path), path.open("rb") as file, av.open(file, format="mp4") as container:
        yield container, container.streams.video[0]
