"""Time to a score on Pendulum and walker-walk, against SheepRL's DreamerV3, Stable-Baselines3's SAC and SBX.

The rule is the same for all. The clock starts when the training process does, so imports and compilation count,
and nothing is compiled beforehand, except in the warm race. The process has every core, plays no test episodes, and
saves its weights about once a second. Whenever its time has grown by a tenth, the process and the clock are paused.
Another process then plays the saved weights, without exploration, on episodes whose starting states are the same for
all and are not trained on. The time is that of the first look whose mean return reaches the target.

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
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.common import machine
from benchmarks.common.commands import COLD, REVERIE
from benchmarks.common.results import Jobs, Result
from benchmarks.peers import environment
from benchmarks.peers.drivers.contract import PENDULUM, SAVE_SECONDS, WALKER, WEIGHTS
from benchmarks.peers.referee import Contestant, Goal, time_to_score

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
_SMALL_SBX = {
    "algorithm": "SAC",
    "action_repeat": 2,
    "envs": 8,
    "gradient_steps": 4,
    "policy_delay": 2,
    "n_steps": 3,
    "learning_starts": 1000,
    "learning_rate": 2e-3,
    "batch_size": 128,
    "gamma": 0.98,
    "tau": 0.02,
    "ent_coef": "auto_0.1",
    "policy_kwargs": {"net_arch": [128, 128], "layer_norm": True},
}


@dataclass(frozen=True)
class Race:
    peer: str
    driver: str
    goal: Goal
    patience: float
    """The peer's time limit, as a multiple of Reverie's time."""
    settings: dict[str, dict[str, Any]]
    env: str = PENDULUM
    observe: str = "state"
    first_look: float = 10
    """In seconds. Nobody reaches the goal sooner."""
    is_warm: bool = False
    """Reverie has compiled its code in a run of another seed."""
    requirements: str = "requirements.txt"


RACES = {
    "state": Race(
        "Stable-Baselines3's SAC",
        "sac.py",
        Goal(-200, best=0, episodes=20),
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
        Goal(-250, best=0, episodes=20),
        patience=22,
        settings={"small-frames": _SMALL_DREAMER},
        observe="pixels",
    ),
    "walker": Race(
        "SBX",
        "sbx_walker.py",
        Goal(800, best=1000, episodes=5),
        patience=3,
        settings={"small": _SMALL_SBX},
        env=WALKER,
        first_look=45,
        requirements="sbx.txt",
    ),
}
RACES["warm"] = replace(RACES["state"], settings={"small": _SMALL_SAC}, first_look=4, is_warm=True)


def jobs(
    seeds: tuple[int, ...] = (20,),
    reverie_minutes: float = 10,
    peer_minutes: float | None = None,
    peers: Path = environment.DEFAULT_FOLDER,
) -> Jobs:
    """One race for each setting of a peer, and each seed.

    Args:
        reverie_minutes: Reverie's time limit.
        peer_minutes: A peer's time limit. By default, from 3 to 22 times Reverie's time, by the race.
        peers: The peers' virtual environment, which is made on first use. SBX gets one beside it.
    """
    run = partial(run_race, peers=peers, reverie_minutes=reverie_minutes, peer_minutes=peer_minutes)
    return {
        f"{name} against {setting}, seed {seed}": partial(run, race, setting, seed)
        for seed in seeds
        for name, race in RACES.items()
        for setting in race.settings
    }


def run_race(
    race: Race, setting: str, seed: int, peers: Path, reverie_minutes: float, peer_minutes: float | None
) -> Result:
    values, is_shared = race.settings[setting], race.requirements == Race.requirements
    peers = peers if is_shared else peers.with_name(Path(race.requirements).stem)
    driver = environment.driver(peers, race.driver, race.requirements)
    # However this ends, no paused trainer may be left behind.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory() as folder:
        print(f"Reverie on {race.env} from {race.observe}, seed {seed}", file=sys.stderr)
        own = timed(reverie_in(Path(folder), race, seed), race, 60 * reverie_minutes)
    # Without a time for Reverie there is no ratio to prove, so the peer gets no longer than it had.
    limit = 60 * peer_minutes if peer_minutes else own["seconds"] * (race.patience if own["reached"] else 1)
    with tempfile.TemporaryDirectory() as folder:
        print(f"{race.peer}, {setting}, seed {seed}, for at most {limit / 60:.1f} minutes", file=sys.stderr)
        peer = timed(peer_in(folder, driver, values, seed), race, limit)
    ratio = math.floor(100 * peer["seconds"] / own["seconds"]) / 100 if own["reached"] else None
    return {
        "values": values,
        "versions": environment.versions(race.requirements),
        "ratio": ratio,
        "is_lower_bound": own["reached"] and not peer["reached"],
        "reverie": own,
        "peer": peer,
    }


def timed(contestant: Contestant, race: Race, limit_seconds: float) -> Result:
    # A first import reads from the disk, which is no fault of the learner's.
    subprocess.run([*contestant.score, "--help"], stdout=subprocess.DEVNULL, env=contestant.variables, check=True)
    hardware = machine.describe()
    return time_to_score(contestant, race.goal, race.first_look, limit_seconds) | {"machine": hardware}


def reverie_in(folder: Path, race: Race, seed: int) -> Contestant:
    train, run = [*REVERIE, "train", race.env, "--observe", race.observe, "--test-every", "0"], folder / "run"
    variables = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    variables |= {"XDG_CACHE_HOME": str(folder / "cache")} if race.is_warm else COLD
    if race.is_warm:
        flags = ["--seed", str(seed + 1), "--steps", "2000", "--out", str(folder / "earlier")]
        subprocess.run([*train, *flags], env=variables, stdout=subprocess.DEVNULL, check=True)
    score = [sys.executable, str(environment.DRIVERS / "reverie_policy.py"), "score", str(run)]
    return Contestant(
        [*train, "--seed", str(seed), "--out", str(run), "--checkpoint-seconds", str(SAVE_SECONDS)],
        [*score, "--settings", json.dumps(race.observe)],
        run / "checkpoints/*.safetensors",
        variables,
    )


def peer_in(folder: str, driver: list[str], values: dict[str, Any], seed: int) -> Contestant:
    arguments = [folder, "--settings", json.dumps(values), "--seed", str(seed)]
    train, score = ([*driver, job, *arguments] for job in ("train", "score"))
    return Contestant(train, score, Path(folder, WEIGHTS), environment.variables() | COLD)
