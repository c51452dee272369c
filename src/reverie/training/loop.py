"""The one loop: collect, update, then log, test or save when due. It never asks which agent it has."""

import contextlib
import statistics
from dataclasses import dataclass, field

from reverie.runs.progress import Progress, Status
from reverie.training.budget import Budget
from reverie.training.collector import Collector
from reverie.training.compiled import BackgroundCompiler
from reverie.training.interrupts import Interrupts
from reverie.training.journal import Journal
from reverie.training.learner import Learner
from reverie.training.reporting import report_seconds
from reverie.training.tester import Tester

_UPDATES_PER_ROW = 50
_LARGEST_TEST_SHARE = 0.15


@dataclass
class Loop:
    learner: Learner
    collector: Collector
    tester: Tester
    journal: Journal
    budget: Budget
    interrupts: Interrupts
    compiler: BackgroundCompiler
    progress: Progress = field(default_factory=Progress)
    _is_compiled: bool = False
    _first_step: int = 0
    _seconds_without_steps: float = 0.0

    def run(self) -> None:
        self._first_step, self._seconds_without_steps = self.journal.steps, self.budget.elapsed
        with self.journal.saving_at_exit(), contextlib.closing(self.progress), contextlib.closing(self.compiler):
            self._train()
            self.journal.log(self.learner.take_metrics())
            has_time = self._test_seconds < self.budget.seconds_left - self._report_seconds
            if self.tester.has_news and has_time and not self._must_stop:
                self.tester.run(lambda: self._may_go_on("testing", reserve=self._report_seconds))

    def _train(self) -> None:
        learner, journal = self.learner, self.journal
        while self._may_train(self._activity):
            if learner.can_act and not self._is_compiled:
                self._wait_for_compiler()
            elif learner.is_due:
                learner.update(journal.stopwatch)
                if learner.updates % _UPDATES_PER_ROW == 0:
                    journal.log(learner.take_metrics())
            elif not self.collector.has_work(self.budget):
                return
            elif self.tester.is_due:
                self.tester.run(lambda: self._may_train("testing"))
            else:
                self.collector.advance(self.budget)
            if journal.save_is_due:
                journal.save()

    def _wait_for_compiler(self) -> None:
        started = self.budget.elapsed
        with self.journal.stopwatch.timing("compiling"):
            self._is_compiled = self.compiler.wait(0.1)
        self._seconds_without_steps += self.budget.elapsed - started

    @property
    def _activity(self) -> str:
        if self.learner.can_act and not self._is_compiled:
            return "compiling"
        return "learning" if self.learner.is_due else "collecting"

    @property
    def _must_stop(self) -> bool:
        return self.interrupts.received is not None or self.journal.stop_was_asked

    @property
    def _report_seconds(self) -> float:
        return report_seconds(self.compiler.seconds)

    @property
    def _test_seconds(self) -> float:
        return self.tester.decisions_needed * self.collector.seconds_per_decision

    def _may_train(self, activity: str) -> bool:
        """Training stops early enough for a last test and the report, unless that test would take too long."""
        test = 1.5 * self._test_seconds + 1
        fits = self.budget.seconds is None or test <= _LARGEST_TEST_SHARE * self.budget.seconds
        return self._may_go_on(activity, self._report_seconds + test * fits)

    def _may_go_on(self, activity: str, reserve: float) -> bool:
        if self.progress.is_due:
            self.progress.show(self._status(activity))
        return not self._must_stop and self.budget.seconds_left > reserve

    def _status(self, activity: str) -> Status:
        budget, journal = self.budget, self.journal
        steps = journal.steps + self.collector.steps_in_flight
        speed = (steps - self._first_step) / max(budget.elapsed - self._seconds_without_steps, 1.0)
        left = [] if budget.seconds is None else [budget.seconds_left]
        if budget.steps and self._is_compiled and self.learner.updates and journal.episodes:
            left.append(self._seconds_to_reach(budget.steps, steps))
        recent = statistics.fmean(journal.recent_returns) if journal.recent_returns else None
        return Status(activity, steps, budget.steps, speed, recent, min(left, default=None))

    def _seconds_to_reach(self, total: int, steps: int) -> float:
        """From the cost of an update and of a decision, as steps and updates come in turns."""
        journal, learner = self.journal, self.learner
        episodes_left = max(0, total - journal.steps) * journal.episodes / journal.steps
        rows = journal.decisions / journal.episodes
        updates = learner.updates_owed + episodes_left * learner.agent.needs.updates_earned(journal.episodes, rows)
        learning = updates * journal.stopwatch.seconds["learning"] / learner.updates
        decisions = max(0, total - steps) * journal.decisions / journal.steps / learner.agent.settings.env.envs
        return learning + decisions * self.collector.seconds_per_decision + self._test_seconds + self._report_seconds
