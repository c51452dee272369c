"""Free simulations of public identification benchmarks, beside jax-sysid."""

import json
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
import tyro

import reverie
from benchmarks.common.results import Jobs, Result
from benchmarks.peers import environment
from reverie.runs.checkpoints import CheckpointFolder

Logs = list[tuple[np.ndarray, np.ndarray]]
"""Inputs and outputs: first those to fit, and then each test's."""


def jobs(data: tyro.conf.Positional[Path], seeds: tuple[int, ...] = (21, 22, 23), minutes: float = 2.0) -> Jobs:
    """One fit for each log and seed.

    Args:
        data: Holds silverbox/, cascaded-tanks/ and emps/.
        minutes: For each fit.
    """
    found = {}
    for seed in seeds:
        for name, (read, context) in {"silverbox": (silverbox, 50), "tanks": (tanks, 50), "emps": (emps, 20)}.items():
            found[f"{name}, seed {seed}"] = partial(measure, partial(read, data), context, seed, minutes)
        for name, read in {"silverbox": silverbox, "tanks": tanks}.items():
            found[f"jax-sysid on {name}, seed {seed}"] = partial(peer, partial(read, data), seed, minutes)
    return found


def silverbox(data: Path) -> Logs:
    """In mV. The tests are the multisine, the arrow, and the arrow without extrapolation."""
    table = 1000 * pd.read_csv(data / "silverbox/SNLS80mV.csv", usecols=["V1", "V2"]).to_numpy()
    spans = (40_650, 105_712), (105_712, 127_400), (100, 40_575), (100, 32_100)
    return [(table[start:stop, 0], table[start:stop, 1]) for start, stop in spans]


def tanks(data: Path) -> Logs:
    """In V."""
    table = pd.read_csv(data / "cascaded-tanks/cascaded_tanks.csv")
    return [(table[f"u{run}"].to_numpy(), table[f"y{run}"].to_numpy()) for run in ("Est", "Val")]


def emps(data: Path) -> Logs:
    """In mm."""
    files = (scipy.io.loadmat(data / "emps" / name) for name in ("DATA_EMPS.mat", "DATA_EMPS_PULSES.mat"))
    return [(file["vir"].ravel(), 1000 * file["qm"].ravel()) for file in files]


def measure(read: partial[Logs], context: int, seed: int, minutes: float) -> Result:
    known, *tests = (
        reverie.Episode(observations={"y": outputs}, actions=inputs[:-1, None]) for inputs, outputs in read()
    )
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        agent = reverie.fit(known, out=folder, seed=seed, minutes=minutes)
        seconds, runs = round(time.monotonic() - started), [agent.simulate(each, context) for each in tests]
        found = CheckpointFolder(Path(folder, "checkpoints")).identified().identification
    scores = {key: [round(float(getattr(run, key)["y"]), 4) for run in runs] for key in ("rmse", "coverage")}
    errors = {kind: round(error, 5) for kind, error in found.errors.items()}
    return scores | {"held out": errors, "is_identified": found.is_chosen, "seconds": seconds, "minutes": minutes}


def peer(read: partial[Logs], seed: int, minutes: float) -> Result:
    """It is told the plants' true order, which is 2."""
    command = environment.driver(environment.DEFAULT_FOLDER.with_name("jax-sysid"), "jax_sysid_fit.py", "jax-sysid.txt")
    with tempfile.TemporaryDirectory() as folder:
        named = {
            f"{kind}{number}": each[:, None]
            for number, log in enumerate(read())
            for kind, each in zip("uy", log, strict=True)
        }
        np.savez(file := Path(folder, "logs.npz"), **named)
        arguments = map(str, (file, round(60 * minutes), 2, seed))
        output = subprocess.check_output([*command, *arguments], env=environment.variables(), stderr=subprocess.DEVNULL)
    return json.loads(output.splitlines()[-1]) | {"minutes": minutes}
