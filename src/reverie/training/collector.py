"""Collecting training episodes, one decision at a time."""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from jaxtyping import Float

from reverie.core import Batch, Episode
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.stepping.batch import EnvBatch
from reverie.replay.unrolls import UnrollQueue
from reverie.runtime.driver import Driver
from reverie.seeding import generator_for
from reverie.setup.budget import Budget
from reverie.training.learner import Learner
from reverie.training.logger import RunLogger
from reverie.training.pieces import has_a_piece, piece_size

_DECISIONS_PER_TURN = 16
# An episode that must be cut for learning's sake may be this much longer than any before it.
_GROWTH = 1.5


class Collector:
    def __init__(
        self,
        batch: EnvBatch,
        env_spec: EnvironmentSpec,
        learner: Learner,
        logger: RunLogger,
        seed: int,
        may_begin: Callable[[], bool] = lambda: True,
    ) -> None:
        self._batch, self._env_spec, self._learner, self._logger = batch, env_spec, learner, logger
        self._may_begin, self._settings = may_begin, learner.agent.settings
        self._process_group, first = learner.process_group, logger.last_episode_file
        self._driver = Driver(
            learner.agent.collecting, seed, f"collect from {first}{self._process_group.stream}", explore=True
        )
        self._rng = generator_for(seed, f"warm-up{self._process_group.stream}", first)
        self._random = self._rng.uniform(-1, 1, (len(batch.recorders), env_spec.spec.action_size))
        self._decisions = 0.0
        self._seconds = 0.0
        self._piece = piece_size(env_spec, self._settings)
        self._held_back = [0] * len(batch.recorders)
        self._kept_at = time.monotonic()
        self._unrolls = deque[Batch]()
        if learner.agent.needs.unroll and learner.agent.needs.learns:
            for recorder in batch.recorders:
                recorder.trail = []

    @property
    def steps_in_flight(self) -> int:
        """In all the processes, going by this one."""
        return self._process_group.size * (
            self._logger.exchange.steps + sum(each.steps for each in self._batch.running)
        )

    @property
    def decisions_in_flight(self) -> int:
        own = self._logger.exchange.decisions + sum(each.decisions for each in self._batch.running)
        return self._process_group.size * own

    @property
    def envs(self) -> int:
        return self._process_group.size * len(self._batch.recorders)

    @property
    def seconds_per_decision(self) -> float:
        """For one decision in every environment, by the agent; 0 until it has made one."""
        return self._seconds / max(self._decisions, 1)

    def has_work(self, budget: Budget) -> bool:
        return bool(self._batch.running) or not budget.covers(self._logger.steps + self.steps_in_flight)

    def take_turn(self, budget: Budget, carry_on: Callable[[], bool]) -> None:
        """A real plant plays its episode out, so that whatever else the run does finds it at rest."""
        if self._settings.env.hardware:
            while self.has_work(budget) and carry_on():
                self.advance(budget)
                self._set_unroll_aside()
                if not self._batch.running:
                    break
            self._cut()
        else:
            # A team looks at each other only after several decisions.
            for _ in range(1 if self._process_group.size == 1 else _DECISIONS_PER_TURN):
                if self.has_work(budget) and not self._unrolls:
                    self.advance(budget)
                    self._set_unroll_aside()
        self._hand_over_unrolls(budget)

    def share(self, is_last: bool = False) -> None:
        self._logger.share(self._env_spec, is_urgent=is_last or not self._batch.running)

    def advance(self, budget: Budget) -> None:
        logger, started = self._logger, budget.elapsed
        self._batch.begin(self._rows_to_begin(budget))
        by_agent = self._learner.can_act
        share_deciding = len(self._batch.deciding) / max(len(self._batch.running), 1)
        if by_agent:
            with logger.stopwatch.timing("planning"):
                actions = self._driver.decide(self._learner.state, self._batch)
        else:
            actions = self._random_actions()
        self._store(self._batch.advance(actions))
        if budget.covers(logger.steps + self.steps_in_flight) or self._must_cut_to_learn:
            self._cut()
        elif self._piece and self._learns_in_flight:
            self._hand_over_pieces(self._piece)
        self._keep_unfinished()
        if by_agent:
            self._decisions += share_deciding
            self._seconds += budget.elapsed - started

    @contextlib.contextmanager
    def keeping_steps_in_flight(self) -> Iterator[None]:
        """However the run stops."""
        try:
            yield
        finally:
            self._cut()

    def _cut(self) -> None:
        try:
            self._batch.rest()
        finally:
            self._store(self._batch.cut())

    def _store(self, episodes: Iterable[Episode]) -> None:
        """An error in a callback must not lose the episodes that end beside the one which it was called for."""
        errors: list[BaseException] = []
        for row, together in self._by_trial(episodes):
            try:
                self._logger.add_episodes(together, self._env_spec, row, self._batch.recorders[row].pieces_end)
            except BaseException as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def _by_trial(self, episodes: Iterable[Episode]) -> Iterator[tuple[int, list[Episode]]]:
        """With the row of each. A trial is complete, unless its environment was cut short."""
        size, row, trial = self._learner.agent.needs.episodes_per_trial or 1, 0, list[Episode]()
        for episode in episodes:
            if trial and row != self._batch.last_row:
                yield row, trial
                trial = []
            row, trial = self._batch.last_row, [*trial, episode]
            if len(trial) == size:
                yield row, trial
                trial = []
        if trial:
            yield row, trial

    @property
    def _learns_in_flight(self) -> bool:
        """A real plant cannot wait for an update, and a team's replay holds only what all have read from files."""
        return self._process_group.size == 1 and not self._settings.env.hardware

    @property
    def _must_cut_to_learn(self) -> bool:
        """The cuts come ever later, so that an environment with long episodes of its own reaches their end."""
        if self._learns_in_flight or not self._piece:
            return False
        longest = max(self._settings.learning.warmup_episodes * self._piece, _GROWTH * self._logger.longest)
        return any(each.decisions >= longest for each in self._batch.running)

    def _hand_over_pieces(self, size: int) -> None:
        for recorder in self._batch.running:
            if has_a_piece(recorder.decisions, size):
                is_first = not recorder.pieces_end
                self._logger.add_piece(recorder.piece(size), self._env_spec, is_first)

    def _keep_unfinished(self) -> None:
        """Against a kill: a trial's episodes as they end, and long episodes as often as a checkpoint."""
        is_due = self._is_time_to_keep
        if not (is_due or self._env_spec.tasks):
            return
        for row, recorder in enumerate(self._batch.recorders):
            has_news = recorder.held_back > self._held_back[row] or (is_due and recorder.pieces_end)
            self._held_back[row] = recorder.held_back
            if has_news and (episodes := recorder.unfinished()):
                self._logger.keep_unfinished(row, episodes)
        if is_due:
            self._kept_at = time.monotonic()

    @property
    def _is_time_to_keep(self) -> bool:
        return time.monotonic() - self._kept_at >= max(self._settings.run.checkpoint_seconds, 1)

    def _set_unroll_aside(self) -> None:
        """Once the next decision might not fit in some environment's window. After an end, it adds two rows."""
        loader, recorders = self._learner.loader, self._batch.recorders
        if isinstance(loader, UnrollQueue) and any(
            each.trail and len(each.trail) + (not each.arrival) >= (loader.window or 0) for each in recorders
        ):
            self._unrolls.append(self._unroll(loader))

    def _unroll(self, loader: UnrollQueue) -> Batch:
        trails = []
        for each in self._batch.recorders:
            trails.append(self._env_spec.steps_for(each.trail) if each.trail else None)
            each.trail = each.trail and each.trail[-1:]
        return loader.unroll_of(trails, self._env_spec.spec)

    def _hand_over_unrolls(self, budget: Budget) -> None:
        loader, process_group = self._learner.loader, self._process_group
        if not isinstance(loader, UnrollQueue):
            return
        while process_group.any(self._unrolls) and process_group.all(self._unrolls or not self.has_work(budget)):
            loader.put(process_group.all_gather(self._unrolls.popleft() if self._unrolls else self._unroll(loader)))
            self._learner.updates_owed += 1

    def _random_actions(self) -> Float[np.ndarray, "envs action"]:
        """Actions that change at every decision cancel out, and would leave a heavy system near its rest."""
        changes = self._rng.random(self._random.shape) * self._learner.agent.needs.warmup_hold < 1
        changes[self._batch.holding] = False
        for group in self._env_spec.spec.controls.groups:
            changes[:, group] = changes[:, group.start, None]
        self._random = np.where(changes, self._rng.uniform(-1, 1, self._random.shape), self._random)
        actions = self._random.astype(np.float32)
        if self._env_spec.masks_moves:
            # The highest of a choice's values is taken.
            choices = actions[:, self._env_spec.spec.controls.continuous :]
            choices -= 4 * ~np.asarray(self._batch.arrivals().legal_moves)[:, -choices.shape[1] :]
        return actions

    def _rows_to_begin(self, budget: Budget) -> list[int]:
        """No more episodes start than the budget needs, given what those in flight should add."""
        logger, idle = self._logger, self._batch.idle
        if not idle or not self._may_begin():
            return []
        usual = logger.steps // logger.episodes if logger.has_seen_an_end else 0
        # The many environments of an agent with no model would otherwise go idle long before the end.
        if self._settings.has_model and not self._piece:
            usual = self._env_spec.episode_steps or usual
        usual *= self._learner.agent.needs.episodes_per_trial or 1
        own = logger.exchange.steps + sum(max(recorder.steps + 1, usual) for recorder in self._batch.running)
        return [
            row
            for earlier, row in enumerate(idle)
            if not budget.covers(logger.steps + self._process_group.size * (own + earlier * max(usual, 1)))
        ]
