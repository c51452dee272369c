"""Running Reverie in other processes, with their time and memory."""

import contextlib
import json
import multiprocessing
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.common import machine

REVERIE = [sys.executable, "-m", "reverie"]
COLD = {"JAX_ENABLE_COMPILATION_CACHE": "false"}

_SAMPLE_SECONDS = 1.0


class Usage(NamedTuple):
    seconds: float
    megabytes: float

    def result(self) -> dict[str, float]:
        return {"minutes_taken": round(self.seconds / 60, 2), "peak_megabytes": round(self.megabytes)}


def measure(*arguments: object, reverie: Sequence[str] = REVERIE) -> Usage:
    """The wall time and peak resident memory of a `reverie` command and its workers, with nothing compiled before."""
    command = [*reverie, *map(str, arguments)]
    started, ended, peaks = time.monotonic(), threading.Event(), []

    def watch(pid: int) -> None:
        while not ended.wait(_SAMPLE_SECONDS):
            peaks.append(_peak_megabytes_so_far(pid))

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | COLD) as process:
        watcher = threading.Thread(target=watch, args=[process.pid], daemon=True)
        watcher.start()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.monotonic() - started
    ended.set()
    watcher.join()
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return Usage(seconds, max([machine.peak_megabytes(usage), *peaks]))


def ask(*arguments: object, reverie: Sequence[str] = REVERIE) -> Any:
    """What a `reverie` command prints with --json."""
    return json.loads(subprocess.check_output([*reverie, *map(str, arguments), "--json"]))


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """For a call that needs its own peak of memory, or its own start of JAX."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _peak_megabytes_so_far(pid: int) -> float:
    """The sum of each living process's own peak, so it errs high. It is 0 on a system without /proc."""
    process, total = Path("/proc", str(pid)), 0.0
    # A process or one of its threads may end while it is read.
    with contextlib.suppress(OSError):
        if peak := re.search(r"VmHWM:\s*(\d+) kB", (process / "status").read_text()):
            total += int(peak[1]) * 1024 / 1e6
        for listing in process.glob("task/*/children"):
            total += sum(_peak_megabytes_so_far(int(child)) for child in listing.read_text().split())
    return total
