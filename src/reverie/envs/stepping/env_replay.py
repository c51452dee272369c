"""Bringing an environment back to a moment of an episode, by repeating its seed and its actions."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from reverie.envs.spaces.actions import Action
from reverie.envs.spaces.env_spec import FALLBACK_EPISODE_STEPS, EnvironmentSpec
from reverie.envs.stepping.simulator import Order, Outcome, Simulator


@dataclass
class Replayable:
    """An episode's orders, from its reset on, and what came of each."""

    orders: list[Order] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)

    def play(self, simulator: Simulator, order: Order) -> Outcome:
        simulator.send(order)
        self.orders.append(order)
        self.outcomes.append(simulator.receive())
        return self.outcomes[-1]

    def repeat_in(self, simulator: Simulator, rows: int | None = None, *, observe: bool = True) -> "Replayable | None":
        """None if its rewards or its end come out differently."""
        again = Replayable()
        for order, before in zip(self.orders[:rows], self.outcomes, strict=False):
            now = again.play(simulator, replace(order, observe=observe))
            if (now.reward, now.steps, now.terminated) != (before.reward, before.steps, before.terminated):
                return None
        return again

    def is_repeated_by(self, simulator: Simulator) -> bool:
        """Observations included, as equal rewards may hide different states."""
        again = self.repeat_in(simulator)
        return again is not None and all(
            np.array_equal(rows, now.observation[name])
            for before, now in zip(self.outcomes, again.outcomes, strict=True)
            for name, rows in before.observation.items()
        )


def return_of(
    script: Replayable, row: int, actions: Sequence[Action], simulator: Simulator, env_spec: EnvironmentSpec
) -> float:
    """The rewards for taking these actions from that row on. NaN if the episode cannot be repeated up to there."""
    if (branch := script.repeat_in(simulator, row + 1, observe=False)) is None:
        return np.nan
    left = (env_spec.episode_steps or FALLBACK_EPISODE_STEPS) - sum(each.steps for each in branch.outcomes)
    for action in actions:
        outcome = branch.play(simulator, Order(action, min(env_spec.action_repeat, left), observe=False))
        if outcome.terminated or outcome.truncated or not (left := left - outcome.steps):
            break
    return sum(each.reward for each in branch.outcomes[row + 1 :])
