"""Acting in one environment, step by step, on raw observations."""

import warnings
from typing import Any

import numpy as np
from jaxtyping import Shaped

from reverie.envs.interface import Arrival, Interface, checked_reward
from reverie.errors import ReverieError
from reverie.training.compiled import Actor
from reverie.training.steering import SteeredActor, UserReward


class Policy:
    """Holds the belief about one environment. Get one from `agent.policy()`."""

    def __init__(
        self,
        actor: Actor | SteeredActor,
        state: Any,
        interface: Interface,
        goal: UserReward | None = None,
        *,
        needs_rewards: bool = False,
    ) -> None:
        self._goal, self._needs_rewards = goal, needs_rewards
        self._actor, self._state, self._interface = actor, state, interface
        self._has_belief = False
        self.reset()

    @property
    def setpoint(self) -> Any:
        """What `reward_fn` gets as its third argument. A new value counts from the next decision."""
        return self._goal and self._goal.setpoint

    @setpoint.setter
    def setpoint(self, value: Any) -> None:
        if self._goal is None or not self._goal.takes_setpoint:
            raise ReverieError("This policy has no setpoint. Make it with a reward_fn that takes one, and a setpoint.")
        self._goal.setpoint = value

    def reset(self, *, keep_belief: bool = False) -> None:
        """Call this whenever the environment is reset. With `keep_belief`, the next episode is on the same task."""
        if keep_belief and not self._interface.tasks:
            raise ReverieError(
                "Only an agent of the meld preset keeps its belief over episodes. Leave keep_belief out."
            )
        self._keeps_belief = keep_belief and self._has_belief
        self._has_belief = self._keeps_belief
        self._action: Shaped[np.ndarray, "..."] | None = None
        self._steps_held = 0
        self._reward = 0.0

    def act(self, observation: Any, reward: float | None = None) -> Any:
        """The action for this environment step, given its observation and the reward that came with it."""
        recorded = self._interface.record(observation) if self._decides_now else None
        if reward is None and self._action is not None and self._needs_rewards:
            self._needs_rewards = False
            warnings.warn("This agent infers its task from rewards. Call act(observation, reward).", stacklevel=2)
        self._reward += 0.0 if reward is None else checked_reward(reward)
        if recorded is not None:
            self._decide(recorded)
        assert self._action is not None
        self._steps_held += 1
        return self._interface.actuator.member(self._action)

    def observe(self, observation: Any, reward: float | None = None) -> None:
        """Hand over an episode's last step, when no action follows."""
        self._steps_held = self._interface.action_repeat
        self.act(observation, reward)

    @property
    def _decides_now(self) -> bool:
        return self._action is None or self._steps_held >= self._interface.action_repeat

    def _decide(self, recorded: dict[str, Shaped[np.ndarray, "..."]]) -> None:
        reward = 0.0 if self._action is None else self._reward
        arrival = self._interface.steps_for([Arrival(recorded, self._action, reward, self._keeps_belief)])
        self._action = self._interface.actuator.execute(self._actor.act(self._state, arrival)[0], self._action)
        self._steps_held, self._reward, self._has_belief = 0, 0.0, True
