"""A pendulum that is shown ten pictures of standing upright, with a model that never had a reward."""

import tempfile
import time
from functools import partial
from pathlib import Path

import gymnasium
import machine
import numpy as np
import tyro
from measuring import REVERIE, Result, commit, measure, run_missing

import reverie

EXAMPLES, EXAMPLE_TILT, UPRIGHT_TILT, LEAST_SHARE = 10, 0.1, 0.3, 0.8
_EXPLORING = ["--observe", "pixels", "--preset", "explore", "--explore-steps", "1000000"]


def main(
    seeds: tuple[int, ...] = (20, 21, 22),
    steps: int = 8000,
    episodes: int = 20,
    results: Path = Path(__file__).parent / "results/goals.json",
) -> None:
    """Each result is saved as it arrives and is not measured again; delete the file to start over."""
    run_missing({f"seed {seed}": partial(solve, seed, steps, episodes) for seed in seeds}, results)


def solve(seed: int, steps: int, episodes: int) -> Result:
    hardware = machine.describe()
    with tempfile.TemporaryDirectory() as run:
        usage = measure(
            [*REVERIE, "train", "Pendulum-v1", *_EXPLORING, "--steps", str(steps), "--seed", str(seed), "--out", run]
        )
        started = time.monotonic()
        tilts = final_tilts(Path(run), seed, episodes)
    upright = float(np.mean(np.array(tilts) < UPRIGHT_TILT))
    return {
        "share_upright": upright,
        "meets_targets": upright >= LEAST_SHARE,
        "steps": steps,
        "minutes_to_train": round(usage.seconds / 60, 2),
        "seconds_per_episode": round((time.monotonic() - started) / episodes, 1),
        "final_tilts": tilts,
        "machine": hardware,
        "commit": commit(),
    }


def upright_frames(seed: int) -> list[np.ndarray]:
    """As a camera would catch them: a little off the vertical, with the arrow of some torque."""
    env, rng, frames = gymnasium.make("Pendulum-v1", render_mode="rgb_array"), np.random.default_rng(seed), []
    env.reset(seed=seed)
    for _ in range(EXAMPLES):
        env.unwrapped.state = np.array([rng.uniform(-EXAMPLE_TILT, EXAMPLE_TILT), 0.0])
        env.unwrapped.last_u = rng.uniform(-1, 1)
        frames.append(env.render())
    return frames


def final_tilts(run: Path, seed: int, episodes: int, **planning: int) -> list[float]:
    """In radians. Only the score reads the simulator's state."""
    policy, env, tilts = reverie.load(run).policy(goal=upright_frames(seed), **planning), reverie.make_env(run), []
    for episode in range(episodes):
        env.reset(seed=10_000 * seed + episode)
        policy.reset()
        ended = False
        while not ended:
            state, _, _, ended, _ = env.step(policy.act(env.render()))
        tilts.append(round(abs(float(np.arctan2(state[1], state[0]))), 3))
    return tilts


if __name__ == "__main__":
    tyro.cli(main)
