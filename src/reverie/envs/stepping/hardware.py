"""Stepping a real plant, which goes on acting on its last command while Reverie does something else."""

from typing import Any

import numpy as np

from reverie.envs.adapter import Env
from reverie.envs.errors import blaming_the_environment
from reverie.envs.spaces.actions import Action, ActionCodec
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.spaces.results import Result
from reverie.envs.stepping.simulator import LocalSimulator, Order, Outcome
from reverie.errors import ReverieError


class Hardware(LocalSimulator):
    """With a rate limit or a rest action, it rests by stepping to that action. Otherwise it rests by a reset."""

    def __init__(self, env: Env, env_spec: EnvironmentSpec) -> None:
        super().__init__(env, env_spec)
        self._actuator = env_spec.action_codec
        self._rest = self._actuator.rest.reshape(self._actuator.shape)
        self._accepted: Action | None = None
        """The last command that did not raise. None stands for rest."""
        self._is_in_doubt = False
        """Whether a later command raised, and so may or may not have reached the plant."""

    def rest(self) -> None:
        if self._accepted is None and not self._is_in_doubt:
            return
        with self._randomness:
            try:
                if steps_to_rest(self._actuator):
                    self._ramp()
                else:
                    self._reset()
            except ReverieError as error:
                raise ReverieError(f"The plant may still be holding its last command. Check it now. {error}") from error
        self._accepted, self._is_in_doubt = None, False

    def _simulate(self, order: Order, outcome: Outcome) -> Any:
        if order.action is None and steps_to_rest(self._actuator):
            self._ramp()
        return super()._simulate(order, outcome)

    def _step(self, action: Action) -> Result:
        self._is_in_doubt = True
        result = super()._step(action)
        self._accepted, self._is_in_doubt = action, False
        return result

    def _ramp(self) -> None:
        """Some environments refuse any step after an ending or an error, until they are reset."""
        stuck_at: Action | None = np.zeros(0)
        while True:
            try:
                return self._step_to_rest()
            except ReverieError:
                if np.array_equal(self._accepted, stuck_at):  # type: ignore[arg-type]
                    raise
                stuck_at = self._accepted
                self._reset()

    def _step_to_rest(self) -> None:
        action_codec = self._actuator
        if self._is_in_doubt and action_codec.max_change:
            # Only this one is sure to be within reach of both commands that the plant may hold.
            self._step(action_codec.towards(self._rest, None) if self._accepted is None else self._accepted)
        while self._is_in_doubt or self._accepted is not None:
            command = action_codec.towards(self._rest, self._accepted)
            if not self._is_in_doubt and np.array_equal(command, self._accepted):  # type: ignore[arg-type]
                self._accepted = None
            else:
                self._hold(command)

    def _hold(self, command: Action) -> None:
        """For as long as a decision, since the rate limit is per decision."""
        for _ in range(self._env_spec.action_repeat if self._actuator.max_change else 1):
            self._step(command)

    def _reset(self) -> None:
        with blaming_the_environment("reset"):
            self._env.reset()


def steps_to_rest(action_codec: ActionCodec) -> bool:
    return bool(action_codec.max_change or action_codec.rest_action)


def describe_resting(action_codec: ActionCodec) -> str:
    """So that no command comes as a surprise."""
    if not steps_to_rest(action_codec):
        return "one copy, which is reset after each episode and at any stop"
    rest = ", ".join(f"{value:g}" for value in action_codec.rest)
    return f"one copy, which is brought to rest at {rest} after each episode and at any stop, in unstored steps"
