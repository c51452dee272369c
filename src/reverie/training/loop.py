"""The training loop: collect while updating, then log, test or save when due. It never asks which agent it has.

Whatever depends on one process's clock or episodes is agreed in the process group, so that all take the same branch.
"""

import contextlib
import statistics
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path

from reverie.datasets.storage.episode_file import read_episode
from reverie.envs.stepping.env_pool import EnvPool
from reverie.episode import Episode
from reverie.runs.progress import Progress, Status
from reverie.runtime.background_compiler import BackgroundCompiler
from reverie.training.collector import Collector, Finished
from reverie.training.evaluator import PeriodicEvaluator
from reverie.training.finishing import finishing_seconds
from reverie.training.parts import Checkpointer, RunParts

_UPDATES_PER_BLOCK = 25
# Several processes synchronise only after so many decisions.
_DECISIONS_PER_SYNC = 16
_LARGEST_TEST_SHARE = 0.15


class Loop:
    def __init__(self, parts: RunParts, envs: EnvPool, collector: Collector, evaluator: PeriodicEvaluator) -> None:
        self.env_pool, self.collector, self.evaluator, self.interrupts = envs, collector, evaluator, parts.interrupts
        self.store, self.counters, self.replay, self.logger = parts.store, parts.counters, parts.replay, parts.logger
        self.learner, self.update_ratio, self.budget = parts.learner, parts.update_ratio, parts.budget
        self.checkpointer = Checkpointer(parts)
        self._group, self._stopwatch = self.learner.process_group, self.counters.stopwatch
        self._compiler, self._progress = BackgroundCompiler(), Progress()
        self._first_step, self._seconds_without_steps = self.counters.steps, self.budget.elapsed

    def run(self) -> None:
        with self.checkpointer.saving_at_exit(), contextlib.closing(self._progress), contextlib.closing(self._compiler):
            try:
                self._collect_before_compiling()
                learner = self.learner
                self._compiler.start(learner.agent, learner.state, learner.loader.window, self.evaluator.width)
                self._train()
            finally:
                self._hand_over(self.collector.cut())
            self._share_episodes(is_urgent=True)
            self.logger.log(self.learner.take_metrics())
            has_time = self._test_seconds < self.budget.seconds_left - self._finishing_seconds
            if self._group.is_rank_zero and self.evaluator.has_new_weights and has_time and not self._must_stop:
                self._test(lambda: self._may_go_on("testing", reserve=self._finishing_seconds))

    def _train(self) -> None:
        group = self._group
        while group.all(self._may_train(self._activity)):
            if group.any(job := self._uncompiled):
                self._wait_for(job)
            elif group.any(group.is_rank_zero and self._is_time_to_test):
                if group.is_rank_zero:
                    self._test(lambda: self._may_train("testing"))
            elif self.update_ratio.is_due:
                self._learn()
            elif group.any(self.collector.has_work or self.store.exchange.steps):
                self._collect()
            else:
                return
            self._share_episodes(is_urgent=self.collector.is_idle)
            self.checkpointer.save_if_due()
            with self._stopwatch.timing("saving"):
                self.store.flush_if_due()
            self.logger.flush()

    # Collecting

    def _collect(self) -> None:
        collector = self.collector
        if self.learner.agent.settings.env.hardware:
            # A real plant plays its episode out, so that it is at rest during whatever else the run does.
            while collector.has_work and self._may_train("collecting"):
                self._step()
                if collector.is_idle:
                    break
            self._hand_over(self.collector.cut())
        else:
            for _ in range(1 if self._group.size == 1 else _DECISIONS_PER_SYNC):
                if collector.has_work and not collector.unrolls:
                    self._step()
        self.update_ratio.earn_for_unrolls(collector.queue_unrolls())

    def _step(self) -> None:
        """One decision in every environment."""
        self._hand_over(self.collector.step(may_begin=self._may_begin_episodes))
        if self.collector.must_cut:
            self._hand_over(self.collector.cut())
        for piece, is_first in self.collector.take_pieces():
            self.counters.add_piece(piece)
            self.replay.add_piece(piece, is_first)
            self.update_ratio.earn()
            self.logger.log_episode(piece, is_piece=True)
        for row, episodes in self.collector.unfinished_to_keep():
            with self._stopwatch.timing("saving"):
                self.store.keep_unfinished(row, episodes)
        self.collector.set_unroll_aside()

    def _hand_over(self, finished: Iterable[Finished]) -> None:
        """Finished episodes go to storage first, so that nothing is learned from one that a kill could lose."""
        errors: list[BaseException] = []
        for row, episodes, start in finished:
            try:
                with self._stopwatch.timing("saving"):
                    stored = self.store.add(row, episodes)
                for file, episode in stored:
                    self._take_stored(file, episode, start)
            except BaseException as error:
                # An error in a callback must not lose the other episodes that ended in the same step.
                errors.append(error)
        if errors:
            raise errors[0]

    def _take_stored(self, file: Path | None, episode: Episode, start: int = 0) -> None:
        """A stored episode is counted, enters replay, earns its updates and is logged."""
        self.counters.add_episode(episode, start)
        with self._stopwatch.timing("saving"):
            self.replay.add_episode(episode, partial(read_episode, file) if file else lambda: episode, start)
        self.update_ratio.earn()
        self.logger.log_episode(episode)

    def _share_episodes(self, is_urgent: bool) -> None:
        """With several processes, an episode counts only once all of them have it."""
        if self._group.size > 1:
            with self._stopwatch.timing("waiting"):
                shared = self.store.exchange.share(is_urgent)
            for file, episode in shared:
                self._take_stored(file, episode)

    def _may_begin_episodes(self) -> bool:
        return not (self._group.is_rank_zero and self.evaluator.is_waiting)

    # Learning and testing

    def _learn(self) -> None:
        """One block of updates, which runs in a thread while this one collects."""
        learner, collector, update_ratio = self.learner, self.collector, self.update_ratio
        most = min(int(update_ratio.owed), _UPDATES_PER_BLOCK - learner.updates % _UPDATES_PER_BLOCK)
        position = self.budget.position(self.counters.steps, learner.updates, self.counters.seconds)
        begun = learner.start(most, self._stopwatch, lambda _: position)
        goal = collector.decisions + update_ratio.decisions_beside(begun)
        try:
            if not learner.can_act_meanwhile:
                learner.wait(self._stopwatch, self._may_finish_block)
            while collector.decisions < goal and collector.has_work and self._may_collect_beside:
                self._step()
        finally:
            update_ratio.spend(learner.finish(self._stopwatch, self._may_finish_block))
        if learner.updates % learner.needs.updates_per_log == 0:
            self.logger.log(learner.take_metrics())
            self.logger.log_histograms()

    def _may_finish_block(self) -> bool:
        """When a callback asks to stop, the block still runs to its end, so the weights do not depend on timing."""
        return self._may_train("learning") or (self.logger.stop_was_asked and not self.interrupts.received)

    @property
    def _may_collect_beside(self) -> bool:
        return not (self._group.is_rank_zero and self.evaluator.needs_the_envs) and self._may_train("learning")

    def _test(self, should_continue: Callable[[], bool]) -> None:
        while not self._compiler.testing.done():
            if not should_continue():
                return
            self._wait_for(self._compiler.testing)
        self._compiler.testing.result()
        if result := self.evaluator.run(should_continue):
            self.checkpointer.last_test, metrics = result
            self.checkpointer.save()
            self.logger.log(metrics)

    @property
    def _is_time_to_test(self) -> bool:
        """A test waits until the backlog of updates is paid, but not for ever."""
        if not (self.evaluator.is_due and self.collector.has_work):
            return False
        return self.evaluator.is_overdue or not (self.update_ratio.is_due and self.update_ratio.backlog > 0)

    # Compiling

    def _collect_before_compiling(self) -> None:
        """Compiling needs the window length, which may depend on the first episodes.

        It also holds the GIL, which would delay a real plant's commands and make fast environments look slow.
        """
        while self._group.any(self.collector.has_work):
            is_time_critical = self.env_pool.is_being_timed or self.env_pool.is_real
            if self.learner.loader.window and self._group.all(self.learner.can_act or not is_time_critical):
                return
            if not self._group.all(self._may_train("collecting")):
                return
            self._collect()
            self._share_episodes(is_urgent=self.collector.is_idle)

    @property
    def _uncompiled(self) -> Future[None] | None:
        """The compilation that the next iteration has to wait for, if any."""
        compiler = self._compiler
        if self.env_pool.is_real:
            needed = [compiler.update, compiler.collecting, compiler.testing]
        elif self.update_ratio.is_due and self.update_ratio.backlog >= _UPDATES_PER_BLOCK:
            needed = [compiler.update]
        else:
            needed = [compiler.update, compiler.collecting] if self.learner.can_act else []
        for job in needed:
            if not job.done():
                return job
            job.result()
        return None

    def _wait_for(self, job: Future[None] | None) -> None:
        started = self.budget.elapsed
        with self._stopwatch.timing("compiling"):
            wait([job] if job else [], timeout=0.1)
        self._seconds_without_steps += self.budget.elapsed - started

    # When to stop, and the progress line

    def _may_train(self, activity: str) -> bool:
        """Training stops early enough for a last test and the report, unless that test would take too long."""
        test = 1.5 * self._test_seconds + 1
        fits = self.budget.seconds is None or test <= _LARGEST_TEST_SHARE * self.budget.seconds
        return self._may_go_on(activity, reserve=self._finishing_seconds + (test if fits else 0))

    def _may_go_on(self, activity: str, reserve: float) -> bool:
        if self._progress.is_due and self._group.is_rank_zero:
            self._progress.show(self._status(activity))
        return not self._must_stop and self.budget.seconds_left > reserve

    @property
    def _must_stop(self) -> bool:
        return self.interrupts.received is not None or self.logger.stop_was_asked

    @property
    def _finishing_seconds(self) -> float:
        return finishing_seconds(self.learner.agent, self._compiler.seconds)

    @property
    def _test_seconds(self) -> float:
        """Both rates err upwards: collecting waits for updates, and a test also resets and writes a clip."""
        collecting = self.collector.seconds_per_decision + self._compiler.seconds_per_plan
        return self.evaluator.decisions_needed * min(collecting, self.evaluator.seconds_per_decision)

    @property
    def _activity(self) -> str:
        return "compiling" if self._uncompiled else "learning" if self.update_ratio.is_due else "collecting"

    def _status(self, activity: str) -> Status:
        budget, counters, collector = self.budget, self.counters, self.collector
        steps = counters.steps + collector.steps_in_flight
        speed = (steps - self._first_step) / max(budget.elapsed - self._seconds_without_steps, 1.0)
        left = [] if budget.seconds is None else [budget.seconds_left]
        if budget.steps and self.learner.seconds_per_update and counters.steps:
            growth = max(0, budget.steps - counters.steps) / counters.steps
            learning = self.update_ratio.forecast(growth * counters.decisions, growth) * self.learner.seconds_per_update
            decisions = max(0, budget.steps - steps) * counters.decisions / counters.steps / self.update_ratio.envs
            collecting = decisions * collector.seconds_per_decision
            work = max(learning, collecting) if self.update_ratio.overlaps else learning + collecting
            left.append(work + self._test_seconds + self._finishing_seconds)
        recent = statistics.fmean(counters.recent_returns) if counters.recent_returns else None
        return Status(activity, steps, budget.steps, speed, recent, min(left, default=None))
