"""Pendulum with the default settings, through the commands that a user runs. Needs an idle machine."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Literal

import machine
import tyro

REVERIE = [sys.executable, "-m", "reverie"]
REFERENCE_MINUTES = {"pixels": 3, "state": 1}
LEAST_RETURN = {"pixels": -220, "state": -200}
MOST_MEGABYTES, MOST_HELP_SECONDS, EPISODES = 1500, 0.5, 20


def main(
    seeds: tuple[int, ...] = (20, 21, 22),
    observe: tuple[Literal["pixels", "state"], ...] = ("pixels", "state"),
    results: Path = Path(__file__).parent / "results/pendulum.json",
) -> None:
    """Each result is saved as it arrives and is not measured again; delete the file to start over."""
    saved = json.loads(results.read_text()) if results.exists() else {}
    jobs = {"help": time_help} | {
        f"{kind} seed {seed}": lambda kind=kind, seed=seed: train_and_score(kind, seed)
        for kind in observe
        for seed in seeds
    }
    results.parent.mkdir(parents=True, exist_ok=True)
    for name, job in jobs.items():
        if name not in saved:
            saved[name] = job()
            results.write_text(json.dumps(saved, indent=1) + "\n")
        print(name, {key: value for key, value in saved[name].items() if not isinstance(value, list | dict)})
    sys.exit(not all(saved[name]["meets_targets"] for name in jobs))


def time_help() -> dict[str, Any]:
    seconds = statistics.median(measure([*REVERIE, "--help"])[0] for _ in range(9))
    return {"seconds": round(seconds, 2), "meets_targets": seconds < MOST_HELP_SECONDS}


def train_and_score(observe: str, seed: int) -> dict[str, Any]:
    hardware = machine.describe()
    minutes = round(REFERENCE_MINUTES[observe] * hardware["minutes_per_reference_minute"], 2)
    with tempfile.TemporaryDirectory() as run:
        flags = ["--observe", observe, "--minutes", str(minutes), "--seed", str(seed), "--out", run]
        seconds, megabytes = measure([*REVERIE, "train", "Pendulum-v1", *flags])
        score, facts = ask("eval", run, "--episodes", str(EPISODES), "--seed", str(seed)), ask("info", run)
    return {
        "mean_return": round(score["mean_return"], 1),
        "minutes_allowed": minutes,
        "minutes_taken": round(seconds / 60, 2),
        "peak_megabytes": round(megabytes),
        "steps": facts["steps"],
        "updates": facts["updates"],
        "meets_targets": score["mean_return"] >= LEAST_RETURN[observe]
        and megabytes < MOST_MEGABYTES
        and seconds <= 60 * minutes,
        "machine": hardware,
        "returns": [round(each) for each in score["returns"]],
    }


def measure(command: list[str]) -> tuple[float, float]:
    """Wall seconds and peak resident megabytes, with nothing compiled beforehand."""
    started = time.monotonic()
    cold = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=cold) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return time.monotonic() - started, machine.peak_megabytes(usage)


def ask(*arguments: str) -> Any:
    return json.loads(subprocess.run([*REVERIE, *arguments, "--json"], check=True, stdout=subprocess.PIPE).stdout)


if __name__ == "__main__":
    tyro.cli(main)
