"""The one loop: collect, update, then log, test or save when due. It never asks which agent it has."""

import contextlib
import statistics
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

from reverie.errors import ReverieError
from reverie.runs.progress import Progress, Status
from reverie.training import compiled
from reverie.training.budget import Budget
from reverie.training.collector import Collector
from reverie.training.interrupts import Interrupts
from reverie.training.journal import Journal
from reverie.training.learner import Learner
from reverie.training.tester import Tester

_UPDATES_PER_ROW = 50
# The report compiles and draws, so its cost on this machine is guessed from the cost of compiling.
_REPORT_SECONDS, _REPORT_SHARE_OF_COMPILING = 3.0, 0.35
_LARGEST_TEST_SHARE = 0.15


@dataclass
class Loop:
    learner: Learner
    collector: Collector
    tester: Tester
    journal: Journal
    budget: Budget
    interrupts: Interrupts
    progress: Progress = field(default_factory=Progress)
    _compiled_after: float | None = None
    _first_step: int = 0

    def run(self) -> None:
        self._first_step = self.journal.steps
        try:
            # Compiling goes on while the random episodes are collected.
            with ThreadPoolExecutor(1) as pool:
                self._train(pool.submit(compiled.compile_for_training, self.learner.agent, self.learner.state))
            self.journal.log(self.learner.take_metrics())
            if self.tester.has_news and self._test_seconds < self.budget.seconds_left - self._report_seconds:
                self.tester.run(lambda: self._may_go_on("testing", reserve=self._report_seconds))
        except BaseException:
            # The first error is the one to show, even if saving fails for the same reason.
            if self.learner.is_sound:
                with contextlib.suppress(ReverieError):
                    self.journal.save()
            raise
        finally:
            self.progress.close()
        self.journal.save()

    def _train(self, compiling: Future[None]) -> None:
        learner, journal = self.learner, self.journal
        while self._may_train("learning" if learner.is_due else "collecting"):
            if learner.is_warm and self._compiled_after is None:
                self._wait_for(compiling)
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

    def _wait_for(self, compiling: Future[None]) -> None:
        with self.journal.stopwatch.timing("compiling"):
            while wait([compiling], timeout=0.1).not_done:
                if not self._may_train("compiling"):
                    return
        compiling.result()
        self._compiled_after = self.budget.elapsed

    @property
    def _report_seconds(self) -> float:
        return _REPORT_SECONDS + _REPORT_SHARE_OF_COMPILING * (self._compiled_after or self.budget.elapsed)

    @property
    def _test_seconds(self) -> float:
        return self.tester.decisions_needed * self.collector.seconds_per_decision

    def _may_train(self, activity: str) -> bool:
        """Training stops early enough for a last test and the report, unless that test would take too long."""
        test = 1.5 * self._test_seconds + 1
        fits = self.budget.seconds is None or test <= _LARGEST_TEST_SHARE * self.budget.seconds
        return self._may_go_on(activity, self._report_seconds + test * fits) and not self.journal.stop_was_asked

    def _may_go_on(self, activity: str, reserve: float) -> bool:
        if self.progress.is_due:
            self.progress.show(self._status(activity))
        return self.interrupts.received is None and self.budget.seconds_left > reserve

    def _status(self, activity: str) -> Status:
        budget, journal = self.budget, self.journal
        steps = journal.steps + self.collector.steps_in_flight
        speed = (steps - self._first_step) / budget.elapsed
        left = [] if budget.seconds is None else [budget.seconds_left]
        if budget.steps and self._compiled_after and speed:
            left.append(max(0, budget.steps - steps) / speed + self._seconds_owed())
        recent = statistics.fmean(journal.recent_returns) if journal.recent_returns else None
        return Status(activity, steps, budget.steps, speed, recent, min(left, default=None))

    def _seconds_owed(self) -> float:
        """Updates lag behind steps, so the last episodes' share is still to come."""
        per_update = self.journal.stopwatch.seconds["learning"] / max(self.learner.updates, 1)
        return self.learner.updates_owed * per_update + self._report_seconds
