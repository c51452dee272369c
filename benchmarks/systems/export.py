"""How closely exported policies follow Reverie's own, and how long a call takes.

It needs the export extra, onnxruntime and an idle machine.
"""

import runpy
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

import reverie
from benchmarks.common.results import Jobs, Result
from benchmarks.common.tasks import Task, trained
from reverie.cli.main import main as command


def jobs(run: Path | None = None, steps: int = 2000, episodes: int = 3) -> Jobs:
    """Each run is exported in every format that suits it.

    Args:
        run: A run of your own, in place of two new ones on Pendulum.
        steps: For which those train.
    """
    if run:
        return {str(run): partial(exports_of, run, episodes)}
    return {f"Pendulum-v1 from {kind}": partial(pendulum, kind, steps, episodes) for kind in ("state", "pixels")}


def pendulum(observe: str, steps: int, episodes: int) -> Result:
    with trained(Task("Pendulum-v1", f"--observe {observe} --steps {steps}"), seed=0) as (run, _):
        return exports_of(run, episodes)


def exports_of(run: Path, episodes: int) -> Result:
    with tempfile.TemporaryDirectory() as out:
        result = {name: compare(run, Path(out), name, episodes) for name in formats_of(run)}
    return result | {"steps": reverie.load(run).steps}


def formats_of(run: Path) -> tuple[str, ...]:
    try:
        reverie.load(run).policy(planner="policy")
    except reverie.ReverieError:
        return ("stablehlo",)
    return ("onnx", "stablehlo")


def compare(run: Path, out: Path, format_name: str, episodes: int) -> Result:
    """Reverie's policy drives. The export sees the same observations but recalls its own actions, so errors add."""
    alone = ["--planner", "policy"] if format_name == "onnx" else []
    command(["export", str(run), "--format", format_name, "--out", str(out), *alone])
    exported = runpy.run_path(str(out / f"policy_{format_name}.py"))["Policy"]()
    about, agent, env = exported.about, reverie.load(run), reverie.make_env(run)
    differences: list[list[float]] = []
    seconds: dict[str, list[float]] = {"reverie": [], "export": []}
    for episode in range(episodes):
        # A new policy each time, as Reverie's does not rewind its random stream when it is reset.
        policies = {"reverie": agent.policy(planner=about["planner"]), "export": exported}
        exported.reset()
        (observation, _), reward, ended, gaps = env.reset(seed=episode), 0.0, False, []
        while not ended:
            seen, actions = env.render() if about["observe"] == "pixels" else observation, {}
            for name, policy in policies.items():
                started = time.perf_counter()
                actions[name] = policy.act(seen, reward)
                if len(gaps) % about["action_repeat"] == 0:
                    seconds[name].append(time.perf_counter() - started)
            gaps.append(float(np.max(np.abs(numbers(actions["reverie"]) - numbers(actions["export"])))))
            observation, reward, terminated, truncated, _ = env.step(actions["reverie"])
            ended = terminated or truncated
        differences.append(gaps)
    env.close()
    return {
        "planner": about["planner"],
        "largest_difference": max(map(max, differences)),
        "largest_by_episode": [float(f"{max(gaps):.2g}") for gaps in differences],
        "calls": sum(map(len, differences)),
        "decision_ms": round(1000 * statistics.median(seconds["export"]), 3),
        "reverie_decision_ms": round(1000 * statistics.median(seconds["reverie"]), 3),
        "megabytes": round((out / f"policy.{format_name}").stat().st_size / 1e6, 2),
    }


def numbers(action: Any) -> np.ndarray:
    return np.concatenate([np.ravel(part) for part in jax.tree.leaves(action)], dtype=float)
