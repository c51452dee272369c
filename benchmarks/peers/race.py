"""Time to a score on Pendulum, against SheepRL's DreamerV3 and Stable-Baselines3's SAC.

The rule is the same for all. The clock starts when the training process does, so imports and compilation count,
and nothing is compiled beforehand. The process has every core, plays no test episodes, and saves its weights
about once a second. At the first save after 10 s, and again whenever its time has grown by a tenth, the process
and the clock are paused. Another process then plays the saved weights, without exploration, on 20 episodes whose
starting states are the same for all and are not trained on. The time is that of the first look whose mean return
reaches the target.

Each of a peer's settings races a run of Reverie made just before it. A peer that runs out of time is given the time
of its last look, which makes the ratio a lower bound. It needs an idle machine.
"""

import json
import math
import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.common import machine
from benchmarks.common.commands import COLD, REVERIE
from benchmarks.common.results import Jobs, Result
from benchmarks.peers import environment
from benchmarks.peers.drivers.contract import ENV, SAVE_SECONDS, WEIGHTS
from benchmarks.peers.referee import Contestant, time_to_score

# SheepRL's defaults suit millions of steps on a GPU: large batches, a low rate, a long warm-up and a far horizon.
_SMALL_DREAMER = {
    "algo.per_rank_batch_size": 8,
    "algo.per_rank_sequence_length": 16,
    "algo.optimizer.lr": 1e-3,
    "algo.optimizer.warmup": 100,
    "algo.gamma": 0.97,
    "env.screen_size": 32,
    "algo.horizon": 10,
}
_SMALL_SAC = {
    "learning_rate": 3e-3,
    "batch_size": 128,
    "gamma": 0.98,
    "tau": 0.02,
    "policy_kwargs": {"net_arch": [64, 64]},
    # Products this small gain nothing from a second thread.
    "threads": 1,
}


@dataclass(frozen=True)
class Race:
    peer: str
    driver: str
    target_return: float
    patience: float
    """The peer's time limit, as a multiple of Reverie's time."""
    settings: dict[str, dict[str, Any]]


RACES = {
    "state": Race(
        "Stable-Baselines3's SAC",
        "sac.py",
        target_return=-200,
        patience=10,
        settings={
            "usual": {"learning_rate": 1e-3},
            "small": _SMALL_SAC,
            "small-repeat": _SMALL_SAC | {"action_repeat": 2},
        },
    ),
    "pixels": Race(
        "SheepRL's DreamerV3",
        "dreamer.py",
        target_return=-250,
        patience=22,
        settings={"small-frames": _SMALL_DREAMER},
    ),
}


def jobs(
    seeds: tuple[int, ...] = (20,),
    reverie_minutes: float = 10,
    peer_minutes: float | None = None,
    peers: Path = environment.DEFAULT_FOLDER,
) -> Jobs:
    """One race for each setting of a peer, and each seed.

    Args:
        reverie_minutes: Reverie's time limit.
        peer_minutes: A peer's time limit. By default, 22 times Reverie's time from pixels, and 10 times from state.
        peers: The peers' virtual environment, which is made on first use.
    """
    run = partial(run_race, peers=peers, reverie_minutes=reverie_minutes, peer_minutes=peer_minutes)
    return {
        f"{observe} against {setting}, seed {seed}": partial(run, observe, setting, seed)
        for seed in seeds
        for observe, race in RACES.items()
        for setting in race.settings
    }


def run_race(
    observe: str, setting: str, seed: int, peers: Path, reverie_minutes: float, peer_minutes: float | None
) -> Result:
    race, values = RACES[observe], RACES[observe].settings[setting]
    driver = environment.driver(peers, race.driver)
    # However this ends, no paused trainer may be left behind.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory() as folder:
        print(f"Reverie from {observe}, seed {seed}", file=sys.stderr)
        own = timed(reverie_in(folder, observe, seed), race.target_return, 60 * reverie_minutes)
    # Without a time for Reverie there is no ratio to prove, so the peer gets no longer than it had.
    limit = 60 * peer_minutes if peer_minutes else own["seconds"] * (race.patience if own["reached"] else 1)
    with tempfile.TemporaryDirectory() as folder:
        print(f"{race.peer}, {setting}, seed {seed}, for at most {limit / 60:.1f} minutes", file=sys.stderr)
        peer = timed(peer_in(folder, driver, values, seed), race.target_return, limit)
    ratio = math.floor(100 * peer["seconds"] / own["seconds"]) / 100 if own["reached"] else None
    return {
        "values": values,
        "versions": environment.versions(),
        "ratio": ratio,
        "is_lower_bound": own["reached"] and not peer["reached"],
        "reverie": own,
        "peer": peer,
    }


def timed(contestant: Contestant, target: float, limit_seconds: float) -> Result:
    # A first import reads from the disk, which is no fault of the learner's.
    subprocess.run([*contestant.score, "--help"], stdout=subprocess.DEVNULL, env=contestant.variables, check=True)
    hardware = machine.describe()
    return time_to_score(contestant, target, limit_seconds) | {"machine": hardware}


def reverie_in(folder: str, observe: str, seed: int) -> Contestant:
    flags = ["--observe", observe, "--seed", str(seed), "--out", folder]
    return Contestant(
        [*REVERIE, "train", ENV, *flags, "--test-every", "0", "--checkpoint-seconds", str(SAVE_SECONDS)],
        [
            sys.executable,
            str(environment.DRIVERS / "reverie_policy.py"),
            "score",
            folder,
            "--settings",
            json.dumps(observe),
        ],
        Path(folder, "checkpoints", "*.safetensors"),
        os.environ | COLD,
    )


def peer_in(folder: str, driver: list[str], values: dict[str, Any], seed: int) -> Contestant:
    arguments = [folder, "--settings", json.dumps(values), "--seed", str(seed)]
    train, score = ([*driver, job, *arguments] for job in ("train", "score"))
    return Contestant(train, score, Path(folder, WEIGHTS), environment.variables())
