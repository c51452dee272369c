"""Reading frames into replay, at one size and at ten times that: time should be linear, and memory level."""

import json
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, Literal

import machine
import numpy as np
import tyro
from jaxtyping import UInt8

import reverie
from reverie.core import Step
from reverie.replay.buffer import Replay

SIDE, EPISODE_ROWS, WINDOW = 64, 500, 50
Layout = Literal["npz", "hdf5"]


def main(
    frames: int = 1_000_000,
    budget_megabytes: int = 500,
    layout: Layout = "npz",
    scratch: Path | None = None,
    results: Path = Path(__file__).parent / "results/reading.json",
) -> None:
    """Needs an idle machine, and 14 kB of disk for each frame.

    Args:
        frames: The larger size.
        budget_megabytes: Replay's budget of memory.
        layout: One compressed Dreamer file for each episode, or one flat HDF5 file.
        scratch: Where the logs and replay's overflow go. It must be a disk, which /tmp may not be.
        results: The file that keeps the result.
    """
    sizes = []
    for count in (frames // 10, frames):
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            # A fresh process for each step, so that the peak of memory is the reader's own.
            in_new_process(write_npz if layout == "npz" else write_hdf5, Path(folder), max(1, count // EPISODE_ROWS))
            sizes.append(in_new_process(measure, Path(folder), budget_megabytes))
    result = {
        "budget_megabytes": budget_megabytes,
        "sizes": sizes,
        "frames_ratio": round(sizes[1]["frames"] / sizes[0]["frames"], 1),
        "seconds_ratio": round(sizes[1]["seconds"] / sizes[0]["seconds"], 1),
        "machine": machine.describe(),
    }
    saved = json.loads(results.read_text()) if results.exists() else {}
    results.parent.mkdir(parents=True, exist_ok=True)
    results.write_text(json.dumps(saved | {layout: result}, indent=1) + "\n")
    json.dump(result, sys.stdout, indent=1)


def in_new_process(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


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


def measure(folder: Path, budget_megabytes: int) -> dict[str, Any]:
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


if __name__ == "__main__":
    tyro.cli(main)
