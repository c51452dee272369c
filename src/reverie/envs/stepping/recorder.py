"""Recording one environment: as an episode, as a trial of episodes on one task, or as orders that can be replayed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from reverie.core import LEGAL_MOVES, PLAYER
from reverie.envs.rendering.camera import Camera
from reverie.envs.spaces.actions import Action
from reverie.envs.spaces.env_spec import FALLBACK_EPISODE_STEPS, EnvironmentSpec, Recorded, Timestep
from reverie.envs.stepping.simulator import Order, Outcome, Simulator
from reverie.episode import Episode
from reverie.errors import ReverieError
from reverie.settings import TrialSettings


class Played(NamedTuple):
    episode: Episode
    infos: list[dict[str, float]]
    """If they were read, the numbers in each step's `info`."""


class Recorder:
    """Turns decisions into orders for a simulator, and their outcomes into rows."""

    def __init__(self, env_spec: EnvironmentSpec) -> None:
        self.timestep: Timestep | None = None
        """What the agent must answer; None between episodes."""
        self.trail: list[Timestep] | None = None
        """If it is a list, every timestep is appended, including each episode's last."""
        self.limit = env_spec.episode_steps or FALLBACK_EPISODE_STEPS
        self.camera: Camera | None = None
        self.reads_info = False
        self.pieces_end = 0
        """How many decisions of the running episode have already gone into replay."""
        self.steady = 0
        """How many of the latest decisions have had the same reward."""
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
    def has_settled(self) -> bool:
        """Whether the episode had another reward before its steady one."""
        return self.steady < len(self._rewards)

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
            self._steps, self._infos, self.pieces_end, self.steady = 0, [], 0, 0
            self._observations, self._actions, self._rewards = [], [], []
        else:
            self._steps += outcome.steps
            self._infos += outcome.infos
            self._actions.append(order.action)
            self.steady = self.steady + 1 if self._rewards[-1:] == [outcome.reward] else 1
            self._rewards.append(outcome.reward)
        self._observations.append(outcome.observation)
        ended = outcome.terminated or outcome.truncated or self._steps >= self.limit
        if self.camera:
            self.camera.take(outcome.frame, is_last=ended)
        timestep = Timestep(outcome.observation, order.action, outcome.reward, is_terminal=outcome.terminated)
        if self.trail is not None:
            self.trail.append(timestep)
        self.timestep = None if ended else timestep
        return [Played(self._episode(outcome.terminated), self._infos)] if ended else []

    def piece(self, decisions: int) -> Episode:
        """The next `decisions` steps of the running episode."""
        start, self.pieces_end = self.pieces_end, self.pieces_end + decisions
        return self._episode(False, start, self.pieces_end)

    def unfinished(self) -> list[Episode]:
        """All that is in flight, as it would be stored if the run stopped now."""
        return [replace(self._episode(False), is_partial=True)] if self.timestep and self._actions else []

    def cut(self) -> list[Episode]:
        """End the episode here."""
        episodes, self.timestep = self.unfinished(), None
        return episodes

    @property
    def _is_filmed(self) -> bool:
        return self.camera is not None and self.camera.is_filming

    def _episode(self, terminated: bool, start: int = 0, stop: int | None = None) -> Episode:
        env_spec, rows = self._env_spec, self._observations[start : stop + 1 if stop else None]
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
        return sum(each.episode.steps for each in self._ended) + (0 if self._is_between_episodes else super().steps)

    @property
    def decisions(self) -> int:
        return sum(len(each.episode) for each in self._ended) + (0 if self._is_between_episodes else super().decisions)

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
            ended, self._ended, self.timestep = self._ended, [], None
            return ended
        if just_ended or (order.action is None and self._ended):
            self.timestep = Timestep(outcome.observation, order.action, outcome.reward, keeps_belief=True)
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


@dataclass
class Replayable:
    """An episode's orders and their outcomes. Repeating them brings an environment back to any moment of it."""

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
