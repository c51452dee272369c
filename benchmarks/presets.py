"""One update and one decision of each preset on frames, and the memory that they take. Needs an idle machine."""

import json
import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import machine
import numpy as np
import tyro

from reverie.agents import AGENTS
from reverie.core import Batch, Controls, Input, Spec
from reverie.presets import preset_named
from reverie.seeding import key_for
from reverie.training import compiled


def main(preset: tyro.conf.Positional[str], results: Path = Path(__file__).parent / "results/presets.json") -> None:
    """One preset for each process, so that the peak of memory is its own."""
    settings, hardware, rng = preset_named(preset).settings, machine.describe(), np.random.default_rng(0)
    side = settings.env.image_size
    agent = AGENTS[settings.agent](Spec((Input("image", "image", (side, side, 3)),), Controls(1)), settings)
    state, shape = agent.init(rng), (agent.needs.window, agent.needs.batch_size)
    batch = Batch(agent.spec.blank_step(*shape), np.ones(shape, bool))
    batch.steps.observation["image"][:] = rng.integers(256, size=(*shape, side, side, 3), dtype=np.uint8)
    batch.steps.reward[:] = rng.normal(size=shape)
    compiled.compile_acting(agent, state)
    compiled.compile_update(agent, state)

    def update() -> None:
        nonlocal state
        state, *_ = jax.block_until_ready(compiled.update(agent, state, batch, key_for(0, "update")))

    actor, step = compiled.Actor(agent, 0, "decision", explore=False), agent.spec.blank_step(1)
    result: dict[str, Any] = {
        "update_ms": milliseconds(update),
        "decision_ms": milliseconds(lambda: actor.act(state, step)),
        "peak_megabytes": round(machine.peak_megabytes(resource.getrusage(resource.RUSAGE_SELF))),
        "device": jax.devices()[0].device_kind,
        "machine": hardware,
    }
    saved = json.loads(results.read_text()) if results.exists() else {}
    results.parent.mkdir(parents=True, exist_ok=True)
    results.write_text(json.dumps(saved | {preset: result}, indent=1) + "\n")
    json.dump(result, sys.stdout, indent=1)


def milliseconds(call: Callable[[], object]) -> float:
    """The median over five seconds, or over three calls if that is longer, after one call to warm up."""
    call()
    seconds: list[float] = []
    while len(seconds) < 3 or sum(seconds) < 5:
        started = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - started)
    return round(1000 * statistics.median(seconds), 1)


if __name__ == "__main__":
    tyro.cli(main)
