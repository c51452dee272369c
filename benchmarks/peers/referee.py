"""Timing one contestant to a score, with the clock stopped while its weights are judged."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks.common.commands import COLD
from benchmarks.common.results import Result

_GROWTH, _POLL_SECONDS = 1.1, 0.1


class Goal(NamedTuple):
    """A mean return over so many episodes, none of which can return more than `best`."""

    target: float
    best: float
    episodes: int


@dataclass(frozen=True)
class Contestant:
    train: list[str]
    """Trains without end, and saves weights often."""
    score: list[str]
    weights: Path
    """A pattern for the saved files."""
    variables: dict[str, str]


def time_to_score(contestant: Contestant, goal: Goal, first_look: float, limit_seconds: float) -> Result:
    """Where the target is not reached, `seconds` is the time of the last look."""
    looks: list[Result] = []
    seconds, due = 0.0, min(first_look, limit_seconds)
    with _training(contestant) as trainer:
        while not looks or not (looks[-1]["reached"] or seconds >= limit_seconds):
            resumed = time.monotonic()
            os.killpg(trainer.pid, signal.SIGCONT)
            _wait_for_weights(trainer, contestant.weights, due - seconds)
            os.killpg(trainer.pid, signal.SIGSTOP)
            seconds += time.monotonic() - resumed
            looks.append({"seconds": round(seconds, 1)} | _score(contestant, goal))
            print(f"  {looks[-1]}", file=sys.stderr)
            due = min(_GROWTH * seconds, limit_seconds)
    curve = {column: [look[column] for look in looks] for column in ("seconds", "mean_return", "episodes")}
    return looks[-1] | {"looks": curve}


@contextlib.contextmanager
def _training(contestant: Contestant) -> Iterator[subprocess.Popen[bytes]]:
    """In a process group of its own, to be paused and ended as one. Workers outside it wait on its pipes."""
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            contestant.train, stdout=log, stderr=log, env=contestant.variables, start_new_session=True
        ) as trainer,
    ):
        try:
            yield trainer
        except ChildProcessError:
            log.seek(0)
            sys.exit(f"{log.read()[-4000:].decode(errors='replace')}\n{' '.join(contestant.train)} ended early")
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(trainer.pid, signal.SIGKILL)


def _wait_for_weights(trainer: subprocess.Popen[bytes], pattern: Path, least_seconds: float) -> None:
    """Until the first save after that time, so that the weights are never older than the clock says."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        trainer.wait(least_seconds)
    since = time.time()
    while trainer.poll() is None:
        # A file may be replaced while it is looked at.
        with contextlib.suppress(FileNotFoundError):
            if any(file.stat().st_mtime > since for file in pattern.parent.glob(pattern.name)):
                return
        time.sleep(_POLL_SECONDS)
    raise ChildProcessError


def _score(contestant: Contestant, goal: Goal) -> Result:
    command = [*contestant.score, "--goal", json.dumps(goal._asdict())]
    # Judging is not timed, so it may use compiled code.
    variables = {name: value for name, value in contestant.variables.items() if name not in COLD}
    done = subprocess.run(command, capture_output=True, text=True, env=variables)
    if done.returncode:
        sys.exit(f"{done.stderr[-4000:]}\n{' '.join(contestant.score)} failed")
    return json.loads(done.stdout.splitlines()[-1])
