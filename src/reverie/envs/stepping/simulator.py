"""Carrying out one decision in a simulator or a real plant. This is the part of stepping that can move to a worker."""

import abc
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reverie.envs.adapter import Env
from reverie.envs.borrowing import GlobalRandomness
from reverie.envs.rendering.camera import clip_frame, rendering_of, try_to_render
from reverie.envs.spaces.actions import Action, ActionCodec
from reverie.envs.spaces.env_spec import EnvironmentSpec, Recorded
from reverie.envs.spaces.frames import Frame
from reverie.envs.spaces.results import (
    Result,
    checked_reward,
    environment_errors,
    numbers_in,
    on_host,
    reset_result,
    step_result,
)
from reverie.errors import ReverieError


@dataclass(frozen=True)
class Order:
    """Repeat an action for up to `steps` steps. With no action, reset."""

    action: Action | None = None
    steps: int = 0
    seed: int | None = None
    film: bool = False
    read_info: bool = False
    observe: bool = True
    options: dict[str, Any] | None = None
    """For a reset."""
    dense_key: str = ""
    """Where a step's `info` may hold a dense reward."""


@dataclass
class Outcome:
    observation: Recorded = field(default_factory=dict)
    reward: float = 0.0
    dense_reward: float | None = None
    steps: int = 0
    terminated: bool = False
    truncated: bool = False
    infos: list[dict[str, float]] = field(default_factory=list)
    frame: Frame | None = None
    seconds: float = 0.0
    rendering_seconds: float = 0.0
    """The part of `seconds` that went into the agent's frame."""

    def add(self, result: Result, order: Order) -> None:
        self.reward += checked_reward(on_host(result.reward))
        self.steps += 1
        self.terminated, self.truncated = result.terminated, result.truncated
        if order.dense_key and isinstance(result.info, Mapping) and order.dense_key in result.info:
            self.dense_reward = (self.dense_reward or 0.0) + checked_reward(on_host(result.info[order.dense_key]))
        if order.read_info:
            self.infos.append(numbers_in(result.info))

    def completes(self, order: Order) -> bool:
        return self.terminated or self.truncated or self.steps >= order.steps


class Simulator(abc.ABC):
    """Sending and receiving are separate calls, so that several can work at once."""

    @abc.abstractmethod
    def send(self, order: Order) -> None: ...

    @abc.abstractmethod
    def receive(self) -> Outcome: ...

    def rest(self) -> None:  # noqa: B027
        """No order will follow for a while, so a real plant is brought to a safe state."""


class LocalSimulator(Simulator):
    def __init__(self, env: Env, env_spec: EnvironmentSpec) -> None:
        self._env, self._env_spec = env, env_spec
        self._randomness = GlobalRandomness()
        self._order = Order()

    def send(self, order: Order) -> None:
        self._order = order

    def receive(self) -> Outcome:
        order, outcome, started = self._order, Outcome(), time.monotonic()
        if order.seed is not None:
            self._randomness.seed(order.seed)
        with self._randomness:
            observation = self._simulate(order, outcome)
            if not order.observe:
                return outcome
            simulated = time.monotonic()
            if self._env_spec.from_pixels:
                with environment_errors("render"):
                    observation = rendering_of(self._env)
            outcome.observation = self._env_spec.record(observation)
        outcome.seconds = time.monotonic() - started
        if self._env_spec.from_pixels:
            outcome.rendering_seconds = outcome.seconds - (simulated - started)
        if order.film:
            outcome.frame = clip_frame(observation if self._env_spec.from_pixels else try_to_render(self._env))
        return outcome

    def _simulate(self, order: Order, outcome: Outcome) -> Any:
        if order.action is None:
            options = {} if order.options is None else {"options": order.options}
            with environment_errors("reset"):
                return reset_result(self._env.reset(seed=order.seed, **options))[0]
        while True:
            result = self._step(order.action)
            outcome.add(result, order)
            if outcome.completes(order):
                return result.observation

    def _step(self, action: Action) -> Result:
        with environment_errors("step"):
            return step_result(self._env.step(self._env_spec.action_codec.member(action)))


class Hardware(LocalSimulator):
    """A real plant, which keeps acting on its last command while Reverie does something else.

    With a rate limit or a rest action, it rests by stepping to that action. Otherwise it rests by a reset.
    """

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
