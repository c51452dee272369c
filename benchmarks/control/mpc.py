"""From a log to a closed loop: the controller on four simulated plants, its C code, and a distilled policy."""

import json
import runpy
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import reverie
from benchmarks.common.plants import Balance, Column, Level, Plant, Reactor, close_loop
from benchmarks.common.results import Jobs, Result
from benchmarks.common.tasks import play
from benchmarks.peers import environment
from reverie.cli.main import main

COLUMN_SETPOINTS = np.array([[96.0, 5.0]] * 20 + [[97.0, 5.0]] * 500)
COLUMN_LOADS = np.repeat([0.0, 0.2], [270, 250])
REACTOR_SETPOINTS = np.repeat([0.877, 0.7, 0.5, 0.35, 0.6, 0.85], 100)


def jobs(seeds: tuple[int, ...] = (21, 22, 23), minutes: float = 2.0) -> Jobs:
    """One fit for each plant and seed, which also draws the log.

    Args:
        minutes: For each fit.
    """
    tasks = {
        "column": column,
        "reactor": reactor,
        "level": partial(regulate, Level, step=0.3, load=8.0),
        "balance": partial(regulate, Balance, step=0.2, load=1.0),
        "student on the column": column_student,
        "student on Pendulum": pendulum_student,
    }
    return {
        f"{name}, seed {seed}": partial(in_folder, task, seed, minutes)
        for seed in seeds
        for name, task in tasks.items()
    }


def in_folder(task: Callable[..., Result], seed: int, minutes: float) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        return task(folder=Path(folder), seed=seed, minutes=minutes) | {"minutes": minutes}


def fitted(plant: type[Plant], out: Path, seed: int, minutes: float, **options: Any) -> Any:
    return reverie.fit(
        plant.log(6000, seed),
        actions=plant.actions,
        action_bounds=plant.bounds,
        out=out,
        seed=seed,
        minutes=minutes,
        **options,
    )


def simulation(agent: Any, plant: type[Plant], seed: int) -> Result:
    run = agent.simulate(reverie.read_episodes(plant.log(2000, 1000 + seed), actions=plant.actions))
    return {key: [round(float(each), 4) for each in getattr(run, key).values()] for key in ("rmse", "coverage")}


def column(folder: Path, seed: int, minutes: float) -> Result:
    agent = fitted(Column, folder / "run", seed, minutes)
    result, controller = simulation(agent, Column, seed), agent.controller(Column.outputs)
    for gain in (0.8, 1.0, 1.2):
        controller.reset()
        outputs, actions, seconds = close_loop(Column(5, gain), controller.act, COLUMN_SETPOINTS, COLUMN_LOADS)
        errors = outputs - COLUMN_SETPOINTS
        result[f"gain {gain}"] = {
            "offset": round(np.abs([errors[210:270].mean(axis=0), errors[-60:].mean(axis=0)]).max(), 4),
            "iae": round(np.abs(errors).sum() * Column.dt / 60, 1),
            "chatter": round(np.abs(np.diff(actions[210:270], axis=0)).mean() / np.ptp(Column.bounds), 4),
            "ms first, median, worst": [
                round(1000 * each, 2) for each in (seconds[0], np.median(seconds), seconds.max())
            ],
        }
    # The setpoint of the bottom composition lies past its limit, so the limit binds.
    limited = agent.controller(Column.outputs, limits={"bottom": (None, 5.15)})
    outputs = close_loop(Column(5), limited.act, COLUMN_SETPOINTS + np.array([0, 0.5]), COLUMN_LOADS).outputs
    return result | {
        "highest bottom": round(outputs[-100:, 1].max(), 3),
        "c": compiled_difference(limited, folder / "c"),
    }


def compiled_difference(controller: Any, folder: Path) -> float:
    sources = [path for path in controller.export(folder) if path.suffix == ".c"]
    subprocess.run(["cc", "-O2", "-o", folder / "example", *sources, "-lm"], check=True)
    return float(subprocess.run([folder / "example"], capture_output=True, text=True).stdout.split()[-4])


def regulate(plant: type[Plant], step: float, load: float, folder: Path, seed: int, minutes: float) -> Result:
    """A step of the setpoint, and then a load."""
    controller, result = fitted(plant, folder, seed, minutes).controller(plant.outputs), {}
    setpoints, loads = plant().true + np.repeat([0, step], [20, 580])[:, None], np.repeat([0, load], 300)
    for gain in (0.8, 1.0, 1.2):
        controller.reset()
        outputs, actions, _ = close_loop(plant(5, gain), controller.act, setpoints, loads)
        result[f"gain {gain}"] = {
            "offset in noises": round(abs((outputs - setpoints)[-60:].mean()) / plant.noise[0], 2),
            "overshoot": round((outputs - setpoints)[20:300].max() / step, 3),
            "chatter": round(np.abs(np.diff(actions[-60:], axis=0)).mean() / np.ptp(plant.bounds), 4),
        }
    return result | {"model": controller.model.describe()}


