"""Making an agent's decisions for a batch of environments."""

from typing import Any

import numpy as np
from jaxtyping import Float

from reverie.agents import Agent
from reverie.envs.stepping.batch import EnvBatch
from reverie.runtime.compiled import Actor


class Driver:
    """An actor updates the belief of every row at once, so rows that decide at different times get different actors."""

    def __init__(self, agent: Agent, seed: int, purpose: str, *, explore: bool) -> None:
        self._agent, self._seed, self._purpose, self._explore = agent, seed, purpose, explore
        self._actors: dict[int, Actor] = {}

    def decide(self, state: Any, batch: EnvBatch) -> Float[np.ndarray, "width action"]:
        arrivals = batch.timesteps()
        if not batch.deciding:
            return arrivals.action
        if batch.phase not in self._actors:
            purpose = f"{self._purpose}, phase {batch.phase}" if batch.phase else self._purpose
            self._actors[batch.phase] = Actor(self._agent, self._seed, purpose, explore=self._explore)
        return self._actors[batch.phase].act(state, arrivals)
