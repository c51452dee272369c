"""Kills `train` and `fit` at random moments, and checks that no finished episode is lost or doubled.

The environment keeps two ledgers of serial numbers: the episodes that it has ended, and those after which it has been
reset, which Reverie has therefore taken in. All of the second must be stored, and none that is not in the first.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import reverie
from benchmarks.common.commands import REVERIE
from benchmarks.common.results import Jobs, Result

_SMALL = ["--hidden-size", "16"]
_SMALL_MODEL = [*_SMALL, "--memory-size", "8", "--window", "4", "--batch-size", "4", "--checkpoint-seconds", "0.05"]
FLAGS = {
    "fast": [*_SMALL_MODEL, "--updates-per-decision", "0.1", "--test-every", "0", "--planner", "policy"],
    "ppo": ["--preset", "ppo", *_SMALL, "--checkpoint-seconds", "0.05", "--test-every", "0"],
}
_LONGEST_LIFE, _PATIENCE = 1.5, 600


class Ledgered(gymnasium.Env[Any, Any]):
    """Short episodes, each of which shows its serial number and its clock."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (4,)), gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, folder: str) -> None:
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        self.ended, self.handed_over = (os.open(Path(folder, name), flags) for name in ("ended", "handed_over"))
        self.serial, self.time, self.length = np.zeros(3, np.float32), 0, -1

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if self.time == self.length:
            os.write(self.handed_over, self.serial.tobytes())
        self.serial = (np.frombuffer(os.urandom(6), np.uint16) / 2**16).astype(np.float32)
        self.time, self.length = 0, length_of(self.serial)
        return np.append(self.serial, np.float32(0)), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.time += 1
        if self.time == self.length:
            os.write(self.ended, self.serial.tobytes())
        return np.append(self.serial, np.float32(self.time / 32)), float(action[0]), self.time == self.length, False, {}


def length_of(serial: Any) -> int:
    return 3 + int(20 * serial[0])


def jobs(kills: int = 200, seed: int = 0) -> Jobs:
    """One series of kills for each command.

    Args:
        kills: In all, shared evenly among fast, ppo and fit.
    """
    shares = {name: len(range(place, kills, 3)) for place, name in enumerate(("fast", "ppo", "fit"))}
    checks = {"fast": partial(training, "fast"), "ppo": partial(training, "ppo"), "fit": fitting}
    return {name: partial(check, shares[name], random.Random(seed)) for name, check in checks.items()}


def training(preset: str, kills: int, rng: random.Random) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        run, ended = Path(folder, "run"), Path(folder, "ended")
        command = [*REVERIE, "train", f"{__name__}:Ledgered", "--out", str(run)]
        command += ["--env-kwargs", json.dumps({"folder": folder})]
        faults = Counter[str]()
        for kill in range(kills):
            kill_after_progress([*command, *FLAGS[preset]], ended, rng)
            # Reading puts leftovers in place. Every other time, that is left to the resume.
            if kill % 2 or kill == kills - 1:
                counts = audit(Path(folder))
                faults |= Counter({name: counts[name] for name in ("lost", "doubled", "wrong")})
            if kill % 10 == 9 and kill < kills - 1:
                # A resume reads every episode, so a fresh start keeps the benchmark short.
                faults.update(stored=counts["stored"], unconfirmed=counts["unconfirmed"])
                for path in Path(folder).iterdir():
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
        faults.update(stored=counts["stored"], unconfirmed=counts["unconfirmed"])
    found = {name: faults[name] for name in ("stored", "lost", "doubled", "wrong", "unconfirmed")}
    return {"kills": kills, **found}


def audit(folder: Path) -> dict[str, int]:
    """`unconfirmed` episodes ended in the environment, and were being written when the kill came."""
    ended, handed_over = (
        {row.tobytes() for row in np.fromfile(folder / name, np.float32).reshape(-1, 3)}
        for name in ("ended", "handed_over")
    )
    rows = [episode.observations["state"] for episode in reverie.read_episodes(folder / "run") if episode.terminated]
    stored = Counter(each[0, :3].tobytes() for each in rows)
    is_whole = [np.array_equal(each[:, 3] * 32, np.arange(length_of(each[0]) + 1)) for each in rows]
    return {
        "stored": len(rows),
        "lost": len(handed_over - stored.keys()),
        "doubled": len(rows) - len(stored),
        "wrong": len(stored.keys() - ended) + is_whole.count(False),
        "unconfirmed": len(ended - handed_over - stored.keys()),
    }


def fitting(kills: int, rng: random.Random) -> Result:
    """The logs gain a file before every tenth call, so kills also meet a fit that takes in more data."""
    with tempfile.TemporaryDirectory() as folder:
        logs, run, rows, faults = Path(folder, "logs"), Path(folder, "run"), 0, 0
        logs.mkdir()
        command = [*REVERIE, "fit", str(logs), "--actions", "u", "--out", str(run), "--updates", "1000000"]
        for kill in range(kills):
            if kill % 10 == 0:
                rows += write_log(logs / f"{kill}.csv", kill)
            kill_after_progress([*command, *_SMALL_MODEL, "--buckets", "1"], run / "metrics.jsonl", rng)
            held_out = reverie.read_episodes(run / "test_episodes")
            latest = reverie.load(run, checkpoint="latest")
            distinct = {each.actions.tobytes() for each in held_out}
            faults += latest.steps + sum(map(len, held_out)) != rows or len(distinct) != len(held_out)
    return {"kills": kills, "rows": rows, "kills_after_which_rows_were_lost_or_doubled": faults}


def write_log(path: Path, seed: int) -> int:
    actions = np.random.default_rng(seed).uniform(-1, 1, 1001)
    readings = np.convolve(np.insert(actions, 0, 0), 0.8 ** np.arange(50))[: len(actions)]
    np.savetxt(path, np.column_stack([actions, readings]), delimiter=",", header="u,y", comments="")
    return len(actions) - 1


def kill_after_progress(command: list[str], growing: Path, rng: random.Random) -> None:
    def size() -> int:
        return growing.stat().st_size if growing.exists() else 0

    before, deadline = size(), time.monotonic() + _PATIENCE
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while size() <= before and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(rng.uniform(0, _LONGEST_LIFE))
        has_failed = process.poll() is not None or size() <= before
        process.kill()
        said = process.communicate()[1]
    if has_failed or "Warning" in said:
        sys.exit(f"A resume failed or found damage:\n{said[-2000:]}")
