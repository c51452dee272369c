"""Playing episodes without exploration or learning."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from reverie.agents import Agent
from reverie.core import Episode
from reverie.envs.stepping.batch import EnvBatch
from reverie.runtime.driver import Driver


class Seat(NamedTuple):
    """In a game of turns, the one that an agent plays, and the run that plays all the others."""

    player: int
    partner: Agent
    partner_state: Any


def play(
    agent: Agent,
    state: Any,
    batch: EnvBatch,
    episodes: int,
    seed: int,
    purpose: str,
    carry_on: Callable[[], bool] = lambda: True,
    seat: Seat | None = None,
) -> Iterator[Episode]:
    """Exactly this many episodes, or trials, are started; keeping the first to end would favour short ones."""
    driver, others = (Driver(each, seed, purpose, explore=False) for each in (agent, seat.partner if seat else agent))
    try:
        while carry_on():
            starting = batch.idle[:episodes]
            batch.begin(starting)
            episodes -= len(starting)
            if not batch.running:
                return
            actions = driver.decide(state, batch)
            if seat:
                is_ours = np.asarray(batch.arrivals().player) == seat.player
                actions = np.where(is_ours[:, None], actions, others.decide(seat.partner_state, batch))
            yield from batch.advance(actions)
    finally:
        batch.rest()
