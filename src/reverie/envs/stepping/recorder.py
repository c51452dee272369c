"""Keeping what happens in one environment as an episode."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reverie.core import LEGAL_MOVES, PLAYER, Episode
from reverie.envs.rendering.camera import Camera
from reverie.envs.spaces.actions import Action
from reverie.envs.spaces.env_spec import FALLBACK_EPISODE_STEPS, Arrival, EnvironmentSpec, Recorded
from reverie.envs.stepping.simulator import Order, Outcome


class Played(NamedTuple):
    episode: Episode
    infos: list[dict[str, float]]
    """If they were read, the numbers in each step's `info`."""


class Recorder:
    """Turns decisions into orders for a simulator, and their outcomes into rows."""

    def __init__(self, env_spec: EnvironmentSpec) -> None:
        self.arrival: Arrival | None = None
        """What the agent must answer; None between episodes."""
        self.trail: list[Arrival] | None = None
        """Where it is a list, every arrival joins it, each episode's last too."""
        self.limit = env_spec.episode_steps or FALLBACK_EPISODE_STEPS
        self.camera: Camera | None = None
        self.reads_info = False
        self.pieces_end = 0
        """The decisions of this episode that have gone ahead of it into replay."""
        self._steps = 0
        self._infos: list[dict[str, float]] = []
        self._env_spec = env_spec
        self._observations: list[Recorded] = []
        self._actions: list[Action] = []
        self._rewards: list[float] = []

    @property
    def steps(self) -> int:
        """Environment steps that have not been handed over."""
        return self._steps - self.pieces_end * self._env_spec.action_repeat

    @property
    def decisions(self) -> int:
        return len(self._actions) - self.pieces_end

    @property
    def held_back(self) -> int:
        """Episodes that have ended, and have not been handed over."""
        return 0

    def order_to_reset(self, seed: int | None) -> Order:
        return Order(seed=seed, film=self._is_filmed)

    def order_for(self, action: Action) -> Order:
        steps = min(self._env_spec.action_repeat, self.limit - self._steps)
        return Order(action, steps, film=self._is_filmed, read_info=self.reads_info)

    def take(self, order: Order, outcome: Outcome) -> list[Played]:
        """The episode is handed over when it ends."""
        if order.action is None:
            self._steps, self._infos, self.pieces_end = 0, [], 0
            self._observations, self._actions, self._rewards = [], [], []
        else:
            self._steps += outcome.steps
            self._infos += outcome.infos
            self._actions.append(order.action)
            self._rewards.append(outcome.reward)
        self._observations.append(outcome.observation)
        ended = outcome.terminated or outcome.truncated or self._steps >= self.limit
        if self.camera:
            self.camera.take(outcome.frame, is_last=ended)
        arrival = Arrival(outcome.observation, order.action, outcome.reward, is_terminal=outcome.terminated)
        if self.trail is not None:
            self.trail.append(arrival)
        self.arrival = None if ended else arrival
        return [Played(self._episode(outcome.terminated), self._infos)] if ended else []

    def piece(self, decisions: int) -> Episode:
        """The next so many decisions of the episode in flight."""
        start, self.pieces_end = self.pieces_end, self.pieces_end + decisions
        return self._episode(False, start, self.pieces_end)

    def unfinished(self) -> list[Episode]:
        """All that is in flight, as it would be stored if the run stopped now."""
        return [replace(self._episode(False), is_partial=True)] if self.arrival and self._actions else []

    def cut(self) -> list[Episode]:
        """End the episode here."""
        episodes, self.arrival = self.unfinished(), None
        return episodes

    @property
    def _is_filmed(self) -> bool:
        return self.camera is not None and self.camera.is_filming

    def _episode(self, terminated: bool, start: int = 0, stop: int | None = None) -> Episode:
        env_spec, rows = self._env_spec, self._observations[start : stop and stop + 1]
        seen = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        return Episode(
            observations=seen,
            actions=np.array(self._actions[start:stop]),
            rewards=np.array(self._rewards[start:stop], np.float32),
            terminated=terminated,
            dt=env_spec.dt,
            action_repeat=env_spec.action_repeat,
            steps=0 if stop else self._steps,
            players=seen[PLAYER] if env_spec.players > 1 else None,
            legal_moves=seen[LEGAL_MOVES].reshape(len(rows), -1) > 0 if env_spec.masks_moves else None,
        )
