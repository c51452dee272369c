"""Stepping one environment by decisions, and keeping what happens as an episode."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped

from reverie.core import Episode, Step
from reverie.envs.interface import FALLBACK_EPISODE_STEPS, Interface, Recorded, checked_reward
from reverie.envs.source import Env, blaming_the_environment
from reverie.errors import ReverieError
from reverie.stopwatch import Stopwatch


class Recorder:
    def __init__(self, env: Env, interface: Interface, seed: int | None, stopwatch: Stopwatch) -> None:
        self.env = env
        self.steps = 0
        """Environment steps of the episode in flight."""
        self.arrival: Step | None = None
        """What the agent must answer; None between episodes."""
        self.on_decision: Callable[[Any], None] | None = None
        """Called at every row, with the rendering if one was made."""
        self._interface = interface
        self._seed = seed
        self._stopwatch = stopwatch
        self._observations: list[Recorded] = []
        self._actions: list[Shaped[np.ndarray, "..."]] = []
        self._rewards: list[float] = []

    def begin(self) -> None:
        with self._stopwatch.timing("simulation"), blaming_the_environment("reset"):
            result = self.env.reset(seed=self._seed)
        observation, _ = _checked_result(result, "reset", "observation, info")
        self._seed, self.steps = None, 0
        self._observations, self._actions, self._rewards = [], [], []
        self._arrive(observation, None, 0.0)

    def advance(self, decision: Float[np.ndarray, " action"]) -> Episode | None:
        """Hold the action through its repeat. The episode is returned when it ends."""
        interface = self._interface
        action, total = interface.actuator.execute(decision, self._actions[-1] if self._actions else None), 0.0
        for _ in range(interface.action_repeat):
            with self._stopwatch.timing("simulation"), blaming_the_environment("step"):
                result = self.env.step(interface.actuator.member(action))
            observation, reward, terminated, truncated, _ = _checked_result(
                result, "step", "observation, reward, terminated, truncated, info"
            )
            total += checked_reward(reward)
            self.steps += 1
            ended = terminated or truncated or self.steps >= (interface.episode_steps or FALLBACK_EPISODE_STEPS)
            if ended:
                break
        self._actions.append(action)
        self._rewards.append(total)
        self._arrive(observation, action, total)
        return self._finish(bool(terminated)) if ended else None

    def _arrive(self, observation: Any, action: Shaped[np.ndarray, "..."] | None, reward: float) -> None:
        frame = None
        with self._stopwatch.timing("rendering" if self._interface.from_pixels else "simulation"):
            if self._interface.from_pixels:
                with blaming_the_environment("render"):
                    observation = frame = self.env.render()
            self._observations.append(self._interface.record(observation))
        self.arrival = self._interface.arrival(self._observations[-1], action, reward)
        if self.on_decision:
            self.on_decision(frame)

    def _finish(self, terminated: bool) -> Episode:
        self.arrival = None
        return Episode(
            observations={name: np.stack([row[name] for row in self._observations]) for name in self._observations[0]},
            actions=np.stack(self._actions),
            rewards=np.array(self._rewards, np.float32),
            terminated=terminated,
            dt=self._interface.dt,
            action_repeat=self._interface.action_repeat,
            steps=self.steps,
        )


def _checked_result(result: Any, method: str, names: str) -> Any:
    if not isinstance(result, tuple | list) or len(result) != names.count(",") + 1:
        raise ReverieError(
            f"The environment's {method} must return ({names}). "
            "Wrap an old Gym environment as shimmy.GymV21CompatibilityV0(env=env)."
        )
    return result
