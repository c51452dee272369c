"""One update and one decision of each preset on frames, and the memory that they take. Needs an idle machine.

`planet` is compared with the same layers in eager PyTorch. `fast` also times its decisions on one core.
"""

import json
import os
import resource
import subprocess
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax
import machine
import numpy as np
import peer_environment
import tyro
from drivers.timing import milliseconds
from measuring import save_result
from one_core import ACTIONS, agent_for, settings_of

from reverie.core import Batch, Position
from reverie.runtime import compiled
from reverie.seeding import key_for
from reverie.settings import Settings


def main(
    preset: tyro.conf.Positional[str],
    batch_size: int | None = None,
    peers: Path = peer_environment.DEFAULT_FOLDER,
    results: Path = Path(__file__).parent / "results/presets.json",
) -> None:
    """One preset for each process, so that the peak of memory is its own.

    Args:
        batch_size: Windows in an update, in place of the preset's. The result is saved under another name.
        peers: The virtual environment that PyTorch is installed into.
    """
    settings = settings_of(preset)
    if batch_size:
        settings = replace(settings, learning=replace(settings.learning, batch_size=batch_size))
    if settings.agent == "planet":
        python = peer_environment.python_in(peers)
        result = time_reverie(settings)
        result |= against_pytorch(python, settings, result)
    else:
        result = time_reverie(settings) | on_one_core(preset)
    save_result(results, f"{preset} with batches of {batch_size}" if batch_size else preset, result)
    print(json.dumps(result, indent=1))
    sys.exit(not result["meets_targets"])


def time_reverie(settings: Settings) -> dict[str, Any]:
    hardware, rng, side = machine.describe(), np.random.default_rng(0), settings.env.image_size
    agent = agent_for(settings, ACTIONS)
    state, shape = agent.init(rng), (agent.needs.window, agent.needs.batch_size)
    batch = Batch(agent.spec.blank_step(*shape), np.ones(shape, bool))
    batch.steps.observation["image"][:] = rng.integers(256, size=(*shape, side, side, 3), dtype=np.uint8)
    batch.steps.reward[:] = rng.normal(size=shape)
    started = time.monotonic()
    compiled.compile_acting(agent, state)
    compiled.compile_update(agent, state)
    compile_seconds = round(time.monotonic() - started, 1)
    carry = agent.first_update_carry(state)

    def update() -> None:
        nonlocal state, carry
        state, _, carry = jax.block_until_ready(
            compiled.update(agent, state, batch, key_for(0, "update"), carry, Position())
        )

    actor, step = compiled.Actor(agent, 0, "decision", explore=False), agent.spec.blank_step(1)
    return {
        "update_ms": milliseconds(update),
        "decision_ms": milliseconds(lambda: actor.act(state, step)),
        "compile_seconds": compile_seconds,
        "parameters": sum(weights.size for weights in jax.tree.leaves(agent.world_model(state).networks)),
        "peak_megabytes": round(machine.peak_megabytes(resource.getrusage(resource.RUSAGE_SELF))),
        "device": jax.devices()[0].device_kind,
        "machine": hardware,
    }


def against_pytorch(python: str, settings: Settings, own: dict[str, Any], device: str = "cpu") -> dict[str, Any]:
    groups = (settings.model, settings.loss, settings.learning, settings.planner)
    sizes = {name: value for group in groups for name, value in asdict(group).items()} | {"actions": ACTIONS}
    command = [python, peer_environment.DRIVERS / "time_torch_planet.py", json.dumps(sizes | {"device": device})]
    baseline = json.loads(subprocess.check_output(command, env=peer_environment.variables()))
    if baseline["parameters"] != own["parameters"]:
        sys.exit(f"The baseline has {baseline['parameters']:,} parameters, but Reverie has {own['parameters']:,}.")
    ratios = {job: baseline[f"{job}_ms"] / own[f"{job}_ms"] for job in ("update", "decision")}
    return {
        "pytorch": baseline,
        "times_faster_than_pytorch": {job: round(ratio, 2) for job, ratio in ratios.items()},
        "meets_targets": min(ratios.values()) >= 1,
    }


def on_one_core(preset: str) -> dict[str, Any]:
    """In a process that is confined from its start, as XLA and BLAS size their thread pools only once."""
    if not hasattr(os, "sched_setaffinity"):
        return {"one_core": "This system cannot confine a process to one core.", "meets_targets": False}
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    try:
        result = json.loads(subprocess.check_output([sys.executable, Path(__file__).with_name("one_core.py"), preset]))
    finally:
        os.sched_setaffinity(0, allowed)
    return {"meets_targets": result.pop("meets_targets"), "one_core": result}


if __name__ == "__main__":
    tyro.cli(main)
