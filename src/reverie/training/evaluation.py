"""Playing episodes without exploration or learning."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from reverie.agents import Agent
from reverie.core import Episode
from reverie.envs.adapter import Env
from reverie.envs.batch import EnvBatch
from reverie.envs.fleet import batch_of, simulators_of
from reverie.envs.interface import Interface
from reverie.stopwatch import Stopwatch
from reverie.training.driver import Driver


def seeded_batch(
    envs: Sequence[Env],
    interface: Interface,
    width: int,
    seed: int,
    purpose: str,
    stopwatch: Stopwatch | None = None,
) -> EnvBatch:
    """For environments that exist already, in this process."""
    return batch_of(simulators_of(envs, interface), interface, width, seed, purpose, stopwatch)


def play(
    agent: Agent,
    state: Any,
    batch: EnvBatch,
    episodes: int,
    seed: int,
    purpose: str,
    carry_on: Callable[[], bool] = lambda: True,
) -> Iterator[Episode]:
    """Exactly this many episodes, or trials, are started; keeping the first to end would favour short ones."""
    driver = Driver(agent, seed, purpose, explore=False)
    while carry_on():
        starting = batch.idle[:episodes]
        batch.begin(starting)
        episodes -= len(starting)
        if not batch.running:
            return
        yield from batch.advance(driver.decide(state, batch))
