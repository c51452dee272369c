"""An update from pixels with five members, beside one with a single member. Needs an idle machine."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import machine
import numpy as np
import tyro
from measuring import Result, commit, run_missing
from one_core import agent_for

from reverie.core import Batch, Position
from reverie.presets import PRESETS
from reverie.runtime import compiled
from reverie.seeding import key_for
from reverie.settings.options import with_values

MOST_RATIO = 2.5
# A round covers one of Shampoo's inversions.
_ROUNDS, _UPDATES = 5, 64


def main(results: Path = Path(__file__).parent / "results/ensemble_cost.json") -> None:
    """Each result is saved as it arrives and is not measured again; delete the file to start over."""
    run_missing({"one action": partial(compare, 1), "six actions": partial(compare, 6)}, results)


def compare(actions: int) -> Result:
    hardware, (one, five) = machine.describe(), in_turns([timer(preset, actions) for preset in ("fast", "ensemble")])
    result = {"one_ms": one, "five_ms": five, "ratio": round(five / one, 2), "meets_targets": five <= MOST_RATIO * one}
    return result | {"machine": hardware, "commit": commit()}


def in_turns(timers: list[Callable[[], float]]) -> list[float]:
    """So that a change in the machine's load meets them all."""
    rounds = [[each() for each in timers] for _ in range(1 + _ROUNDS)][1:]
    return [round(statistics.median(column), 1) for column in zip(*rounds, strict=True)]


def timer(name: str, actions: int, **changes: Any) -> Callable[[], float]:
    preset, rng = PRESETS[name], np.random.default_rng(0)
    agent = agent_for(with_values(preset.settings, (preset.for_replay if actions > 1 else {}) | changes), actions)
    state, shape = agent.init(rng), (agent.needs.window, agent.needs.batch_size)
    batch, carry = Batch(agent.spec.blank_step(*shape), np.ones(shape, bool)), agent.first_update_carry(state)
    for column in (batch.steps.observation["image"], batch.steps.reward):
        column[:] = rng.integers(256, size=column.shape)

    def milliseconds() -> float:
        nonlocal state, carry
        started = time.perf_counter()
        for number in range(_UPDATES):
            state, _, carry = compiled.update(agent, state, batch, key_for(0, "update", number), carry, Position())
        jax.block_until_ready(state)
        return 1000 * (time.perf_counter() - started) / _UPDATES

    return milliseconds


if __name__ == "__main__":
    tyro.cli(main)
