"""Two processes with a core each beside one with one core, each with the same batch.

It needs Linux and two idle cores.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.common.commands import REVERIE, ask
from benchmarks.common.results import Jobs, Result


def jobs(observe: str = "pixels", seeds: tuple[int, ...] = (20, 21, 22), steps_each: int = 6000) -> Jobs:
    return {f"{observe}, seed {seed}": partial(compare, observe, seed, steps_each) for seed in seeds}


def compare(observe: str, seed: int, steps_each: int) -> Result:
    one, two = (train(count, observe, seed, steps_each) for count in (1, 2))
    # Two processes go at the pace of the slower core, and two cores of one machine slow each other.
    with ThreadPoolExecutor(2) as threads:
        apart = [
            each["frames_per_second"] for each in threads.map(partial(train, 1, observe, seed, steps_each), (0, 1))
        ]
    gain, most = (round(each / one["frames_per_second"], 2) for each in (two["frames_per_second"], 2 * min(apart)))
    return {"one": one, "two": two, "gain": gain, "gain_with_no_exchange": most}


def train(count: int, observe: str, seed: int, steps_each: int, first_core: int = 0) -> Result:
    """Frames are the rows that updates learn from, from the first row of losses to the last. Collecting counts."""
    with socket.create_server(("127.0.0.1", 0)) as server, tempfile.TemporaryDirectory() as run:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        server.close()
        flags = ["--observe", observe, "--seed", seed, "--steps", count * steps_each, "--test-every", 0, "--out", run]
        flags += ["--batch-per", "replica", "--coordinator", address, "--num-processes", count]
        processes = []
        for rank, core in enumerate(sorted(os.sched_getaffinity(0))[first_core:][:count]):
            command = ["taskset", "-c", core, *REVERIE, "train", "Pendulum-v1", *flags, "--process-id", rank]
            processes.append(subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL))
        statuses = [process.wait() for process in processes]
        if any(statuses):
            sys.exit("Training failed")
        rows = [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]
        settings, score = ask("info", run)["settings"], ask("eval", run, "--episodes", 20, "--seed", seed)
    first, *_, last = (row for row in rows if "loss/latent" in row)
    per_second = (last["updates"] - first["updates"]) / (last["seconds"] - first["seconds"])
    return {
        "frames_per_second": round(per_second * count * settings["batch_size"] * settings["window"]),
        "steps": last["step"],
        "updates": last["updates"],
        "seconds_after_compiling": round(last["seconds"] - first["seconds"], 1),
        "mean_return": round(score["mean_return"], 1),
    }
