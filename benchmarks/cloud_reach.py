"""Reaching in three dimensions, seen only as a point cloud of a table, a hand and a target."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import tyro
from measuring import Result, commit, run_missing, train_and_score

STEPS, EPISODES = 16_000, 20
# The share of the way from standing still to moving straight at the target that counts as learned.
LEAST_PROGRESS = 0.8


class CloudReach(gymnasium.Env):
    """The hand is a ball and the target a rod, each of its own shade. Points are drawn afresh and shuffled."""

    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (128, 4)), gymnasium.spaces.Box(-1, 1, (3,))
    speed, length = 0.1, 30

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        (self.hand, self.target), self.time = self.np_random.uniform(-0.6, 0.6, (2, 3)), 0
        return self.cloud(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.hand, self.time = np.clip(self.hand + self.speed * action, -0.7, 0.7), self.time + 1
        return self.cloud(), -float(np.linalg.norm(self.hand - self.target)), False, self.time == self.length, {}

    def cloud(self) -> np.ndarray:
        rng = self.np_random
        directions = rng.normal(size=(48, 3))
        ball = self.hand + 0.2 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
        rod = self.target + rng.uniform(-1, 1, (32, 3)) * [0.02, 0.02, 0.25]
        table = rng.uniform([-1, -1, -1], [1, 1, -0.98], (48, 3))
        shades = np.repeat([0, 1, -1], [len(ball), len(rod), len(table)])
        return rng.permutation(np.column_stack([np.vstack([ball, rod, table]), shades])).astype(np.float32)


def main(
    seeds: tuple[int, ...] = (20, 21, 22), results: Path = Path(__file__).parent / "results/cloud_reach.json"
) -> None:
    """Each result is saved as it arrives and is not measured again. No score depends on the machine's speed."""
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    run_missing({f"seed {seed}": partial(solve, seed) for seed in seeds}, results)


def solve(seed: int) -> Result:
    flags = ["--point-clouds", "state", "--steps", str(STEPS), "--test-every", "0"]
    result = train_and_score("cloud_reach:CloudReach-v0", "state", None, seed, EPISODES, flags=flags)
    still, best = scripted(0), scripted(1)
    is_learned = result["mean_return"] >= still + LEAST_PROGRESS * (best - still)
    return result | {"standing_still": still, "straight_there": best, "meets_targets": is_learned, "commit": commit()}


def scripted(effort: float, episodes: int = 500) -> float:
    env, total = CloudReach(), 0.0
    for episode in range(episodes):
        env.reset(seed=episode)
        total += sum(
            env.step(effort * np.clip((env.target - env.hand) / env.speed, -1, 1))[1] for _ in range(env.length)
        )
    return round(total / episodes, 1)


gymnasium.register("CloudReach-v0", CloudReach)

if __name__ == "__main__":
    tyro.cli(main)
