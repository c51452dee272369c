"""The one loop: collect while updating, then log, test or save when due. It never asks which agent it has.

Whatever depends on one process's clock or episodes goes through the team, so that all take the same branch.
"""

import contextlib
import statistics
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field

from reverie.envs.stepping.env_pool import Fleet
from reverie.runs.progress import Progress, Status
from reverie.runtime.background_compiler import BackgroundCompiler
from reverie.setup.budget import Budget
from reverie.training.collector import Collector
from reverie.training.finishing import finishing_seconds
from reverie.runtime.interrupts import Interrupts
from reverie.training.logger import Journal
from reverie.training.learner import Learner
from reverie.training.update_ratio import Pace
from reverie.training.evaluator import Tester

_UPDATES_PER_ROUND = 25
_LARGEST_TEST_SHARE = 0.15


@dataclass
class Loop:
    learner: Learner
    fleet: Fleet
    collector: Collector
    tester: Tester
    journal: Journal
    budget: Budget
    interrupts: Interrupts
    compiler: BackgroundCompiler = field(default_factory=BackgroundCompiler)
    progress: Progress = field(default_factory=Progress)
    _first_step: int = 0
    _seconds_without_steps: float = 0.0

    def __post_init__(self) -> None:
        self._pace, self._team = Pace(self.learner, self.collector, self.journal), self.learner.team

    def run(self) -> None:
        self._first_step, self._seconds_without_steps = self.journal.steps, self.budget.elapsed
        with self.journal.saving_at_exit(), contextlib.closing(self.progress), contextlib.closing(self.compiler):
            with self.collector.keeping_steps_in_flight():
                self._collect_before_compiling()
                self.compiler.start(self.learner.agent, self.learner.state, self.learner.loader.window)
                self._train()
            self.collector.share(is_last=True)
            self.journal.log(self.learner.take_metrics())
            has_time = self._test_seconds < self.budget.seconds_left - self._finishing_seconds
            if self._team.leads and self.tester.has_news and has_time and not self._must_stop:
                self._test(lambda: self._may_go_on("testing", reserve=self._finishing_seconds))

    def _collect_before_compiling(self) -> None:
        """The compiler needs a batch's length. It also holds the interpreter, which would delay a real plant's
        commands, and make quick environments look slow."""
        collector, learner, team = self.collector, self.learner, self._team
        while team.any(collector.has_work(self.budget)):
            is_delicate = self.fleet.is_being_timed or self.fleet.is_real
            if learner.loader.window and team.all(learner.can_act or not is_delicate):
                return
            if not team.all(self._may_train("collecting")):
                return
            collector.take_turn(self.budget, lambda: self._may_train("collecting"))
            collector.share()

    def _train(self) -> None:
        learner, collector, team = self.learner, self.collector, self._team
        while team.all(self._may_train(self._activity)):
            if team.any(needed := self._uncompiled):
                self._wait_for(needed)
            elif team.any(team.leads and self._is_time_to_test):
                if team.leads:
                    self._test(lambda: self._may_train("testing"))
            elif learner.is_due:
                self._learn()
            elif team.any(collector.has_work(self.budget) or self.journal.exchange.steps):
                collector.take_turn(self.budget, lambda: self._may_train("collecting"))
            else:
                return
            collector.share()
            self.journal.keep_up()

    def _test(self, carry_on: Callable[[], bool]) -> None:
        while not self.compiler.testing.done():
            if not carry_on():
                return
            self._wait_for(self.compiler.testing)
        self.compiler.testing.result()
        self.tester.run(carry_on)

    def _learn(self) -> None:
        learner, journal, collector, pace = self.learner, self.journal, self.collector, self._pace
        most = min(int(learner.updates_owed), _UPDATES_PER_ROUND - learner.updates % _UPDATES_PER_ROUND)
        position = self.budget.position(journal.steps, learner.updates, journal.seconds)
        goal = pace.decisions + pace.decisions_beside(learner.start(most, journal.stopwatch, lambda _: position))
        try:
            if not learner.can_act_meanwhile:
                learner.wait(journal.stopwatch, self._may_end_the_round)
            while pace.decisions < goal and collector.has_work(self.budget) and self._may_collect_beside:
                collector.advance(self.budget)
        finally:
            learner.finish(journal.stopwatch, self._may_end_the_round)
        if learner.updates % learner.agent.needs.updates_per_log == 0:
            journal.log(learner.take_metrics())
            journal.log_histograms()

    def _may_end_the_round(self) -> bool:
        """A callback's stop waits for it, and so leaves the same weights on any machine."""
        return self._may_train("learning") or (self.journal.stop_was_asked and not self.interrupts.received)

    @property
    def _is_time_to_test(self) -> bool:
        """A backlog is paid first, unless it never ends."""
        has_waited = self.tester.is_overdue or not self._pace.is_behind
        return self.tester.is_due and has_waited and self.collector.has_work(self.budget)

    @property
    def _may_collect_beside(self) -> bool:
        return not (self._team.leads and self.tester.needs_the_envs) and self._may_train("learning")

    @property
    def _uncompiled(self) -> Future[None] | None:
        """What the next step has to wait for."""
        learner, compiler = self.learner, self.compiler
        only_learns = learner.is_due and self._pace.backlog >= _UPDATES_PER_ROUND
        needed = [compiler.update] if only_learns else [compiler.update, compiler.collecting] * learner.can_act
        if self.fleet.is_real:
            needed = [compiler.update, compiler.collecting, compiler.testing]
        for job in needed:
            if not job.done():
                return job
            job.result()
        return None

    def _wait_for(self, job: Future[None] | None) -> None:
        started = self.budget.elapsed
        with self.journal.stopwatch.timing("compiling"):
            wait([job] if job else [], timeout=0.1)
        self._seconds_without_steps += self.budget.elapsed - started

    @property
    def _activity(self) -> str:
        return "compiling" if self._uncompiled else "learning" if self.learner.is_due else "collecting"

    @property
    def _must_stop(self) -> bool:
        return self.interrupts.received is not None or self.journal.stop_was_asked

    @property
    def _finishing_seconds(self) -> float:
        return finishing_seconds(self.learner.agent.settings, self.compiler.seconds)

    @property
    def _test_seconds(self) -> float:
        return self.tester.decisions_needed * (self.collector.seconds_per_decision + self.compiler.seconds_per_plan)

    def _may_train(self, activity: str) -> bool:
        """Training stops early enough for a last test and the report, unless that test would take too long."""
        test = 1.5 * self._test_seconds + 1
        fits = self.budget.seconds is None or test <= _LARGEST_TEST_SHARE * self.budget.seconds
        return self._may_go_on(activity, self._finishing_seconds + test * fits)

    def _may_go_on(self, activity: str, reserve: float) -> bool:
        if self.progress.is_due and self._team.leads:
            self.progress.show(self._status(activity))
        return not self._must_stop and self.budget.seconds_left > reserve

    def _status(self, activity: str) -> Status:
        budget, journal = self.budget, self.journal
        steps = journal.steps + self.collector.steps_in_flight
        speed = (steps - self._first_step) / max(budget.elapsed - self._seconds_without_steps, 1.0)
        left = [] if budget.seconds is None else [budget.seconds_left]
        if budget.steps and self.learner.seconds_per_update and journal.steps:
            work = self._pace.seconds_for(max(0, budget.steps - journal.steps), self.collector.steps_in_flight)
            left.append(work + self._test_seconds + self._finishing_seconds)
        recent = statistics.fmean(journal.recent_returns) if journal.recent_returns else None
        return Status(activity, steps, budget.steps, speed, recent, min(left, default=None))
