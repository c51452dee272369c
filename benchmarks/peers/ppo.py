"""The ppo preset beside Stable-Baselines3's PPO, for the same steps of HalfCheetah.

It needs an idle machine and the mujoco extra.
"""

import json
import statistics
import subprocess
from functools import partial
from pathlib import Path
from typing import Literal

from benchmarks.common.results import Jobs, Result
from benchmarks.common.tasks import Task, train_and_score
from benchmarks.peers import environment

EPISODES = 10


def jobs(
    seeds: tuple[int, ...] = (20, 21),
    peer_seeds: tuple[int, ...] = (20,),
    setup: Literal["normalised", "defaults"] = "normalised",
    steps: int = 1_000_000,
    peers: Path = environment.DEFAULT_FOLDER,
) -> Jobs:
    """The peer's runs, and then Reverie's.

    Args:
        setup: Of the peer: with VecNormalize, which its manual advises for MuJoCo, or as it comes.
        peers: The peers' virtual environment, which is made on first use.
    """
    task = Task("HalfCheetah-v5", f"--preset ppo --steps {steps}", episodes=EPISODES)
    theirs = {f"peer, {setup}, seed {seed}": partial(peer, peers, setup, steps, seed) for seed in peer_seeds}
    return theirs | {f"ppo, seed {seed}": partial(train_and_score, task, seed) for seed in seeds}


def peer(folder: Path, setup: str, steps: int, seed: int) -> Result:
    command = [*environment.driver(folder, "ppo.py"), *map(str, (setup, steps, seed, EPISODES))]
    answer = json.loads(subprocess.check_output(command, env=environment.variables()))
    return {
        "mean_return": round(statistics.fmean(answer["returns"]), 1),
        "returns": [round(each) for each in answer["returns"]],
        "minutes_taken": round(answer["seconds"] / 60, 2),
        "versions": environment.versions(),
    }
