"""What the benchmarks share: running the command as a user does, and keeping results as they arrive."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import machine

REVERIE = [sys.executable, "-m", "reverie"]


def run_missing(jobs: Mapping[str, Callable[[], dict[str, Any]]], results: Path) -> None:
    """Each result is saved as it arrives and is not measured again. The exit status says whether all meet targets."""
    saved = json.loads(results.read_text()) if results.exists() else {}
    results.parent.mkdir(parents=True, exist_ok=True)
    for name, job in jobs.items():
        if name not in saved:
            result = job()
            # Another process may have saved other results meanwhile.
            saved = (json.loads(results.read_text()) if results.exists() else {}) | {name: result}
            results.write_text(json.dumps(saved, indent=1) + "\n")
        print(name, {key: value for key, value in saved[name].items() if key not in ("machine", "returns")}, flush=True)
    sys.exit(not all(saved[name]["meets_targets"] for name in jobs))


def train_and_score(
    env: str, observe: str, reference_minutes: float, seed: int, episodes: int, factor: float | None = None
) -> dict[str, Any]:
    hardware = machine.describe() | ({"minutes_per_reference_minute": factor} if factor else {})
    minutes = round(reference_minutes * hardware["minutes_per_reference_minute"], 2)
    with tempfile.TemporaryDirectory() as run:
        flags = ["--observe", observe, "--minutes", str(minutes), "--seed", str(seed), "--out", run]
        seconds, megabytes = measure([*REVERIE, "train", env, *flags])
        score, facts = ask("eval", run, "--episodes", str(episodes), "--seed", str(seed)), ask("info", run)
    return {
        "mean_return": round(score["mean_return"], 1),
        "minutes_allowed": minutes,
        "minutes_taken": round(seconds / 60, 2),
        "peak_megabytes": round(megabytes),
        "steps": facts["steps"],
        "updates": facts["updates"],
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
