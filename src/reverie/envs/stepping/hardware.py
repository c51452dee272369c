"""Stepping a real plant, which goes on acting on its last command while Reverie does something else."""

from typing import Any

import numpy as np

from reverie.envs.adapter import Env
from reverie.envs.errors import environment_errors
from reverie.envs.spaces.actions import Action, ActionCodec
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.spaces.results import Result
from reverie.envs.stepping.simulator import LocalSimulator, Order, Outcome
from reverie.errors import ReverieError


class Hardware(LocalSimulator):
    """With a rate limit or a rest action, it rests by stepping to that action. Otherwise it rests by a reset."""

    def __init__(self, env: Env, env_spec: EnvironmentSpec) -> None:
        super().__init__(env, env_spec)
        self._codec = env_spec.action_codec
        self._rest = self._codec.rest.reshape(self._codec.shape)
        self._accepted: Action | None = None
        """The last command that did not raise. None stands for rest."""
        self._is_uncertain = False
        """Whether a later command raised, and so may or may not have reached the plant."""

    def rest(self) -> None:
        if self._accepted is None and not self._is_uncertain:
            return
        with self._randomness:
            try:
                if steps_to_rest(self._codec):
                    self._ramp()
                else:
                    self._reset()
            except ReverieError as error:
                raise ReverieError(f"The plant may still be holding its last command. Check it now. {error}") from error
        self._accepted, self._is_uncertain = None, False

    def _simulate(self, order: Order, outcome: Outcome) -> Any:
        if order.action is None and steps_to_rest(self._codec):
            self._ramp()
        return super()._simulate(order, outcome)

    def _step(self, action: Action) -> Result:
        self._is_uncertain = True
        result = super()._step(action)
        self._accepted, self._is_uncertain = action, False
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
        codec = self._codec
        if self._is_uncertain and codec.max_change:
            # Only this one is sure to be within reach of both commands that the plant may hold.
            self._step(codec.towards(self._rest, None) if self._accepted is None else self._accepted)
        while self._is_uncertain or self._accepted is not None:
            command = codec.towards(self._rest, self._accepted)
            if not self._is_uncertain and np.array_equal(command, self._accepted):  # type: ignore[arg-type]
                self._accepted = None
            else:
                self._hold(command)

    def _hold(self, command: Action) -> None:
        """For as long as a decision, since the rate limit is per decision."""
        for _ in range(self._env_spec.action_repeat if self._codec.max_change else 1):
            self._step(command)

    def _reset(self) -> None:
        with environment_errors("reset"):
            self._env.reset()


def steps_to_rest(codec: ActionCodec) -> bool:
    return bool(codec.max_change or codec.rest_action)


def describe_resting(codec: ActionCodec) -> str:
    """Tells the user which commands the plant will get between episodes."""
    if not steps_to_rest(codec):
        return "one copy, which is reset after each episode and at any stop"
    rest = ", ".join(f"{value:g}" for value in codec.rest)
    return f"one copy, which is brought to rest at {rest} after each episode and at any stop, in unstored steps"
