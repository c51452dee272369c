"""Saving a run's checkpoints: at intervals, after tests, and however the run ends."""

import contextlib
import statistics
import time
from collections.abc import Iterator

from reverie.errors import ReverieError
from reverie.runs.checkpoints import Checkpoint, CheckpointFolder
from reverie.training.parts import RunParts


class Checkpointer:
    def __init__(self, parts: RunParts) -> None:
        self.folder = CheckpointFolder(parts.folder.checkpoints)
        self.last_test = parts.resumed.test if parts.resumed else None
        self._parts, self._settings, self._last_saved = parts, parts.learner.agent.settings.run, parts.budget.started

    def save_if_due(self) -> None:
        if time.monotonic() - self._last_saved >= self._settings.checkpoint_seconds:
            self.save()

    def save(self) -> None:
        learner, counters, test = self._parts.learner, self._parts.counters, self.last_test
        self._flush()
        if learner.process_group.is_rank_zero:
            counters.stopwatch.seconds["other"] += counters.seconds - sum(counters.stopwatch.seconds.values())
            with counters.stopwatch.timing("saving"):
                checkpoint = Checkpoint(
                    learner.arrays,
                    steps=counters.steps,
                    episodes=counters.episodes,
                    last_episode_file=self._parts.store.folder.last_number,
                    updates=learner.updates,
                    updates_owed=self._parts.update_ratio.owed,
                    seconds=dict(counters.stopwatch.seconds),
                    score=statistics.fmean(test.returns) if test and test.updates == learner.updates else None,
                    test=test,
                )
                self.folder.save(checkpoint, self._settings.keep_checkpoints)
        self._last_saved = time.monotonic()

    @contextlib.contextmanager
    def saving_at_exit(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            # The first error is the one to show, even if saving fails for the same reason.
            with contextlib.suppress(ReverieError):
                if self._parts.learner.has_diverged:
                    self._flush()
                else:
                    self.save()
            raise
        self._parts.logger.log(self._parts.logger.take_episode_means())
        self.save()

    def _flush(self) -> None:
        """Episodes, then metrics, and only then a checkpoint, so that none refers to something that a kill has lost."""
        with self._parts.counters.stopwatch.timing("saving"):
            self._parts.store.flush()
        self._parts.logger.flush()
