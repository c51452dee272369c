"""The frames of a video file, decoded when they are needed."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from reverie.datasets.containers.rows import Array, Rows
from reverie.datasets.unreadable import file_errors
from reverie.errors import ReverieError

Seconds = Float[np.ndarray, " rows"]


def frames_of(path: Path, seconds: Seconds, tolerance: float) -> Rows:
    """A row for each of the rising times."""
    with file_errors(path), path.open("rb") as file, _open(path, file) as container:
        stream = container.streams.video[0]
        shape = (stream.height, stream.width, 3)
    fetch = functools.partial(_decode, path, seconds, tolerance, shape)
    return Rows(fetch, 0, len(seconds), shape, np.dtype(np.uint8))


def _open(path: Path, file: Any) -> Any:
    try:
        import av
    except ImportError:
        raise ReverieError(f"{path} is a video, which needs PyAV. Run: pip install av") from None
    # Left to guess, FFmpeg would also take a playlist, and fetch whatever it names.
    return av.open(file, format="mp4")


def _decode(path: Path, seconds: Seconds, tolerance: float, shape: tuple[int, ...], start: int, stop: int) -> Array:
    wanted, frames, count = seconds[start:stop], np.empty((stop - start, *shape), np.uint8), 0
    with file_errors(path), path.open("rb") as file, _open(path, file) as container:
        stream = container.streams.video[0]
        stream.thread_type = "AUTO"
        container.seek(int(wanted[0] / stream.time_base), stream=stream)
        for frame in container.decode(stream):
            while count < len(wanted) and abs(frame.time - wanted[count]) <= tolerance:
                frames[count], count = frame.to_ndarray(format="rgb24"), count + 1
            if count == len(wanted):
                return frames
        raise ValueError(f"it has no frame at {wanted[count]:.3f} s")
