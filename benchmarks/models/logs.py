"""Models fitted to public logs, beside linear ARX models, and control from a log alone."""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import tyro

import reverie
from benchmarks.common.results import Jobs, Result
from benchmarks.common.tasks import play

ARX_ORDERS = (2, 5, 10, 20)
CONTEXT, HORIZON = 20, 20
EPISODES = 20


def jobs(data: tyro.conf.Positional[Path], seeds: tuple[int, ...] = (21, 22, 23), minutes: float = 2.0) -> Jobs:
    """One fit for each log and seed.

    Args:
        data: Holds real-pendulum/ and imitation/.
        minutes: For each fit.
    """
    tasks = {
        "sac to energy_shaping": partial(pendulum, data / "real-pendulum", "sac", "energy_shaping"),
        "energy_shaping to sac": partial(pendulum, data / "real-pendulum", "energy_shaping", "sac"),
        "imitation": partial(control, data / "imitation"),
    }
    return {
        f"{name}, seed {seed}": partial(task, seed=seed, minutes=minutes)
        for seed in seeds
        for name, task in tasks.items()
    }


def pendulum(folder: Path, known: str, new: str, **fit: Any) -> Result:
    episodes = (reverie.read_episodes(folder / f"{name}.csv", actions="torque")[0] for name in (known, new))
    return compare(*episodes, **fit)


def compare(known: reverie.Episode, new: reverie.Episode, **fit: Any) -> Result:
    """Root mean squared errors at the last row of forecasts that start at every 20th row."""
    agent, facts = timed_fit([known], **fit)
    names, (outputs, inputs) = list(known.observations), table(new)

    def learned(seen: np.ndarray, actions: np.ndarray) -> np.ndarray:
        forecast = agent.predict(dict(zip(names, seen.T, strict=True)), actions[:CONTEXT], actions[CONTEXT:])
        return np.column_stack([forecast.observations[name] for name in names])

    rivals = {f"ARX {order}": partial(simulate_arx, fit_arx(*table(known), order), order) for order in ARX_ORDERS}
    rivals["last value"] = lambda seen, _: seen[-1:]
    errors = {}
    for name, forecaster in ({"Reverie": learned} | rivals).items():
        squares = []
        for now in range(CONTEXT, len(new) - HORIZON + 1, 20):
            forecast = forecaster(outputs[now - CONTEXT : now + 1], inputs[now - CONTEXT : now + HORIZON])
            squares.append((forecast - outputs[now + 1 :][:HORIZON]) ** 2)
        errors[name] = np.sqrt(np.mean(np.array(squares)[:, -1], axis=0))
    rounded = {name: dict(zip(names, each.round(4).tolist(), strict=True)) for name, each in errors.items()}
    return {"errors": rounded} | facts


def table(episode: reverie.Episode) -> tuple[np.ndarray, np.ndarray]:
    return np.column_stack(list(episode.observations.values())), episode.actions


def regressors(outputs: np.ndarray, inputs: np.ndarray, now: int, order: int) -> np.ndarray:
    return np.concatenate([each[now - order + 1 : now + 1].ravel() for each in (outputs, inputs)] + [[1.0]])


def fit_arx(outputs: np.ndarray, inputs: np.ndarray, order: int) -> np.ndarray:
    rows = [regressors(outputs, inputs, now, order) for now in range(order - 1, len(inputs))]
    return np.linalg.lstsq(np.array(rows), outputs[order:])[0]


def simulate_arx(weights: np.ndarray, order: int, seen: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    outputs = np.vstack([seen, np.zeros((len(inputs) + 1 - len(seen), seen.shape[1]))])
    for now in range(len(seen) - 1, len(inputs)):
        outputs[now + 1] = regressors(outputs, inputs, now, order) @ weights
    return outputs[len(seen) :]


def control(path: Path, **fit: Any) -> Result:
    agent, facts = timed_fit(reverie.read_episodes(path), **fit)
    env, policy = gymnasium.make("Pendulum-v1"), agent.policy()
    returns = [round(play(env, policy, 1000 * fit["seed"] + episode)) for episode in range(EPISODES)]
    return {"mean_return": statistics.fmean(returns), "returns": returns} | facts


def timed_fit(episodes: Any, **fit: Any) -> tuple[Any, Result]:
    started = time.monotonic()
    return fitted(episodes, **fit), {"minutes": fit["minutes"], "seconds": round(time.monotonic() - started)}


def fitted(episodes: Any, **fit: Any) -> Any:
    with tempfile.TemporaryDirectory() as run:
        return reverie.fit(episodes, out=run, **fit)
