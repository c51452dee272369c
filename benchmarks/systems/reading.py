"""Reading frames into replay, at one size and at ten times that.

It needs an idle machine, and 14 kB of disk for each frame.
"""

import resource
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from jaxtyping import UInt8

import reverie
from benchmarks.common import machine
from benchmarks.common.commands import in_new_process
from benchmarks.common.results import Jobs, Result
from reverie.core import Step
from reverie.replay.windows import Replay

SIDE, EPISODE_ROWS, WINDOW = 64, 500, 50
Layout = Literal["npz", "hdf5"]


def jobs(
    frames: int = 1_000_000, budget_megabytes: int = 500, layout: Layout = "npz", scratch: Path | None = None
) -> Jobs:
    """One layout at both sizes.

    Args:
        frames: The larger size.
        budget_megabytes: Replay's budget of memory.
        layout: One compressed Dreamer file for each episode, or one flat HDF5 file.
        scratch: Where the logs and replay's overflow go. It must be a disk, which a temporary folder may not be.
    """
    return {layout: partial(two_sizes, frames, budget_megabytes, layout, scratch)}


def two_sizes(frames: int, budget_megabytes: int, layout: Layout, scratch: Path | None) -> Result:
    sizes = []
    for count in (frames // 10, frames):
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            # A fresh process for each step, so that the peak of memory is the reader's own.
            in_new_process(write_npz if layout == "npz" else write_hdf5, Path(folder), max(1, count // EPISODE_ROWS))
            sizes.append(in_new_process(measure, Path(folder), budget_megabytes))
    return {"budget_megabytes": budget_megabytes, "sizes": sizes}


def moving_square() -> UInt8[np.ndarray, "rows side side 3"]:
    """A patch of noise over a smooth background, which compresses about as a rendered scene does."""
    rng = np.random.default_rng(0)
    frames = np.tile(np.arange(SIDE, dtype=np.uint8)[:, None, None], (EPISODE_ROWS, 1, SIDE, 3))
    for frame, (top, left) in zip(frames, rng.integers(SIDE - 12, size=(EPISODE_ROWS, 2)), strict=True):
        frame[top : top + 12, left : left + 12] = rng.integers(256, size=(12, 12, 3))
    return frames


def write_npz(folder: Path, episodes: int) -> None:
    zeros = np.zeros(EPISODE_ROWS, np.float32)
    np.savez_compressed(folder / "0.npz", image=moving_square(), action=zeros[:, None], reward=zeros)
    content = (folder / "0.npz").read_bytes()
    for number in range(1, episodes):
        (folder / f"{number}.npz").write_bytes(content)


def write_hdf5(folder: Path, episodes: int) -> None:
    import h5py

    frames, rows = moving_square(), np.arange(episodes * EPISODE_ROWS)
    with h5py.File(folder / "log.h5", "w") as file:
        file.update(actions=np.zeros((len(rows), 1), np.float32), rewards=np.zeros(len(rows), np.float32))
        file["timeouts"] = rows % EPISODE_ROWS == EPISODE_ROWS - 1
        shape = (len(rows), *frames.shape[1:])
        stored = file.create_dataset("observations", shape, np.uint8, chunks=(50, *shape[1:]), compression="lzf")
        for start in rows[::EPISODE_ROWS]:
            stored[start : start + EPISODE_ROWS] = frames


def measure(folder: Path, budget_megabytes: int) -> Result:
    on_disk = sum(file.stat().st_size for file in folder.iterdir())
    replay, frames = Replay(budget_megabytes * 1e6, folder), 0
    started = time.perf_counter()
    episodes = reverie.read_episodes(folder)
    opened = time.perf_counter()
    for episode in episodes:
        rows = np.arange(len(episode) + 1)
        actions, rewards = (np.insert(part, 0, 0, axis=0) for part in (episode.actions, episode.rewards))
        replay.add(Step(episode.observations, actions, rewards, is_first=rows == 0, is_terminal=rows < 0))
        frames += len(rows)
    finished = time.perf_counter()
    replay.read(0, 0, WINDOW)
    replay.close()
    return {
        "frames": frames,
        "file_megabytes": round(on_disk / 1e6),
        "opening_seconds": round(opened - started, 2),
        "seconds": round(finished - started, 2),
        "peak_megabytes": round(machine.peak_megabytes(resource.getrusage(resource.RUSAGE_SELF))),
    }
