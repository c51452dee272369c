"""Collecting training episodes, one decision at a time."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from reverie.core import Batch
from reverie.envs.stepping.batch import EnvBatch, IndependentBatch
from reverie.episode import Episode
from reverie.replay.loaders import UnrollQueue
from reverie.runtime.compiled import Driver
from reverie.seeding import generator_for
from reverie.training.parts import RunParts
from reverie.training.replay_feeder import has_a_piece, is_open_ended, piece_size

# Where learning waits for episodes to end, each is cut at this multiple of the longest so far.
_GROWTH = 1.5
# Without a reward, an agent may still be on its way to one, so a restart waits so many times as long.
_LOST = 4


class Finished(NamedTuple):
    """An episode or a trial from the environment in `row`. The decisions before `start` went ahead as pieces."""

    row: int
    episodes: list[Episode]
    start: int


class Collector:
    """Steps the environments and yields what they produce. It only reads the counters and the store."""

    def __init__(self, parts: RunParts, batch: EnvBatch, seed: int) -> None:
        env_spec, learner = parts.env_spec, parts.learner
        self._batch, self._env_spec, self._learner, self._counters = batch, env_spec, learner, parts.counters
        self._budget, self._unshared, self._settings = parts.budget, parts.store.exchange, learner.agent.settings
        # Random streams count from the last episode, so that a resumed run does not repeat its choices.
        self._group, first = learner.process_group, parts.store.folder.last_number
        self._driver = Driver(learner.agent.collecting, seed, f"collect from {first}{self._group.stream}", explore=True)
        self._rng = generator_for(seed, f"warm-up{self._group.stream}", first)
        self._random = self._rng.uniform(-1, 1, (len(batch.recorders), env_spec.spec.action_size))
        self._timed_decisions = self._timed_seconds = 0.0
        self._piece = piece_size(env_spec, self._settings)
        # A real plant cannot wait for an update, and several processes learn only from what all have read from files.
        self._learns_in_flight = self._group.size == 1 and not self._settings.env.hardware
        self._held_back = [0] * len(batch.recorders)
        self._kept_at = time.monotonic()
        self.unrolls = deque[Batch]()
        if learner.needs.unroll and learner.needs.learns:
            for recorder in batch.recorders:
                recorder.trail = []

    @property
    def steps_in_flight(self) -> int:
        """For all processes, estimated from this one."""
        return self._group.size * (self._unshared.steps + sum(each.steps for each in self._batch.running))

    @property
    def decisions(self) -> int:
        """All of the run's, with those in flight."""
        own = self._unshared.decisions + sum(each.decisions for each in self._batch.running)
        return self._counters.decisions + self._group.size * own

    @property
    def seconds_per_decision(self) -> float:
        """For one decision in every environment, by the agent; 0 until it has made one."""
        return self._timed_seconds / max(self._timed_decisions, 1)

    @property
    def is_idle(self) -> bool:
        return not self._batch.running

    @property
    def has_work(self) -> bool:
        return not self.is_idle or not self._budget.covers(self._counters.steps + self.steps_in_flight)

    def step(self, may_begin: Callable[[], bool]) -> Iterator[Finished]:
        """Each episode is yielded as it ends, so that an error in another environment cannot lose it."""
        started = self._budget.elapsed
        self._batch.begin(self._rows_to_begin() if self._batch.idle and may_begin() else [])
        if not self._learner.can_act:
            yield from self._by_trial(self._batch.advance(self._random_actions()))
            return
        share_deciding = len(self._batch.deciding) / max(len(self._batch.running), 1)
        with self._counters.stopwatch.timing("planning"):
            actions = self._driver.decide(self._learner.state, self._batch)
        yield from self._by_trial(self._batch.advance(actions))
        yield from self._restart_settled()
        self._timed_decisions += share_deciding
        self._timed_seconds += self._budget.elapsed - started

    @property
    def must_cut(self) -> bool:
        """Whether the episodes in flight must end now: for the budget, or because learning has to wait for them."""
        if self._budget.covers(self._counters.steps + self.steps_in_flight):
            return True
        if self._learns_in_flight or not self._piece:
            return False
        # The cuts come ever later, so that an environment with long episodes of its own reaches their end.
        longest = max(self._settings.learning.warmup_episodes * self._piece, _GROWTH * self._counters.longest)
        return any(each.decisions >= longest for each in self._batch.running)

    def cut(self) -> Iterator[Finished]:
        """End the episodes in flight, even if a plant fails to come to rest."""
        try:
            self._batch.rest()
        finally:
            yield from self._by_trial(self._batch.cut())

    def take_pieces(self) -> Iterator[tuple[Episode, bool]]:
        """The next piece of each long episode in flight, and whether it is that episode's first."""
        if self._piece and self._learns_in_flight:
            for recorder in self._batch.running:
                if has_a_piece(recorder.decisions, self._piece):
                    is_first = not recorder.pieces_end
                    yield recorder.piece(self._piece), is_first

    def unfinished_to_keep(self) -> Iterator[tuple[int, list[Episode]]]:
        """What to copy to disk in case of a kill: a trial's episodes as they end, and long episodes at intervals."""
        is_due = self._is_time_to_keep
        if not (is_due or self._env_spec.tasks):
            return
        for row, recorder in enumerate(self._batch.recorders):
            has_grown = recorder.held_back > self._held_back[row] or (is_due and recorder.pieces_end)
            self._held_back[row] = recorder.held_back
            if has_grown and (episodes := recorder.unfinished()):
                yield row, episodes
        if is_due:
            self._kept_at = time.monotonic()

    @property
    def _is_time_to_keep(self) -> bool:
        return time.monotonic() - self._kept_at >= max(self._settings.run.checkpoint_seconds, 1)

    def set_unroll_aside(self) -> None:
        """Close the unroll when the next decision might not fit in its window. One after a reset takes two rows."""
        loader, recorders = self._learner.loader, self._batch.recorders
        if isinstance(loader, UnrollQueue) and any(
            each.trail and len(each.trail) + (not each.timestep) >= (loader.window or 0) for each in recorders
        ):
            self.unrolls.append(self._unroll(loader))

    def queue_unrolls(self) -> int:
        """For on-policy agents: once every process has an unroll, they become a batch. Returns how many batches."""
        loader, group, batches = self._learner.loader, self._group, 0
        if isinstance(loader, UnrollQueue):
            while group.any(self.unrolls) and group.all(self.unrolls or not self.has_work):
                loader.put(group.all_gather(self.unrolls.popleft() if self.unrolls else self._unroll(loader)))
                batches += 1
        return batches

    def _unroll(self, loader: UnrollQueue) -> Batch:
        trails = []
        for each in self._batch.recorders:
            trails.append(self._env_spec.steps_for(each.trail) if each.trail else None)
            each.trail = None if each.trail is None else each.trail[-1:]
        return loader.unroll_of(trails, self._env_spec.spec)

    def _restart_settled(self) -> Iterator[Finished]:
        """An agent that rests at its goal, or is lost, learns less from that than from a new start and a new goal.

        The first half of the environments play whole episodes, which give the returns and reach far rewards.
        """
        patience, recorders = self._settings.actor_critic.restart_after, self._batch.recorders
        heeds_rewards = self._counters.steps >= self._settings.uncertainty.explore_steps
        needs_whole_episodes = self._learner.needs.updates_per_episode or not isinstance(self._batch, IndependentBatch)
        if not patience or not heeds_rewards or needs_whole_episodes:
            return
        for row in range((len(recorders) + 1) // 2, len(recorders)):
            if timestep := (recorder := recorders[row]).timestep:
                # A positive reward from the very start is for staying alive, and not for a goal.
                rests = timestep.reward > 0 and recorder.has_settled and recorder.steady >= patience
                is_lost = timestep.reward <= 0 and recorder.steady >= _LOST * patience
                if rests or is_lost:
                    yield Finished(row, recorder.cut(), recorder.pieces_end)

    def _by_trial(self, episodes: Iterable[Episode]) -> Iterator[Finished]:
        """Group episodes into trials. Each is complete, unless its environment was cut short."""
        batch, row, trial = self._batch, 0, list[Episode]()
        for episode in episodes:
            if trial and row != batch.last_row:
                yield Finished(row, trial, batch.recorders[row].pieces_end)
                trial = []
            row, trial = batch.last_row, [*trial, episode]
            if len(trial) == (self._learner.needs.episodes_per_trial or 1):
                yield Finished(row, trial, batch.recorders[row].pieces_end)
                trial = []
        if trial:
            yield Finished(row, trial, batch.recorders[row].pieces_end)

    def _random_actions(self) -> Float[np.ndarray, "envs action"]:
        """Each is held for a while, as actions that change at every decision cancel out in a slow system."""
        changes = self._rng.random(self._random.shape) * self._learner.needs.warmup_hold < 1
        changes[self._batch.holding] = False
        for group in self._env_spec.spec.controls.groups:
            changes[:, group] = changes[:, group.start, None]
        self._random = np.where(changes, self._rng.uniform(-1, 1, self._random.shape), self._random)
        actions = self._random.astype(np.float32)
        if self._env_spec.masks_moves:
            # A discrete action takes its highest value, so illegal options go below all others.
            choices = actions[:, self._env_spec.spec.controls.continuous :]
            choices -= 4 * ~np.asarray(self._batch.timesteps().legal_moves)[:, -choices.shape[1] :]
        return actions

    def _rows_to_begin(self) -> list[int]:
        """No more episodes start than the budget needs, given what those in flight should add."""
        counters, needs = self._counters, self._learner.needs
        usual = int(counters.usual_decisions * self._env_spec.action_repeat) if counters.recent_returns else 0
        # Quick episodes mostly end long before their limit. Going by it would leave their many environments idle.
        if not needs.quick_episodes and not is_open_ended(self._env_spec):
            usual = self._env_spec.episode_steps or usual
        usual *= needs.episodes_per_trial or 1
        own = self._unshared.steps + sum(max(recorder.steps + 1, usual) for recorder in self._batch.running)
        return [
            row
            for earlier, row in enumerate(self._batch.idle)
            if not self._budget.covers(counters.steps + self._group.size * (own + earlier * max(usual, 1)))
        ]
