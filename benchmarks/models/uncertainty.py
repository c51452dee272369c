"""An ensemble's intervals, its surprise at a fault, its disagreement, and penalties for it.

No result depends on the machine's speed.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import tyro
from scipy.stats import mannwhitneyu

import reverie
from benchmarks.common.results import Jobs, Result
from benchmarks.common.tasks import play
from benchmarks.models.logs import fitted
from reverie.metrics.regression import crps

CONTEXT, HORIZON, TRAINED_SHARE = 10, 10, 0.75
_SENSOR_NOISE, _TORQUE_NOISE = np.array([0.01, 0.01, 0.05]), 0.5
_TRIALS, _TRIAL_ACTIONS = 100, 20


def jobs(
    data: tyro.conf.Positional[Path],
    presets: tuple[str, ...] = ("ensemble",),
    seeds: tuple[int, ...] = (23, 24, 25),
    updates: int = 1000,
) -> Jobs:
    """Each check, for each preset and seed.

    Args:
        data: Holds real-pendulum/ and cascaded-tanks/.
    """
    checks = {
        "intervals, simulated pendulum": simulated_intervals,
        "intervals, real pendulum": partial(real_intervals, data / "real-pendulum/energy_shaping.csv"),
        "intervals, tanks": partial(tank_intervals, data / "cascaded-tanks/cascaded_tanks.csv"),
        "detectors": detectors,
        "planning": planning,
    }
    return {
        f"{name}, {preset}, seed {seed}": partial(check, preset=preset, seed=seed, updates=updates)
        for seed in seeds
        for preset in presets
        for name, check in checks.items()
    }


def simulated_intervals(**fit: Any) -> Result:
    rng = np.random.default_rng(fit["seed"])
    episodes = [swing(rng, 200, is_noisy=True) for _ in range(40)]
    return intervals(episodes[:30], episodes[30:], **fit)


def real_intervals(path: Path, **fit: Any) -> Result:
    (whole,) = reverie.read_episodes(path, actions="torque")
    cut = round(TRAINED_SHARE * len(whole))
    return intervals([whole.part(0, cut)], [whole.part(cut, len(whole))], **fit)


def tank_intervals(path: Path, **fit: Any) -> Result:
    known, new = (reverie.read_episodes(path, actions=f"u{run}", observations=f"y{run}")[0] for run in ("Est", "Val"))
    return intervals([known], [replace(new, observations={"yEst": new.observations["yVal"]})], **fit)


def intervals(known: Sequence[reverie.Episode], new: Iterable[reverie.Episode], **fit: Any) -> Result:
    """The new rows shape neither the weights nor the calibration. The constant spread is the best in hindsight."""
    agent, rows = fitted(without_rewards(known), **fit), []
    for episode in new:
        for now in range(CONTEXT, len(episode) - HORIZON + 1, 3):
            seen, ahead = episode.part(now - CONTEXT, now), episode.part(now, now + HORIZON)
            forecast = agent.predict(seen.observations, seen.actions, ahead.actions)
            later = {name: values[1:] for name, values in ahead.observations.items()}
            columns = forecast.observations, forecast.observations_std, later
            rows.append([np.column_stack([each[name] for name in sorted(later)]) for each in columns])
    mean, std, truth = np.moveaxis(rows, 1, 0)
    errors = truth - mean
    sizes = np.geomspace(0.03, 3, 60)[:, None, None] * np.sqrt(np.mean(errors**2, axis=0))
    covered, own = np.abs(errors) <= 1.645 * std, crps(errors, std).mean(axis=(0, 1))
    by_horizon = np.array([crps(errors, size).mean(axis=0) for size in sizes]).min(axis=0).mean(axis=0)
    one = np.array([crps(errors, size.mean(axis=0)).mean(axis=(0, 1)) for size in sizes]).min(axis=0)
    return {
        "coverage": round(covered.mean(), 3),
        "coverage_by_horizon": covered.mean(axis=(0, 2)).round(3).tolist(),
        "crps_over_best_constant": (own / one).round(3).tolist(),
        "crps_over_best_constant_at_each_horizon": (own / by_horizon).round(3).tolist(),
    }


def detectors(**fit: Any) -> Result:
    """The model knows a pendulum that stays below the horizontal. New states are above it, at the same speeds."""
    rng = np.random.default_rng(fit["seed"])

    def low(actions: int, mass: float = 1.0) -> reverie.Episode:
        while True:
            episode = swing(rng, actions, angle=np.pi + rng.uniform(-1, 1), mass=mass)
            if episode.observations["state"][:, 0].max() <= 0:
                return episode

    agent = fitted(without_rewards([low(100) for _ in range(40)]), **fit)
    trials = [[low(_TRIAL_ACTIONS, mass) for _ in range(_TRIALS)] for mass in (1.0, 2.0)]
    surprises = [[agent.surprise(each.observations, each.actions).mean() for each in kind] for kind in trials]
    areas = {"surprise": area(*surprises)}
    states = [low(3) for _ in range(_TRIALS)], [swing(rng, 3, angle=rng.uniform(-1.3, 1.3)) for _ in range(_TRIALS)]
    forecasts = [[agent.predict(each.observations, each.actions, each.actions[:1]) for each in kind] for kind in states]
    if forecasts[0][0].disagreement is not None:
        areas["disagreement"] = area(*([each.disagreement[0] for each in kind] for kind in forecasts))
    return areas


def planning(**fit: Any) -> Result:
    """Pendulum-v1's mean return by planning in a model of 1,000 random steps, under each penalty for uncertainty."""
    rng, env = np.random.default_rng(fit["seed"]), gymnasium.make("Pendulum-v1")
    episodes = [swing(rng, 100) for _ in range(10)]
    agent = fitted(episodes, action_bounds=(-2, 2), last_layer="preconditioned", calibrate=False, **fit)
    weights = {"neither": {}, "reward_doubt_weight -3": {"reward_doubt_weight": -3}}
    weights |= {"disagreement_weight -3": {"disagreement_weight": -3}} if fit["preset"] == "ensemble" else {}
    policies = {name: agent.policy(**weight) for name, weight in weights.items()}
    return {name: round(np.mean([play(env, policy, seed) for seed in range(10)])) for name, policy in policies.items()}


def swing(
    rng: np.random.Generator, actions: int, angle: float | None = None, mass: float = 1.0, is_noisy: bool = False
) -> reverie.Episode:
    """Pendulum-v1 under random torques. A noisy one has noisy sensors, and a further torque that is not logged."""
    env, torques = gymnasium.make("Pendulum-v1").unwrapped, rng.uniform(-2, 2, (actions, 1))
    env.m, env.state = mass, np.array([rng.uniform(-np.pi, np.pi) if angle is None else angle, rng.uniform(-1, 1)])
    states = [[np.cos(env.state[0]), np.sin(env.state[0]), env.state[1]]]
    steps = [env.step(torque + is_noisy * rng.normal(0, _TORQUE_NOISE)) for torque in torques]
    readings = rng.normal(states + [each[0] for each in steps], is_noisy * _SENSOR_NOISE)
    return reverie.Episode(observations={"state": readings}, actions=torques, rewards=[each[1] for each in steps])


def without_rewards(episodes: Sequence[reverie.Episode]) -> list[reverie.Episode]:
    return [replace(each, rewards=None) for each in episodes]


def area(usual: Sequence[float], unusual: Sequence[float]) -> float:
    """Under the ROC curve."""
    return round(float(mannwhitneyu(unusual, usual).statistic) / len(usual) / len(unusual), 3)
