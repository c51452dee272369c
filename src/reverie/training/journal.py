"""What a run has done so far, and the writing of it: episodes, metrics and checkpoints."""

import contextlib
import statistics
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from reverie.core import Episode
from reverie.data.episode_file import read_episode
from reverie.data.episode_folder import EpisodeFolder, number_of
from reverie.envs.interface import Interface
from reverie.errors import ReverieError
from reverie.runs.checkpoints import Checkpoint, CheckpointFolder
from reverie.runs.folder import RunFolder
from reverie.runs.metrics import Row, read_metrics
from reverie.settings import RunSettings
from reverie.stopwatch import Stopwatch
from reverie.training.exchange import Exchange
from reverie.training.learner import Learner
from reverie.training.writer import Writer

Callback = Callable[[Row], Any]

_HISTOGRAM_GROWTH = 1.1
_LEAST_STEPS_PER_ROW = 200


class Journal:
    """The episode files are the truth about steps. A checkpoint or a log line may lag behind them."""

    def __init__(
        self,
        folder: RunFolder,
        settings: RunSettings,
        learner: Learner,
        checkpoints: CheckpointFolder,
        callback: Callback | None,
        started: float,
    ) -> None:
        self.steps = self.episodes = self.decisions = 0
        self.recent_returns: deque[float] = deque(maxlen=4)
        self.stop_was_asked = False
        self.steps_at_last_test = 0
        """Of an earlier call."""
        self.stopwatch = Stopwatch()
        self._folder, self._settings, self._learner = folder, settings, learner
        self._checkpoints = checkpoints
        self._is_quick = not learner.agent.settings.has_model
        self._writer = Writer(folder, packs=self._is_quick, logs=learner.team.leads)
        self.team = learner.team
        self.exchange = Exchange(folder, self._writer.folder, self.team, packs=self._is_quick)
        self._unlogged: list[tuple[float, int]] = []
        self._callback = callback
        self._origin = self._last_saved = started
        self._scores: dict[int, float] = {}
        self._updates_at_histograms = 0

    @property
    def last_episode_file(self) -> int:
        """Random streams count from this, so that a resumed run does not repeat its choices."""
        return self._writer.folder.last_number

    @property
    def seconds(self) -> float:
        """Wall time over all resumes."""
        return time.monotonic() - self._origin

    def resume_clock(self, checkpoint: Checkpoint | None) -> list[Row]:
        """Also gives the rows logged so far."""
        rows = read_metrics(self._folder.metrics)
        self.stopwatch.seconds.update(checkpoint.seconds if checkpoint else {})
        self._origin -= max([sum(self.stopwatch.seconds.values()), *(row.get("seconds", 0) for row in rows)])
        return rows

    def resume(self, interface: Interface, checkpoint: Checkpoint | None, envs: int) -> None:
        rows = self.resume_clock(checkpoint)
        self.steps_at_last_test = next((int(row["step"]) for row in reversed(rows) if "test/return" in row), 0)
        logged = max((row.get("episodes", 0) for row in rows if "train/return" in row), default=0)
        # Updates lost with the process are made up only for its last round, so that no burst follows.
        unpaid: deque[float] = deque(maxlen=max(envs, self._learner.agent.needs.warmup_episodes))
        for file, episode in stored_episodes(self._writer.folder, interface):
            earned = self.count(episode, interface, partial(read_episode, file))
            if checkpoint is None or number_of(file) > checkpoint.last_episode_file:
                unpaid.append(earned)
            if self.episodes > logged and (summary := self._summary(episode)):
                self._writer.add_row(self._row(summary))
        self._learner.updates_owed = max(self._learner.updates_owed, sum(unpaid))
        if checkpoint and self.episodes < checkpoint.episodes:
            warnings.warn(
                f"{self._folder.episodes} holds {self.episodes} of the {checkpoint.episodes} episodes that the "
                "checkpoint learned from. Its weights are kept, and steps count from the episodes that remain.",
                stacklevel=2,
            )

    def add_episode(self, episode: Episode, interface: Interface) -> None:
        """In a team, it counts only once it is shared."""
        with self.stopwatch.timing("saving"):
            if self.team.size > 1:
                self.exchange.add(episode)
                return
            file = self._writer.add_episode(episode)
        self._take(file, episode, interface)

    def share(self, interface: Interface, is_urgent: bool) -> None:
        if self.team.size > 1:
            with self.stopwatch.timing("waiting"):
                episodes = self.exchange.shared(is_urgent)
            for file, episode in episodes:
                self._take(file, episode, interface)

    def _take(self, file: Path | None, episode: Episode, interface: Interface) -> None:
        with self.stopwatch.timing("saving"):
            reread = partial(read_episode, file) if file else lambda: episode
            self._learner.updates_owed += self.count(episode, interface, reread)
        self.log(self._summary(episode))

    def keep_up(self) -> None:
        """Write what has waited long enough."""
        if self.save_is_due:
            self.save()
        with self.stopwatch.timing("saving"):
            self._writer.flush_if_due()

    def log(self, metrics: Row) -> None:
        if not metrics:
            return
        row = self._row(metrics)
        with self.stopwatch.timing("saving"):
            self._writer.add_row(row)
        answer = self._callback(row) if self._callback else None
        if isinstance(answer, bool | np.bool_) and not answer:
            self.stop_was_asked, self._callback = True, None

    def log_histograms(self) -> None:
        """They are large, so they come ever less often."""
        learner = self._learner
        if (
            self.team.leads
            and learner.histograms
            and learner.updates >= _HISTOGRAM_GROWTH * self._updates_at_histograms
        ):
            self._updates_at_histograms = learner.updates
            with self.stopwatch.timing("saving"):
                self._writer.log.write_histograms(self.steps, learner.histograms)

    @property
    def save_is_due(self) -> bool:
        return time.monotonic() - self._last_saved >= self._settings.checkpoint_seconds

    def save(self, score: float | None = None) -> None:
        """A score, where higher is better, stays with the weights until they are next updated."""
        learner, seconds = self._learner, self.stopwatch.seconds
        self.exchange.flush()
        if not self.team.leads:
            self._last_saved = time.monotonic()
            return
        if score is not None:
            self._scores = {learner.updates: score}
        seconds["other"] += self.seconds - sum(seconds.values())
        with self.stopwatch.timing("saving"):
            self._writer.flush()
            checkpoint = Checkpoint(
                learner.arrays,
                self.steps,
                self.episodes,
                self.last_episode_file,
                learner.updates,
                learner.updates_owed,
                dict(seconds),
                self._scores.get(learner.updates),
            )
            self._checkpoints.save(checkpoint, self._settings.keep_checkpoints)
        self._last_saved = time.monotonic()

    @contextlib.contextmanager
    def saving_at_exit(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            # The first error is the one to show, even if saving fails for the same reason.
            with contextlib.suppress(ReverieError):
                self.save() if self._learner.is_sound else self._writer.flush()
            raise
        self.log(self._summary(None))
        self.save()

    def close(self) -> None:
        self._writer.log.close()

    def count(self, episode: Episode, interface: Interface, reread: Callable[[], Episode]) -> float:
        """Hand an episode to the learner, and say how many updates it earns."""
        self.steps += episode.steps
        self.episodes += 1
        self.decisions += len(episode)
        self.recent_returns.append(episode.total_reward)
        earned = self._learner.remember(interface.steps_of(episode), lambda: interface.steps_of(reread()))
        self._learner.loader.reach(self.steps)
        return earned

    def _summary(self, episode: Episode | None) -> Row:
        """A model-free agent's short episodes share a row, of their means. None ends the wait."""
        self._unlogged += [(episode.total_reward, episode.steps)] if episode else []
        returns, steps = [each[0] for each in self._unlogged], [each[1] for each in self._unlogged]
        if not steps or (episode and self._is_quick and sum(steps) < _LEAST_STEPS_PER_ROW):
            return {}
        self._unlogged = []
        return {"train/return": statistics.fmean(returns), "train/steps": statistics.mean(steps)}

    def _row(self, metrics: Row) -> Row:
        position = {"step": self.steps, "episodes": self.episodes, "updates": self._learner.updates}
        return position | {"seconds": round(self.seconds, 2)} | metrics


def stored_episodes(
    folder: EpisodeFolder, interface: Interface, newest_first: bool = False
) -> Iterator[tuple[Path, Episode]]:
    for file, episode in folder.read(newest_first):
        if interface.fits(episode):
            yield file, episode
        else:
            warnings.warn(
                f"{file} has other observations, actions or timing than this run. It was skipped.",
                stacklevel=2,
            )
