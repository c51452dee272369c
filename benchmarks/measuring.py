"""What the benchmarks share: running the command as a user does, and keeping results as they arrive."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import machine
import memory

REVERIE = [sys.executable, "-m", "reverie"]
COLD = {"JAX_ENABLE_COMPILATION_CACHE": "false"}
# The commands import the tasks that lie beside this file.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parent)]))

Result = dict[str, Any]
Jobs = Mapping[str, Callable[[], Result]]

_SAMPLE_SECONDS = 1.0


class Usage(NamedTuple):
    seconds: float
    megabytes: float
    rises: list[tuple[float, float]]
    """Seconds and megabytes, for each time that the peak of memory rose."""


def read_results(results: Path) -> dict[str, Result]:
    return json.loads(results.read_text()) if results.exists() else {}


def save_result(results: Path, name: str, result: Result) -> None:
    """The file is read again, as another process may have saved other results meanwhile."""
    results.parent.mkdir(parents=True, exist_ok=True)
    results.write_text(json.dumps(read_results(results) | {name: result}, indent=1) + "\n")


def run_missing(jobs: Jobs, results: Path) -> None:
    """Each result is saved as it arrives and is not measured again. The exit status says whether all meet targets."""
    for name, job in jobs.items():
        if name not in read_results(results):
            save_result(results, name, job())
        shown = {key: value for key, value in read_results(results)[name].items() if key not in ("machine", "returns")}
        print(name, shown, flush=True)
    sys.exit(not all(read_results(results)[name].get("meets_targets", True) for name in jobs))


def train_and_score(
    env: str,
    observe: str,
    reference_minutes: float | None,
    seed: int,
    episodes: int,
    factor: float | None = None,
    flags: Sequence[str] = (),
    examine: Callable[[Path, Usage], Result] = lambda *_: {},
) -> Result:
    """`examine` adds to the result from the run's folder, before that is deleted."""
    hardware = machine.describe() | ({"minutes_per_reference_minute": factor} if factor else {})
    minutes = reference_minutes and round(reference_minutes * hardware["minutes_per_reference_minute"], 2)
    limit = ["--minutes", str(minutes)] if minutes else []
    with tempfile.TemporaryDirectory() as run:
        usage = measure(
            [*REVERIE, "train", env, "--observe", observe, "--seed", str(seed), "--out", run, *limit, *flags]
        )
        score, facts = ask("eval", run, "--episodes", str(episodes), "--seed", str(seed)), ask("info", run)
        found = examine(Path(run), usage)
    return {
        "mean_return": round(score["mean_return"], 1 if abs(score["mean_return"]) >= 10 else 3),
        "minutes_allowed": minutes,
        "minutes_taken": round(usage.seconds / 60, 2),
        "peak_megabytes": round(usage.megabytes),
        "steps": facts["steps"],
        "updates": facts["updates"],
        "machine": hardware,
        "returns": [round(each) for each in score["returns"]],
    } | found


def measure(command: list[str]) -> Usage:
    """Wall time and peak resident memory, workers included, with nothing compiled beforehand."""
    started, ended, rises = time.monotonic(), threading.Event(), [(0.0, 0.0)]

    def note(megabytes: float) -> None:
        if megabytes > rises[-1][1]:
            rises.append((time.monotonic() - started, megabytes))

    def watch(pid: int) -> None:
        while not ended.wait(_SAMPLE_SECONDS):
            note(memory.peak_megabytes_so_far(pid))

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | COLD) as process:
        watcher = threading.Thread(target=watch, args=[process.pid], daemon=True)
        watcher.start()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.monotonic() - started
    ended.set()
    watcher.join()
    if status:
        sys.exit(f"{' '.join(command)} failed")
    note(machine.peak_megabytes(usage))
    return Usage(seconds, rises[-1][1], rises)


def ask(*arguments: str) -> Any:
    return json.loads(subprocess.run([*REVERIE, *arguments, "--json"], check=True, stdout=subprocess.PIPE).stdout)


def commit() -> str:
    """Of the Reverie that the commands import, so that figures from different code are not mixed unnoticed."""
    source = Path(str(find_spec("reverie").origin)).parent
    try:
        git = {"cwd": source, "text": True, "stderr": subprocess.DEVNULL}
        name = subprocess.check_output(["git", "log", "-1", "--format=%h", "--", "."], **git).strip()
        changes = subprocess.check_output(["git", "status", "--porcelain", "--", "."], **git)
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
    return (name or "unknown") + (" with changes" if changes else "")
