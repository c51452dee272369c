"""Trials: several episodes on one task, through which an agent keeps its belief."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float

from reverie.core import Episode
from reverie.envs.spaces.actions import Action
from reverie.envs.spaces.env_spec import FALLBACK_EPISODE_STEPS, Arrival, EnvironmentSpec
from reverie.envs.stepping.recorder import Played, Recorder
from reverie.envs.stepping.simulator import Order, Outcome
from reverie.errors import ReverieError
from reverie.settings import TrialSettings


@dataclass(frozen=True)
class Trials:
    """What the environments of a batch share."""

    tasks: Iterator[tuple[int, Any]]
    """Each trial takes the next, with its number."""
    settings: TrialSettings


class TrialRecorder(Recorder):
    """A trial's episodes are handed over together, so that they are stored side by side.

    The agent gets the last step of each, for its reward, and a reset takes the place of its answer.
    """

    def __init__(self, env_spec: EnvironmentSpec, trials: Trials) -> None:
        super().__init__(env_spec)
        self._trials = trials
        self._number, self._task = 0, None
        self._ended: list[Played] = []
        self._dense_rewards: list[float | None] = []
        self._is_between_episodes = False

    @property
    def held_back(self) -> int:
        return len(self._ended)

    @property
    def steps(self) -> int:
        return sum(each.episode.steps for each in self._ended) + super().steps * (not self._is_between_episodes)

    @property
    def decisions(self) -> int:
        return sum(len(each.episode) for each in self._ended) + super().decisions * (not self._is_between_episodes)

    def order_to_reset(self, seed: int | None) -> Order:
        if not self._ended:
            self._number, self._task = next(self._trials.tasks)
        return replace(super().order_to_reset(seed), options={"task": self._task})

    def order_for(self, action: Action) -> Order:
        if self._is_between_episodes:
            return self.order_to_reset(None)
        return replace(super().order_for(action), dense_key=self._trials.settings.dense_reward)

    def take(self, order: Order, outcome: Outcome) -> list[Played]:
        if order.action is None:
            self._dense_rewards = []
        else:
            self._dense_rewards.append(outcome.dense_reward)
        just_ended = super().take(order, outcome)
        self._is_between_episodes = bool(just_ended)
        for episode, infos in just_ended:
            if episode.steps >= FALLBACK_EPISODE_STEPS and not self._env_spec.episode_steps:
                raise ReverieError(
                    f"An episode went on for {episode.steps:,} steps, and trials need short ones. "
                    "Set episode_steps, and train in another out."
                )
            self._ended.append(Played(self._in_trial(episode), infos))
        if len(self._ended) == self._trials.settings.episodes_per_trial:
            ended, self._ended, self.arrival = self._ended, [], None
            return ended
        if just_ended or (order.action is None and self._ended):
            self.arrival = Arrival(outcome.observation, order.action, outcome.reward, keeps_belief=True)
        return []

    def unfinished(self) -> list[Episode]:
        in_flight = [] if self._is_between_episodes else super().unfinished()
        return [each.episode for each in self._ended] + [self._in_trial(each) for each in in_flight]

    def cut(self) -> list[Episode]:
        episodes, self._ended = super().cut(), []
        return episodes

    def _in_trial(self, episode: Episode) -> Episode:
        return replace(episode, starts_trial=not self._ended, task=self._number, dense_rewards=self._dense())

    def _dense(self) -> Float[np.ndarray, " decisions"] | None:
        key = self._trials.settings.dense_reward
        if None not in self._dense_rewards:
            return np.array(self._dense_rewards, np.float32)
        if any(each is not None for each in self._dense_rewards) or key not in ("", TrialSettings.dense_reward):
            raise ReverieError(f"A step's info has no {key!r}. Give it at every step, or set dense_reward to ''.")
        return None
