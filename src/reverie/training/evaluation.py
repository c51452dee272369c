"""Playing episodes without exploration or learning."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from reverie.agents import Agent
from reverie.core import Episode
from reverie.envs.batch import EnvBatch
from reverie.envs.interface import Interface
from reverie.envs.recorder import Recorder
from reverie.envs.source import Env
from reverie.seeding import integer_for
from reverie.stopwatch import Stopwatch
from reverie.training.compiled import Actor


def seeded_batch(
    envs: Sequence[Env],
    interface: Interface,
    width: int,
    seed: int,
    purpose: str,
    stopwatch: Stopwatch | None = None,
) -> EnvBatch:
    recorders = [
        Recorder(env, interface, integer_for(seed, purpose, index), stopwatch or Stopwatch())
        for index, env in enumerate(envs)
    ]
    return EnvBatch(recorders, interface.spec, width)


def play(
    agent: Agent,
    state: Any,
    batch: EnvBatch,
    episodes: int,
    seed: int,
    purpose: str,
    carry_on: Callable[[], bool] = lambda: True,
) -> Iterator[Episode]:
    """Exactly this many episodes are started; keeping the first to end would favour short ones."""
    actor = Actor(agent, seed, purpose, explore=False)
    while carry_on():
        for recorder in batch.idle[:episodes]:
            recorder.begin()
            episodes -= 1
        if not batch.running:
            return
        yield from batch.advance(actor.act(state, batch.arrivals()))
