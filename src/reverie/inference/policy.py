"""Acting in one environment, step by step, on raw observations."""

from typing import Any

import numpy as np

from reverie.envs.spaces.actions import Action
from reverie.envs.spaces.env_spec import EnvironmentSpec, Timestep
from reverie.envs.spaces.results import checked_reward
from reverie.errors import ReverieError
from reverie.inference.custom_reward import CustomRewardActor, UserReward
from reverie.runtime.compiled import Actor


class Policy:
    """Holds the belief about one environment. Get one from `agent.policy()`."""

    def __init__(
        self,
        actor: Actor | CustomRewardActor,
        state: Any,
        env_spec: EnvironmentSpec,
        goal: UserReward | None = None,
        *,
        needs_rewards: bool = False,
        has_logged_bounds: bool = False,
    ) -> None:
        self._goal, self._needs_rewards, self._has_logged_bounds = goal, needs_rewards, has_logged_bounds
        self._actor, self._state, self._env_spec = actor, state, env_spec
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
        if keep_belief and not self._env_spec.tasks:
            raise ReverieError(
                "Only an agent of the meld preset keeps its belief over episodes. Leave keep_belief out."
            )
        self._keeps_belief = keep_belief and self._has_belief
        self._has_belief = self._keeps_belief
        self._action: Action | None = None
        self._applied: list[Action] = []
        """What reached the plant in each step since the last decision."""
        self._reward = 0.0

    def act(self, observation: Any, reward: float | None = None, *, applied: Any = None) -> Any:
        """The action for this environment step, given its observation and the reward that came with it.

        `applied` is what really reached the plant after the last call, where that was not what the call returned.
        On the first call, it is the action that the plant is running with.
        """
        before = self._before(applied)
        self._answer(observation, reward, before, decides=len(self._applied) + 1 >= self._env_spec.action_repeat)
        assert self._action is not None
        return self._env_spec.action_codec.member(self._action)

    def observe(self, observation: Any, reward: float | None = None, *, applied: Any = None) -> None:
        """Hand over an episode's last step, when no action follows."""
        self._answer(observation, reward, self._before(applied), decides=True)

    def _before(self, applied: Any) -> Action | None:
        """A plant may lie outside the range of a fit's logs, and is then led back within the rate limit."""
        if applied is None:
            return self._action
        action_codec = self._env_spec.action_codec
        action = action_codec.action_of(applied)
        return (
            action
            if self._has_logged_bounds
            else np.clip(action.ravel(), action_codec.low, action_codec.high).reshape(action.shape)
        )

    def _answer(self, observation: Any, reward: float | None, before: Action | None, decides: bool) -> None:
        action_codec, is_first = self._env_spec.action_codec, self._action is None
        recorded = self._env_spec.record(observation) if decides or is_first else None
        if reward is None and not is_first and self._needs_rewards:
            raise ReverieError("This agent infers its task from rewards. Call act(observation, reward).")
        self._reward += 0.0 if reward is None else checked_reward(reward)
        if before is not None and not is_first:
            self._applied.append(before)
        if recorded is None:
            assert self._action is not None
            if before is not self._action:
                self._action = action_codec.towards(self._action, before)
            return
        arrival = Timestep(recorded, self._mean_applied(), 0.0 if is_first else self._reward, self._keeps_belief)
        decision = self._actor.act(self._state, self._env_spec.steps_for([arrival]))[0].copy()
        if is_first and before is not None and action_codec.max_change:
            # The agent plans an episode's first move from rest. So it holds, and plans the next from where it is.
            decision[: action_codec.controls.continuous] = action_codec.to_agent(before[None])[
                0, : action_codec.controls.continuous
            ]
        self._action = action_codec.execute(decision, before)
        self._applied, self._reward, self._has_belief = [], 0.0, True

    def _mean_applied(self) -> Action | None:
        """The one action that stands for a decision's steps. A choice is the last that was applied."""
        if not self._applied:
            return None
        last = self._applied[-1]
        is_discrete = self._env_spec.action_codec.is_discrete.reshape(last.shape)
        return np.where(is_discrete, last, np.mean(self._applied, axis=0, dtype=float))
