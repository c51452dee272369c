"""Reading long and wide CSV files beside pandas, and fitting a wide table beside one vector.

It needs an idle machine, 1 GB of disk and 8 GB of memory.
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.signal

import reverie
from benchmarks.common.commands import measure
from benchmarks.common.results import Jobs, Result

SHAPES = ((1_000_000, 10), (10_000_000, 10), (10_000, 1000), (100_000, 1000), (10_000, 10_000))
_REPEATS = 3


def jobs() -> Jobs:
    reads = {f"{rows} rows of {columns}": partial(reading, rows, columns) for rows, columns in SHAPES}
    # The fits come first, as a child's peak of memory starts at its parent's.
    return {"fit of 300 columns": partial(fitting, 5000, 300)} | reads


def log_of(rows: int, columns: int) -> pd.DataFrame:
    """A clock, an input, and noisy lags of it, with the digits that a logger writes."""
    rng = np.random.default_rng(0)
    action = rng.uniform(-1, 1, rows)
    lag = scipy.signal.lfilter([0, 0.2], [1, -0.8], action)
    readings = {f"y{at}": rng.normal(lag, 0.01).round(5) for at in range(columns - 2)}
    return pd.DataFrame({"time": np.arange(rows) / 100, "u": action.round(5)} | readings)


def reading(rows: int, columns: int) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        log_of(rows, columns).to_csv(path := Path(folder, "log.csv"), index=False)
        readers = partial(pd.read_csv, path), lambda: list(reverie.read_episodes(path, actions="u"))
        theirs, ours = np.min([[seconds_of(read) for read in readers] for _ in range(_REPEATS)], axis=0).round(3)
    return {"pandas_seconds": theirs, "seconds": ours}


def fitting(rows: int, columns: int) -> Result:
    log, usage = log_of(rows, columns + 2), {}
    with tempfile.TemporaryDirectory() as folder:
        log.to_csv(Path(folder, "log.csv"), index=False)
        np.savez(Path(folder, "log.npz"), observations=log.iloc[:, 2:], actions=log[["u"]])
        for name, flags in (("csv", ["--actions", "u"]), ("npz", [])):
            usage[name] = measure("fit", f"{folder}/log.{name}", *flags, "--updates", 50, "--out", f"{folder}/{name}")
    return {
        name: {"seconds": round(each.seconds, 1), "megabytes": round(each.megabytes)} for name, each in usage.items()
    }


def seconds_of(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
