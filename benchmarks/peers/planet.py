"""One update and one decision of the planet preset, beside the same layers in eager PyTorch.

It needs an idle machine. Both use the GPU if JAX sees one.
"""

import json
import resource
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax

from benchmarks.common import machine
from benchmarks.common.agents import ACTIONS, agent_on_frames, decider, parameter_count, settings_of, updater
from benchmarks.common.commands import in_new_process
from benchmarks.common.results import Jobs, Result
from benchmarks.peers import environment
from benchmarks.peers.drivers.timing import milliseconds
from reverie.settings.options import values_of

# What the driver's layers, loss and planner read.
_SIZES = (
    *("latent_size", "memory_size", "hidden_size", "free_nats", "reward_weight"),
    *("window", "batch_size", "learning_rate", "adam_epsilon", "clip_norm"),
    *("horizon", "candidates", "elites", "iterations"),
)


def jobs(batch_size: int | None = None, peers: Path = environment.DEFAULT_FOLDER) -> Jobs:
    """One comparison.

    Args:
        batch_size: Windows in an update, in place of the preset's. The result gets another name.
        peers: The peers' virtual environment, which is made on first use.
    """
    if batch_size:
        return {f"planet with batches of {batch_size}": partial(compare, peers, {"batch_size": batch_size})}
    return {"planet": partial(compare, peers, {})}


def compare(peers: Path, changes: dict[str, int]) -> Result:
    driver, own = environment.driver(peers, "time_torch_planet.py"), in_new_process(time_reverie, changes)
    values = values_of(settings_of("planet", **changes))
    sizes = {name: values[name] for name in _SIZES} | {"actions": ACTIONS, "device": own["device"]}
    baseline = json.loads(subprocess.check_output([*driver, json.dumps(sizes)], env=environment.variables()))
    if baseline["parameters"] != own["parameters"]:
        sys.exit(f"The baseline has {baseline['parameters']:,} parameters, but Reverie has {own['parameters']:,}.")
    return own | {"pytorch": baseline}


def time_reverie(changes: dict[str, int]) -> Result:
    agent = agent_on_frames(settings_of("planet", **changes))
    return {
        "update_ms": milliseconds(updater(agent)),
        "decision_ms": milliseconds(decider(agent)),
        "parameters": parameter_count(agent),
        "peak_megabytes": round(machine.peak_megabytes(resource.getrusage(resource.RUSAGE_SELF))),
        "device": "cuda" if jax.default_backend() == "gpu" else "cpu",
    }
