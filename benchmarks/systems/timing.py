"""One update and one decision of the default preset on frames, and what ensembles and objectives add.

It needs Linux and an idle machine.
"""

import os
import statistics
import timeit
from collections.abc import Callable
from functools import partial

from benchmarks.common.agents import ACTIONS, agent_on_frames, decider, parameter_count, settings_of, updater
from benchmarks.common.commands import in_new_process
from benchmarks.common.results import Jobs, Result
from benchmarks.peers.drivers.timing import milliseconds
from reverie.settings import Settings

# A round covers one of Shampoo's inversions.
_ROUNDS, _UPDATES = 5, 64


def jobs() -> Jobs:
    def members(recipe: str) -> dict[str, Settings]:
        return {"one": settings_of("fast", recipe), "five": settings_of("ensemble", recipe)}

    def objectives() -> dict[str, Settings]:
        changes = {"none": {}, "contrastive": {"contrastive_weight": 1.0}, "gating": {"gate_gradients": True}}
        return {name: settings_of("fast", "latent", **each) for name, each in changes.items()}

    return {
        "update": update,
        "decisions on one core": partial(on_one_core, decisions),
        "members, one action": lambda: updates_in_turns(members("latent"), 1),
        "members, six actions": lambda: updates_in_turns(members("latent"), ACTIONS),
        "objectives on one core": lambda: on_one_core(updates_in_turns, objectives(), 1),
    }


def update() -> Result:
    agent = agent_on_frames(settings_of("fast", "latent"))
    return {"update_ms": milliseconds(updater(agent)), "parameters": parameter_count(agent)}


def decisions() -> Result:
    ways = {
        "planner": settings_of("fast", "latent"),
        "policy": settings_of("fast", "latent", planner="policy"),
    }
    return {"decision_ms": {way: milliseconds(decider(agent_on_frames(each))) for way, each in ways.items()}}


def updates_in_turns(variants: dict[str, Settings], actions: int) -> Result:
    """They take turns, so that a change in the machine's load meets them all. The first round compiles."""
    calls = [updater(agent_on_frames(settings, actions), _UPDATES) for settings in variants.values()]
    rounds = [[timeit.timeit(call, number=1) for call in calls] for _ in range(1 + _ROUNDS)][1:]
    medians = [round(1000 * statistics.median(column) / _UPDATES, 1) for column in zip(*rounds, strict=True)]
    return {"update_ms": dict(zip(variants, medians, strict=True))}


def on_one_core(function: Callable[..., Result], *arguments: object) -> Result:
    """In a process that is confined from its start, as XLA and BLAS size their thread pools only once."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    try:
        return in_new_process(function, *arguments)
    finally:
        os.sched_setaffinity(0, allowed)
