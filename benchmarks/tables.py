"""Reading long and wide CSV files beside pandas.read_csv, and the first update on a wide table beside one vector."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import machine
import numpy as np
import pandas as pd
import scipy.signal
import tyro
from measuring import REVERIE, Result, commit, measure, run_missing

import reverie

SHAPES = ((1_000_000, 10), (10_000_000, 10), (10_000, 1000), (100_000, 1000), (10_000, 10_000))
_MOST_RATIO, _MOST_FIT_RATIO, _REPEATS = 2, 1.25, 3


def main(results: Path = Path(__file__).parent / "results/tables.json") -> None:
    """Needs an idle machine, 1 GB of disk and 8 GB of memory. Each result is saved as it arrives."""
    jobs = {f"{rows} rows of {columns}": partial(reading, rows, columns) for rows, columns in SHAPES}
    # The fits come first, as a child's peak of memory starts at its parent's.
    run_missing({"fit of 300 columns": partial(fitting, 5000, 300)} | jobs, results)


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
    result = {"pandas_seconds": theirs, "seconds": ours, "ratio": round(ours / theirs, 2)}
    return result | {
        "meets_targets": bool(ours <= _MOST_RATIO * theirs),
        "commit": commit(),
        "machine": machine.describe(),
    }


def fitting(rows: int, columns: int) -> Result:
    log, usage = log_of(rows, columns + 2), {}
    with tempfile.TemporaryDirectory() as folder:
        log.to_csv(Path(folder, "log.csv"), index=False)
        np.savez(Path(folder, "log.npz"), observations=log.iloc[:, 2:], actions=log[["u"]])
        for name, flags in (("csv", ["--actions", "u"]), ("npz", [])):
            command = [*REVERIE, "fit", f"{folder}/log.{name}", *flags, "--updates", "50", "--out", f"{folder}/{name}"]
            usage[name] = measure(command)
    result: Result = {
        name: {"seconds": round(each.seconds, 1), "megabytes": round(each.megabytes)} for name, each in usage.items()
    }
    is_as_cheap = usage["csv"].seconds <= _MOST_FIT_RATIO * usage["npz"].seconds
    return result | {"meets_targets": is_as_cheap, "commit": commit(), "machine": machine.describe()}


def seconds_of(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


if __name__ == "__main__":
    tyro.cli(main)