def reactor(folder: Path, seed: int, minutes: float) -> Result:
    """Beside the same controller on the best linear model, and do-mpc with the true equations."""

    def scores(control: Callable[..., Any]) -> Result:
        outputs, actions, seconds = close_loop(Reactor(5), control, REACTOR_SETPOINTS)
        return {
            "iae": round(np.abs(outputs[:, 0] - REACTOR_SETPOINTS).sum() * Reactor.dt / 60, 4),
            "chatter": round(np.abs(np.diff(actions[260:300], axis=0)).mean() / np.ptp(Reactor.bounds), 4),
            "ms": round(1000 * np.median(seconds), 1),
        }

    controller = fitted(Reactor, folder / "run", seed, minutes).controller("concentration")
    linear = fitted(Reactor, folder / "linear", seed, minutes / 4, identify="linear").controller("concentration")
    command = environment.driver(environment.DEFAULT_FOLDER.with_name("do-mpc"), "do_mpc_reactor.py", "do-mpc.txt")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:

        def ask(reading: np.ndarray, setpoint: float) -> list[float]:
            print(*reading, setpoint, file=peer.stdin, flush=True)
            return [float(peer.stdout.readline())]

        result = {"Reverie": scores(controller.act), "linear": scores(linear.act), "do-mpc": scores(ask)}
    return result | {"model": controller.model.describe()}


def exported(run: Path) -> tuple[Any, Result]:
    started = time.monotonic()
    main(["export", str(run), "--allow-worse"])
    facts = {key: json.loads((run / "export/policy.onnx.json").read_text()).get(key) for key in ("planner", "scores")}
    return runpy.run_path(str(run / "export/policy_onnx.py"))["Policy"](), facts | {
        "seconds": round(time.monotonic() - started)
    }


def kept(scores: dict[str, float]) -> Result:
    share = (scores["ONNX"] - scores["no control"]) / (scores["teacher"] - scores["no control"])
    return {name: round(each, 1) for name, each in scores.items()} | {"kept": round(share, 3)}


def column_student(folder: Path, seed: int, minutes: float) -> Result:
    """The logs have a reward for being near the setpoint. The scores are minus the integral of absolute error."""
    log = Column.log(6000, seed)
    log["reward"] = np.roll(-np.abs(log["top"] - 97) - np.abs(log["bottom"] - 5), -1)
    options = {"actions": Column.actions, "reward": "reward", "action_bounds": Column.bounds}
    teacher = reverie.fit(log, out=folder, seed=seed, minutes=minutes, **options).policy()
    student, facts = exported(folder)

    def score(act: Callable[..., Any]) -> float:
        trace = close_loop(
            Column(5),
            lambda reading, _: act(dict(zip(Column.outputs, reading, strict=True))),
            COLUMN_LOADS,
            COLUMN_LOADS,
        )
        return float(-np.abs(trace.outputs - COLUMN_SETPOINTS[-1]).sum() * Column.dt / 60)

    return (
        kept({"teacher": score(teacher.act), "ONNX": score(student.act), "no control": score(lambda _: [0, 0])}) | facts
    )


def pendulum_student(folder: Path, seed: int, minutes: float) -> Result:
    """Fitted to random play, where the policy gets no practice. The scores are returns over 20 episodes."""
    env, episodes, rng = gymnasium.make("Pendulum-v1"), [], np.random.default_rng(seed)
    for episode in range(40):
        actions = np.repeat(rng.uniform(-2, 2, (40, 1)), 5, axis=0).astype(np.float32)
        first = env.reset(seed=100 * seed + episode)[0]
        states, rewards = zip(*(env.step(action)[:2] for action in actions), strict=True)
        episodes.append(
            reverie.Episode(observations={"state": np.array([first, *states])}, actions=actions, rewards=rewards)
        )
    teacher = reverie.fit(episodes, out=folder, seed=seed, minutes=minutes, action_bounds=(-2, 2)).policy()
    student, facts = exported(folder)
    idle = type("Idle", (), {"reset": lambda _: None, "act": lambda *_: np.zeros(1, np.float32)})()
    policies = {"teacher": teacher, "ONNX": student, "no control": idle}
    return (
        kept(
            {
                name: float(np.mean([play(env, each, 10_000 + number) for number in range(20)]))
                for name, each in policies.items()
            }
        )
        | facts
    )
