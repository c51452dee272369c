"""A pendulum that is shown ten pictures of standing upright, with a model that never had a reward."""

import time
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np

import reverie
from benchmarks.common.results import Jobs, Result
from benchmarks.common.tasks import Task, trained

EXAMPLES, EXAMPLE_TILT, UPRIGHT_TILT = 10, 0.1, 0.3
_EXPLORING = "--observe pixels --preset explore --explore-steps 1000000"


def jobs(seeds: tuple[int, ...] = (20,), steps: int = 8000, episodes: int = 20) -> Jobs:
    return {f"seed {seed}": partial(solve, seed, steps, episodes) for seed in seeds}


def solve(seed: int, steps: int, episodes: int) -> Result:
    with trained(Task("Pendulum-v1", f"{_EXPLORING} --steps {steps}"), seed) as (run, usage):
        started = time.monotonic()
        tilts = final_tilts(run, seed, episodes)
    return {
        "share_upright": float(np.mean(np.array(tilts) < UPRIGHT_TILT)),
        "steps": steps,
        "minutes_to_train": round(usage.seconds / 60, 2),
        "seconds_per_episode": round((time.monotonic() - started) / episodes, 1),
        "final_tilts": tilts,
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


def final_tilts(run: Path, seed: int, episodes: int) -> list[float]:
    """In radians. Only the score reads the simulator's state."""
    policy, env, tilts = reverie.load(run).policy(goal=upright_frames(seed)), reverie.make_env(run), []
    for episode in range(episodes):
        env.reset(seed=10_000 * seed + episode)
        policy.reset()
        ended = False
        while not ended:
            state, _, _, ended, _ = env.step(policy.act(env.render()))
        tilts.append(round(abs(float(np.arctan2(state[1], state[0]))), 3))
    return tilts
