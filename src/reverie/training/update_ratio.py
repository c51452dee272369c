"""How collecting and updating keep step. Only counters decide, so a run does not depend on the machine's speed."""

from dataclasses import dataclass

from reverie.training.collector import Collector
from reverie.training.learner import Learner
from reverie.training.logger import RunLogger


@dataclass
class UpdateRatio:
    learner: Learner
    collector: Collector
    logger: RunLogger

    @property
    def decisions(self) -> int:
        return self.logger.decisions + self.collector.decisions_in_flight

    @property
    def overlaps(self) -> bool:
        """A lone environment may be hardware, which must not be kept waiting within an episode."""
        needs = self.learner.agent.needs
        return (
            self.collector.envs > self.learner.process_group.size
            and needs.updates_per_decision > 0
            and not needs.updates_per_episode
        )

    @property
    def backlog(self) -> float:
        """The updates owed beyond those of the last episode in each environment, which can wait for the next ones."""
        learner = self.learner
        collected = (
            min(self.collector.envs * (learner.agent.needs.episodes_per_trial or 1), self.logger.pieces)
            if self.overlaps
            else 0
        )
        rows = sum(learner.loader.lengths[len(learner.loader) - collected :]) - collected
        return learner.updates_owed - (self._earned(learner.rows - rows, learner.rows) if rows else 0)

    @property
    def is_behind(self) -> bool:
        return self.learner.is_due and self.backlog > 0

    def decisions_beside(self, updates: int) -> float:
        """Those that earn as many, once the backlog is paid."""
        if not self.overlaps:
            return 0
        return (updates - max(self.backlog, 0)) / self._earned(self.learner.rows, self.learner.rows + 1)

    def seconds_for(self, steps: int, steps_in_flight: int) -> float:
        """To collect and learn from this many more, going by the cost of an update and of a decision."""
        logger, learner = self.logger, self.learner
        rows = steps * logger.decisions / logger.steps
        episodes = steps * logger.pieces / logger.steps if learner.agent.needs.updates_per_episode else 1
        earned = episodes * self._earned(learner.rows, learner.rows + rows)
        earned += rows / (unroll * self.collector.envs) if (unroll := learner.agent.needs.unroll) else 0
        learning = (learner.updates_owed + earned) * learner.seconds_per_update
        decisions = max(0, steps - steps_in_flight) * logger.decisions / logger.steps / self.collector.envs
        collecting = decisions * self.collector.seconds_per_decision
        return max(learning, collecting) if self.overlaps else learning + collecting

    def _earned(self, rows_before: float, rows_after: float) -> float:
        return self.learner.agent.needs.updates_earned(self.logger.pieces, rows_before, rows_after)
