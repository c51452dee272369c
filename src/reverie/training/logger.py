"""Writing a run's rows of metrics, and showing each to the user's callback."""

import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from reverie.episode import Episode
from reverie.runs.folder import RunFolder
from reverie.runs.metrics import MetricsLog, Row, read_metrics
from reverie.training.counters import Counters
from reverie.training.episode_store import EpisodeStore
from reverie.training.learner import Learner

Callback = Callable[[Row], Any]

_HISTOGRAM_GROWTH = 1.1
_LEAST_STEPS_PER_ROW = 200
_OF_EPISODES = {"train/return", "train/reward"}


class RunLogger:
    def __init__(
        self, folder: RunFolder, counters: Counters, learner: Learner, store: EpisodeStore, callback: Callback | None
    ) -> None:
        self.stop_was_asked = False
        self._counters, self._learner, self._store, self._callback = counters, learner, store, callback
        self._log, rows = MetricsLog(folder.metrics), read_metrics(folder.metrics)
        self._unwritten: list[Row] = []
        self._unlogged: list[Episode] = []
        self._updates_at_histograms = 0
        self._episodes_logged = max((row.get("episodes", 0) for row in rows if row.keys() & _OF_EPISODES), default=0)
        self.steps_at_last_test = next((int(row["step"]) for row in reversed(rows) if "test/return" in row), 0)
        self.seconds_logged = max((row.get("seconds", 0) for row in rows), default=0)

    def log(self, metrics: Row) -> None:
        if metrics:
            row = self._add_row(metrics)
            answer = self._callback(row) if self._callback else None
            if isinstance(answer, bool | np.bool_) and not answer:
                self.stop_was_asked, self._callback = True, None

    def log_episode(self, episode: Episode, is_piece: bool = False) -> None:
        self.flush()
        self.log(self._metrics_of(episode, is_piece))

    def log_if_missing(self, episode: Episode) -> None:
        """For a stored episode whose row a kill may have lost. The callback does not see it."""
        if self._counters.episodes > self._episodes_logged and (metrics := self._metrics_of(episode, is_piece=False)):
            self._add_row(metrics)

    def log_histograms(self) -> None:
        """Histograms are large, so the gaps between them grow."""
        learner = self._learner
        is_due = learner.updates >= _HISTOGRAM_GROWTH * self._updates_at_histograms
        if is_due and learner.histograms and learner.process_group.is_rank_zero:
            self._updates_at_histograms = learner.updates
            with self._counters.stopwatch.timing("saving"):
                self._log.write_histograms(self._counters.steps, learner.histograms)

    def take_episode_means(self) -> Row:
        """The mean return and length of the episodes that have no row yet."""
        episodes, self._unlogged = self._unlogged, []
        if not episodes:
            return {}
        returns, steps = [each.total_reward for each in episodes], [each.steps for each in episodes]
        return {"train/return": statistics.fmean(returns), "train/steps": statistics.mean(steps)}

    def flush(self) -> None:
        """Rows are written only after their episodes, so that the metrics are never ahead of the episode files."""
        if self._unwritten and not self._store.has_open_pack:
            rows, self._unwritten = self._unwritten, []
            with self._counters.stopwatch.timing("saving"):
                for row in rows:
                    self._log.write(row)

    def close(self) -> None:
        self._log.close()

    def _metrics_of(self, episode: Episode, is_piece: bool) -> Row:
        if is_piece or episode.is_partial:
            # Its return would look like a collapse. The reward per step stands in until an episode has ended.
            return {} if self._counters.recent_returns else {"train/reward": episode.total_reward / episode.steps}
        self._unlogged.append(episode)
        if self._learner.needs.quick_episodes and sum(each.steps for each in self._unlogged) < _LEAST_STEPS_PER_ROW:
            return {}
        return self.take_episode_means()

    def _add_row(self, metrics: Row) -> Row:
        counters = self._counters
        position = {"step": counters.steps, "episodes": counters.episodes, "updates": self._learner.updates}
        row = position | {"seconds": round(counters.seconds, 2)} | metrics
        if self._learner.process_group.is_rank_zero:
            self._unwritten.append(row)
            self.flush()
        return row
