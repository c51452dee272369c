"""Running named measurements, and keeping their results as they arrive."""

import json
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import reverie
from benchmarks.common import machine

Result = dict[str, Any]
Jobs = Mapping[str, Callable[[], Result]]

_ROOT = Path(__file__).parents[2]
IMAGES = _ROOT / "docs/images"
_TOO_LONG_TO_PRINT = ("machine", "returns", "curves")


def stored_results(module: str) -> Path:
    return _ROOT.joinpath("benchmarks/results", *module.split(".")).with_suffix(".json")


def run(jobs: Jobs, results: Path, *, again: bool = False, dry_run: bool = False) -> None:
    """Every result gets the commit that it was measured at, and the machine's speed just before."""
    for name, job in jobs.items():
        is_due = again or name not in read_results(results)
        if dry_run:
            print(f"{'to measure' if is_due else 'stored':<12}{name}")
            continue
        if is_due:
            conditions = {"commit": _commit(), "machine": machine.describe()}
            save_result(results, name, job() | conditions)
        shown = {key: value for key, value in read_results(results)[name].items() if key not in _TOO_LONG_TO_PRINT}
        print(f"{name}: {shown}", flush=True)


def read_results(results: Path) -> dict[str, Result]:
    return json.loads(results.read_text()) if results.exists() else {}


def save_result(results: Path, name: str, result: Result) -> None:
    """The file has a line for each result. It is read again, as another process may have added to it meanwhile."""
    saved = read_results(results) | {name: result}
    lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in saved.items())
    results.parent.mkdir(parents=True, exist_ok=True)
    results.write_text(f"{{\n{lines}\n}}\n")


def _commit() -> str:
    """The last to change the Reverie that is imported."""
    try:
        git = {"cwd": Path(reverie.__file__).parent, "text": True, "stderr": subprocess.DEVNULL}
        name = subprocess.check_output(["git", "log", "-1", "--format=%h", "--", "."], **git).strip()
        changes = subprocess.check_output(["git", "status", "--porcelain", "--", "."], **git)
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
    return (name or "unknown") + (" with changes" if changes else "")
