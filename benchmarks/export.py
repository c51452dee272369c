"""How closely exported policies follow Reverie's own, and how long a call takes. Needs an idle machine."""

import json
import runpy
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Literal

import jax
import machine
import numpy as np
import tyro

import reverie
from reverie.cli.main import main as command

MOST_DIFFERENCE = 1e-4


def main(
    run: Path | None = None,
    observe: tuple[Literal["pixels", "state"], ...] = ("state", "pixels"),
    steps: int = 2000,
    episodes: int = 3,
    results: Path = Path(__file__).parent / "results/export.json",
) -> None:
    """Measures a given run, or else trains on Pendulum for `steps` from each of `observe`."""
    saved = json.loads(results.read_text()) if results.exists() else {}
    met = True
    for kind in [None] if run else observe:
        with tempfile.TemporaryDirectory() as scratch:
            folder = run or reverie.train("Pendulum-v1", observe=str(kind), steps=steps, out=Path(scratch, "run")).run
            result = {name: compare(folder, Path(scratch), name, episodes) for name in formats_of(folder)}
            settings, trained_steps = json.loads((folder / "settings.json").read_text()), reverie.load(folder).steps
        meets = all(each["largest_difference"] <= MOST_DIFFERENCE for name, each in result.items() if name == "onnx")
        name, met = f"{settings['env']} from {settings['observe']}", met and meets
        saved[name] = result | {"steps": trained_steps, "meets_targets": meets, "machine": machine.describe()}
        results.parent.mkdir(parents=True, exist_ok=True)
        results.write_text(json.dumps(saved, indent=1) + "\n")
        print(name, json.dumps(result, indent=1))
    sys.exit(not met)


def formats_of(run: Path) -> tuple[str, ...]:
    try:
        reverie.load(run).policy(planner="policy")
    except reverie.ReverieError:
        return ("stablehlo",)
    return ("onnx", "stablehlo")


def compare(run: Path, out: Path, format_name: str, episodes: int) -> dict[str, Any]:
    """Reverie's policy drives. The export sees the same observations but recalls its own actions, so errors add."""
    command(["export", str(run), "--format", format_name, "--out", str(out)])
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


if __name__ == "__main__":
    tyro.cli(main)
