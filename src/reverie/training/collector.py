"""Collecting training episodes, one decision at a time."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Float

from reverie.data.unrolls import UnrollQueue
from reverie.envs.batch import EnvBatch
from reverie.envs.interface import Interface
from reverie.seeding import generator_for
from reverie.training.budget import Budget
from reverie.training.driver import Driver
from reverie.training.journal import Journal
from reverie.training.learner import Learner

_DECISIONS_PER_TURN = 16


class Collector:
    def __init__(
        self,
        batch: EnvBatch,
        interface: Interface,
        learner: Learner,
        journal: Journal,
        seed: int,
        may_begin: Callable[[], bool] = lambda: True,
    ) -> None:
        self._batch, self._interface, self._learner, self._journal = batch, interface, learner, journal
        self._may_begin = may_begin
        self._team, first = learner.team, journal.last_episode_file
        self._driver = Driver(learner.agent.collecting, seed, f"collect from {first}{self._team.stream}", explore=True)
        self._rng = generator_for(seed, f"warm-up{self._team.stream}", first)
        self._random = self._rng.uniform(-1, 1, (len(batch.recorders), interface.spec.action_size))
        self._decisions = 0.0
        self._seconds = 0.0
        if learner.agent.needs.unroll and learner.agent.needs.learns:
            for recorder in batch.recorders:
                recorder.trail = []

    @property
    def steps_in_flight(self) -> int:
        """In all the processes, going by this one."""
        return self._team.size * (self._journal.exchange.steps + sum(each.steps for each in self._batch.running))

    @property
    def decisions_in_flight(self) -> int:
        own = self._journal.exchange.decisions + sum(each.decisions for each in self._batch.running)
        return self._team.size * own

    @property
    def envs(self) -> int:
        return self._team.size * len(self._batch.recorders)

    @property
    def seconds_per_decision(self) -> float:
        """For one decision in every environment, by the agent; 0 until it has made one."""
        return self._seconds / max(self._decisions, 1)

    def has_work(self, budget: Budget) -> bool:
        if self._batch.running:
            return True
        return not budget.covers(self._journal.steps + self._team.size * self._journal.exchange.steps)

    def take_turn(self, budget: Budget) -> None:
        """A team looks at each other only after several decisions."""
        for _ in range(1 if self._team.size == 1 else _DECISIONS_PER_TURN):
            if self.has_work(budget) and not self._has_unroll:
                self.advance(budget)
        self._hand_over_unroll(budget)

    def share(self, is_last: bool = False) -> None:
        self._journal.share(self._interface, is_urgent=is_last or not self._batch.running)

    def advance(self, budget: Budget) -> None:
        journal, started = self._journal, budget.elapsed
        self._batch.begin(self._rows_to_begin(budget))
        by_agent = self._learner.can_act
        share_deciding = len(self._batch.deciding) / max(len(self._batch.running), 1)
        if by_agent:
            with journal.stopwatch.timing("planning"):
                actions = self._driver.decide(self._learner.state, self._batch)
        else:
            actions = self._random_actions()
        for episode in self._batch.advance(actions):
            journal.add_episode(episode, self._interface)
        if by_agent:
            self._decisions += share_deciding
            self._seconds += budget.elapsed - started

    @contextlib.contextmanager
    def keeping_ended_episodes(self) -> Iterator[None]:
        """Those of trials that are cut short."""
        try:
            yield
        finally:
            for recorder in self._batch.running:
                for episode, _ in recorder.abandon():
                    self._journal.add_episode(episode, self._interface)

    @property
    def _has_unroll(self) -> bool:
        """Once the next decision might not fit in some environment's window. After an end, it adds two rows."""
        window = self._learner.loader.window or 0
        return any(each.trail and len(each.trail) + (not each.arrival) >= window for each in self._batch.recorders)

    def _hand_over_unroll(self, budget: Budget) -> None:
        loader, recorders, team = self._learner.loader, self._batch.recorders, self._team
        if not isinstance(loader, UnrollQueue):
            return
        if team.any(is_full := self._has_unroll) and team.all(is_full or not self.has_work(budget)):
            trails = [self._interface.steps_for(each.trail) if each.trail else None for each in recorders]
            loader.put(team.gathered(loader.unroll_of(trails, self._interface.spec)))
            self._learner.updates_owed += 1
            for each in recorders:
                each.trail = each.trail and each.trail[-1:]

    def _random_actions(self) -> Float[np.ndarray, "envs action"]:
        """Actions that change at every decision cancel out, and would leave a heavy system near its rest."""
        changes = self._rng.random(self._random.shape) * self._learner.agent.needs.warmup_hold < 1
        changes[self._batch.holding] = False
        for group in self._interface.spec.controls.groups:
            changes[:, group] = changes[:, group.start, None]
        self._random = np.where(changes, self._rng.uniform(-1, 1, self._random.shape), self._random)
        return self._random.astype(np.float32)

    def _rows_to_begin(self, budget: Budget) -> list[int]:
        """No more episodes start than the budget needs, given what those in flight should add."""
        journal, idle = self._journal, self._batch.idle
        if not idle or not self._may_begin():
            return []
        usual = self._interface.episode_steps or journal.steps // max(journal.episodes, 1)
        if not self._learner.agent.settings.has_model:
            # Its many environments would otherwise go idle long before the end.
            usual = journal.steps // max(journal.episodes, 1)
        usual *= self._learner.agent.needs.episodes_per_trial or 1
        own = journal.exchange.steps + sum(max(recorder.steps + 1, usual) for recorder in self._batch.running)
        return [
            row
            for earlier, row in enumerate(idle)
            if not budget.covers(journal.steps + self._team.size * (own + earlier * max(usual, 1)))
        ]
