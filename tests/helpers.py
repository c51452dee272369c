"""What several test files share."""

import subprocess
import sys
import time

import numpy as np

import reverie
from reverie.core import Batch, Controls, Input, Spec
from reverie.runs.checkpoints import CheckpointFolder

SMALL = {
    "memory_size": 16,
    "hidden_size": 16,
    "optimiser": "adam",
    "batch_size": 4,
    "window": 4,
    "warmup_episodes": 2,
    "updates_per_decision": 1,
    "early_updates": 0,
    "horizon": 3,
    "candidates": 16,
    "elites": 4,
    "policy_candidates": 2,
    "iterations": 2,
}
ADDITIVE = "toys:Additive-v0"
VECTOR_SPEC = Spec((Input("state", "vector", (3,)),), Controls(2))


def train_small(out, env=ADDITIVE, **changes):
    envs = {"envs": 2} if isinstance(env, str) or callable(env) else {}
    return reverie.train(env, out=out, **SMALL | {"action_repeat": 4} | envs | changes)


def train_command(out, *extra):
    flags = [text for name, value in SMALL.items() for text in (f"--{name.replace('_', '-')}", value)]
    return command("train", ADDITIVE, "--out", out, "--action-repeat", 4, "--envs", 2, *flags, *extra)


def command(*arguments):
    return [sys.executable, "-m", "reverie", *map(str, arguments)]


def run_process(arguments, **options):
    return subprocess.run(arguments, capture_output=True, text=True, timeout=600, **options)


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, "the process ended early"
        assert time.monotonic() < deadline
        time.sleep(0.005)


def latest_checkpoint(run):
    return CheckpointFolder(run / "checkpoints").latest()


def learned_arrays(run):
    """Without the calibration, which depends on the tests."""
    return {name: each for name, each in latest_checkpoint(run).arrays.items() if not name.startswith("doubt/")}


def episode_files(run):
    return {file.name: file.read_bytes() for file in (run / "episodes").glob("*.npz")}


def assert_additive(episode, length=7, repeat=4):
    """Every row satisfies x' = x + k a for the k steps executed, and its reward is the sum over them."""
    states = episode.observations["state"]
    held = np.diff(states[:, 2])
    assert held.tolist() == [min(repeat, length - start) for start in range(0, length, repeat)]
    assert episode.steps == length
    np.testing.assert_allclose(states[1:, :2], states[:-1, :2] + held[:, None] * episode.actions, atol=1e-4)
    rewards = held * states[:-1, 0] + held * (held + 1) / 2 * episode.actions[:, 0]
    np.testing.assert_allclose(episode.rewards, rewards, rtol=1e-5, atol=1e-4)


def returns_of(policy, env, episodes, pixels=False):
    totals = []
    for seed in range(episodes):
        (observation, _), reward, ended = env.reset(seed=1000 + seed), None, False
        policy.reset()
        totals.append(0.0)
        while not ended:
            action = policy.act(env.render() if pixels else observation, reward)
            observation, reward, terminated, truncated, _ = env.step(action)
            totals[-1] += reward
            ended = terminated or truncated
    return totals


def random_batch(spec, lengths, seed=0):
    """Windows of these lengths, the first of which starts an episode and the last of which ends one."""
    rng, shape = np.random.default_rng(seed), (max(lengths), len(lengths))
    steps = spec.blank_step(*shape)
    for column in (*steps.observation.values(), steps.action, steps.reward):
        column[:] = rng.uniform(0, 255, column.shape) if column.dtype == np.uint8 else rng.uniform(-1, 1, column.shape)
    steps.taught_reward[:] = steps.reward
    steps.is_first[0, 0] = steps.starts_belief[0, 0] = steps.is_terminal[lengths[-1] - 1, -1] = True
    return Batch(steps, np.arange(shape[0])[:, None] < np.array(lengths))
