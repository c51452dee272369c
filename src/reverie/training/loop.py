"""The one loop: collect while updating, then log, test or save when due. It never asks which agent it has.

Whatever depends on one process's clock or episodes goes through the team, so that all take the same branch.
"""

import contextlib
import statistics
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field

from reverie.envs.stepping.env_pool import EnvPool
from reverie.runs.progress import Progress, Status
from reverie.runtime.background_compiler import BackgroundCompiler
from reverie.runtime.interrupts import Interrupts
from reverie.setup.budget import Budget
from reverie.training.collector import Collector
from reverie.training.evaluator import PeriodicEvaluator
from reverie.training.finishing import finishing_seconds
from reverie.training.learner import Learner
from reverie.training.logger import RunLogger
from reverie.training.update_ratio import UpdateRatio

_UPDATES_PER_ROUND = 25
_LARGEST_TEST_SHARE = 0.15


@dataclass
class Loop:
    learner: Learner
    env_pool: EnvPool
    collector: Collector
    evaluator: PeriodicEvaluator
    logger: RunLogger
    budget: Budget
    interrupts: Interrupts
    compiler: BackgroundCompiler = field(default_factory=BackgroundCompiler)
    progress: Progress = field(default_factory=Progress)
    _first_step: int = 0
    _seconds_without_steps: float = 0.0

    def __post_init__(self) -> None:
        self._update_ratio, self._process_group = (
            UpdateRatio(self.learner, self.collector, self.logger),
            self.learner.process_group,
        )

    def run(self) -> None:
        self._first_step, self._seconds_without_steps = self.logger.steps, self.budget.elapsed
        with self.logger.saving_at_exit(), contextlib.closing(self.progress), contextlib.closing(self.compiler):
            with self.collector.keeping_steps_in_flight():
                self._collect_before_compiling()
                self.compiler.start(self.learner.agent, self.learner.state, self.learner.loader.window)
                self._train()
            self.collector.share(is_last=True)
            self.logger.log(self.learner.take_metrics())
            has_time = self._test_seconds < self.budget.seconds_left - self._finishing_seconds
            if self._process_group.is_rank_zero and self.evaluator.has_news and has_time and not self._must_stop:
                self._test(lambda: self._may_go_on("testing", reserve=self._finishing_seconds))

    def _collect_before_compiling(self) -> None:
        """The compiler needs a batch's length. It also holds the interpreter, which would delay a real plant's
        commands, and make quick environments look slow."""
        collector, learner, process_group = self.collector, self.learner, self._process_group
        while process_group.any(collector.has_work(self.budget)):
            is_delicate = self.env_pool.is_being_timed or self.env_pool.is_real
            if learner.loader.window and process_group.all(learner.can_act or not is_delicate):
                return
            if not process_group.all(self._may_train("collecting")):
                return
            collector.take_turn(self.budget, lambda: self._may_train("collecting"))
            collector.share()

    def _train(self) -> None:
        learner, collector, process_group = self.learner, self.collector, self._process_group
        while process_group.all(self._may_train(self._activity)):
            if process_group.any(needed := self._uncompiled):
                self._wait_for(needed)
            elif process_group.any(process_group.is_rank_zero and self._is_time_to_test):
                if process_group.is_rank_zero:
                    self._test(lambda: self._may_train("testing"))
            elif learner.is_due:
                self._learn()
            elif process_group.any(collector.has_work(self.budget) or self.logger.exchange.steps):
                collector.take_turn(self.budget, lambda: self._may_train("collecting"))
            else:
                return
            collector.share()
            self.logger.keep_up()

    def _test(self, carry_on: Callable[[], bool]) -> None:
        while not self.compiler.testing.done():
            if not carry_on():
                return
            self._wait_for(self.compiler.testing)
        self.compiler.testing.result()
        self.evaluator.run(carry_on)

    def _learn(self) -> None:
        learner, logger, collector, update_ratio = self.learner, self.logger, self.collector, self._update_ratio
        most = min(int(learner.updates_owed), _UPDATES_PER_ROUND - learner.updates % _UPDATES_PER_ROUND)
        position = self.budget.position(logger.steps, learner.updates, logger.seconds)
        goal = update_ratio.decisions + update_ratio.decisions_beside(
            learner.start(most, logger.stopwatch, lambda _: position)
        )
        try:
            if not learner.can_act_meanwhile:
                learner.wait(logger.stopwatch, self._may_end_the_round)
            while update_ratio.decisions < goal and collector.has_work(self.budget) and self._may_collect_beside:
                collector.advance(self.budget)
        finally:
            learner.finish(logger.stopwatch, self._may_end_the_round)
        if learner.updates % learner.agent.needs.updates_per_log == 0:
            logger.log(learner.take_metrics())
            logger.log_histograms()

    def _may_end_the_round(self) -> bool:
        """A callback's stop waits for it, and so leaves the same weights on any machine."""
        return self._may_train("learning") or (self.logger.stop_was_asked and not self.interrupts.received)

    @property
    def _is_time_to_test(self) -> bool:
        """A backlog is paid first, unless it never ends."""
        has_waited = self.evaluator.is_overdue or not self._update_ratio.is_behind
        return self.evaluator.is_due and has_waited and self.collector.has_work(self.budget)

    @property
    def _may_collect_beside(self) -> bool:
        return not (self._process_group.is_rank_zero and self.evaluator.needs_the_envs) and self._may_train("learning")

    @property
    def _uncompiled(self) -> Future[None] | None:
        """What the next step has to wait for."""
        learner, compiler = self.learner, self.compiler
        only_learns = learner.is_due and self._update_ratio.backlog >= _UPDATES_PER_ROUND
        needed = [compiler.update] if only_learns else [compiler.update, compiler.collecting] * learner.can_act
        if self.env_pool.is_real:
            needed = [compiler.update, compiler.collecting, compiler.testing]
        for job in needed:
            if not job.done():
                return job
            job.result()
        return None

    def _wait_for(self, job: Future[None] | None) -> None:
        started = self.budget.elapsed
        with self.logger.stopwatch.timing("compiling"):
            wait([job] if job else [], timeout=0.1)
        self._seconds_without_steps += self.budget.elapsed - started

    @property
    def _activity(self) -> str:
        return "compiling" if self._uncompiled else "learning" if self.learner.is_due else "collecting"

    @property
    def _must_stop(self) -> bool:
        return self.interrupts.received is not None or self.logger.stop_was_asked

    @property
    def _finishing_seconds(self) -> float:
        return finishing_seconds(self.learner.agent.settings, self.compiler.seconds)

    @property
    def _test_seconds(self) -> float:
        return self.evaluator.decisions_needed * (self.collector.seconds_per_decision + self.compiler.seconds_per_plan)

    def _may_train(self, activity: str) -> bool:
        """Training stops early enough for a last test and the report, unless that test would take too long."""
        test = 1.5 * self._test_seconds + 1
        fits = self.budget.seconds is None or test <= _LARGEST_TEST_SHARE * self.budget.seconds
        return self._may_go_on(activity, self._finishing_seconds + test * fits)

    def _may_go_on(self, activity: str, reserve: float) -> bool:
        if self.progress.is_due and self._process_group.is_rank_zero:
            self.progress.show(self._status(activity))
        return not self._must_stop and self.budget.seconds_left > reserve

    def _status(self, activity: str) -> Status:
        budget, logger = self.budget, self.logger
        steps = logger.steps + self.collector.steps_in_flight
        speed = (steps - self._first_step) / max(budget.elapsed - self._seconds_without_steps, 1.0)
        left = [] if budget.seconds is None else [budget.seconds_left]
        if budget.steps and self.learner.seconds_per_update and logger.steps:
            work = self._update_ratio.seconds_for(max(0, budget.steps - logger.steps), self.collector.steps_in_flight)
            left.append(work + self._test_seconds + self._finishing_seconds)
        recent = statistics.fmean(logger.recent_returns) if logger.recent_returns else None
        return Status(activity, steps, budget.steps, speed, recent, min(left, default=None))
