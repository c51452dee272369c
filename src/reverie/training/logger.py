"""What a run has done so far, and the writing of it: episodes, metrics and checkpoints."""

import contextlib
import statistics
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from reverie.core import Episode, Step
from reverie.datasets.storage.episode_file import read_episode
from reverie.datasets.storage.episode_folder import number_of, stored_episodes
from reverie.distributed.exchange import Exchange
from reverie.envs.spaces.env_spec import FALLBACK_EPISODE_STEPS, EnvironmentSpec
from reverie.errors import ReverieError
from reverie.replay.loaders import Reread
from reverie.runs.checkpoints import Checkpoint, CheckpointFolder, Test
from reverie.runs.folder import RunFolder
from reverie.runs.metrics import Row, read_metrics
from reverie.settings import RunSettings
from reverie.stopwatch import Stopwatch
from reverie.training.learner import Learner
from reverie.training.pieces import piece_size, pieces_of, rows_of
from reverie.training.writer import Writer

Callback = Callable[[Row], Any]

_HISTOGRAM_GROWTH = 1.1
_LEAST_STEPS_PER_ROW = 200
_OF_EPISODES = {"train/return", "train/reward"}


class RunLogger:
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
        self.pieces = 0
        """What replay has been given: whole episodes, and the parts of long ones."""
        self.longest = 0
        """The decisions of the longest episode."""
        self.longest_ended = 0
        """The same among those that ended before their limit."""
        self.recent_returns: deque[float] = deque(maxlen=4)
        self.stop_was_asked = False
        self.steps_at_last_test = 0
        """Of an earlier call."""
        self.stopwatch = Stopwatch()
        self._folder, self._settings, self._learner = folder, settings, learner
        self._checkpoints = checkpoints
        self._is_quick = not learner.agent.settings.has_model
        self._writer = Writer(folder, packs=self._is_quick, rank=learner.process_group.rank)
        self.process_group = learner.process_group
        self.exchange = Exchange(folder, self._writer.folder, self.process_group, packs=self._is_quick)
        self._unlogged: list[tuple[float, int]] = []
        self._callback = callback
        self._origin = self._last_saved = started
        self.last_test: Test | None = None
        self._updates_at_histograms = 0

    @property
    def last_episode_file(self) -> int:
        """Random streams count from this, so that a resumed run does not repeat its choices."""
        return self._writer.folder.last_number

    @property
    def has_seen_an_end(self) -> bool:
        return bool(self.recent_returns)

    @property
    def seconds(self) -> float:
        """Wall time over all resumes."""
        return time.monotonic() - self._origin

    def resume_clock(self, checkpoint: Checkpoint | None) -> list[Row]:
        """Also gives the rows logged so far."""
        rows, self.last_test = read_metrics(self._folder.metrics), checkpoint.test if checkpoint else None
        self.stopwatch.seconds.update(checkpoint.seconds if checkpoint else {})
        self._origin -= max([sum(self.stopwatch.seconds.values()), *(row.get("seconds", 0) for row in rows)])
        return rows

    def resume(self, env_spec: EnvironmentSpec, checkpoint: Checkpoint | None, envs: int) -> None:
        rows = self.resume_clock(checkpoint)
        self.steps_at_last_test = next((int(row["step"]) for row in reversed(rows) if "test/return" in row), 0)
        logged = max((row.get("episodes", 0) for row in rows if row.keys() & _OF_EPISODES), default=0)
        # Updates lost with the process are made up only for its last round, so that no burst follows.
        unpaid: deque[float] = deque(maxlen=max(envs, self._learner.agent.needs.warmup_episodes))
        for file, episode in stored_episodes(self._writer.folder, env_spec):
            earned = self.count(episode, env_spec, partial(read_episode, file))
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

    def add_episodes(self, episodes: Sequence[Episode], env_spec: EnvironmentSpec, row: int, pieces_end: int) -> None:
        """An episode or a trial, whose pieces have been counted. In a team, it counts only once it is shared."""
        with self.stopwatch.timing("saving"):
            if self.process_group.size > 1:
                self._writer.drop_unfinished(row)
                for episode in episodes:
                    self.exchange.add(episode)
                return
            file = self._writer.add_episodes(row, episodes)
        for episode in episodes:
            self._take(file, episode, env_spec, pieces_end)

    def add_piece(self, piece: Episode, env_spec: EnvironmentSpec, is_first: bool) -> None:
        """Of an episode in flight, so that learning need not wait for its end."""
        self.steps += piece.steps
        self.decisions += len(piece)
        steps = env_spec.steps_of(piece)
        steps.is_first[0] = is_first
        self._learner.updates_owed += self._remember(steps, lambda: steps)
        self.log(self._reward_of(piece))

    def keep_unfinished(self, row: int, episodes: Sequence[Episode]) -> None:
        with self.stopwatch.timing("saving"):
            self._writer.keep_unfinished(row, episodes)

    def share(self, env_spec: EnvironmentSpec, is_urgent: bool) -> None:
        if self.process_group.size > 1:
            with self.stopwatch.timing("waiting"):
                episodes = self.exchange.share(is_urgent)
            for file, episode in episodes:
                self._take(file, episode, env_spec)

    def _take(self, file: Path | None, episode: Episode, env_spec: EnvironmentSpec, pieces_end: int = 0) -> None:
        with self.stopwatch.timing("saving"):
            reread = partial(read_episode, file) if file else lambda: episode
            self._learner.updates_owed += self.count(episode, env_spec, reread, pieces_end)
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
            self.process_group.is_rank_zero
            and learner.histograms
            and learner.updates >= _HISTOGRAM_GROWTH * self._updates_at_histograms
        ):
            self._updates_at_histograms = learner.updates
            with self.stopwatch.timing("saving"):
                self._writer.log.write_histograms(self.steps, learner.histograms)

    @property
    def save_is_due(self) -> bool:
        return time.monotonic() - self._last_saved >= self._settings.checkpoint_seconds

    def save(self) -> None:
        learner, seconds, test = self._learner, self.stopwatch.seconds, self.last_test
        self.exchange.flush()
        if self.process_group.is_rank_zero:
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
                    statistics.fmean(test.returns) if test and test.updates == learner.updates else None,
                    test,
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

    def count(
        self, episode: Episode, env_spec: EnvironmentSpec, reread: Callable[[], Episode], pieces_end: int = 0
    ) -> float:
        """Hand the learner what it does not have yet of an episode, and say how many updates that earns."""
        self.steps += episode.steps - pieces_end * (episode.action_repeat or 1)
        self.decisions += len(episode) - pieces_end
        self.episodes += 1
        self.longest = max(self.longest, len(episode))
        if not episode.is_partial:
            self.recent_returns.append(episode.total_reward)
            if episode.terminated or episode.steps != (env_spec.episode_steps or FALLBACK_EPISODE_STEPS):
                self.longest_ended = max(self.longest_ended, len(episode))

        def steps_in(rows: slice) -> Step:
            return rows_of(env_spec.steps_of(reread()), rows)

        size, steps, earned = piece_size(env_spec, self._learner.agent.settings), env_spec.steps_of(episode), 0.0
        for rows in pieces_of(len(episode), size, pieces_end):
            earned += self._remember(rows_of(steps, rows), partial(steps_in, rows))
        return earned

    def _remember(self, steps: Step, reread: Reread) -> float:
        self.pieces += 1
        earned = self._learner.remember(steps, reread)
        self._learner.loader.reach(self.steps)
        return earned

    def _summary(self, episode: Episode | None) -> Row:
        """A model-free agent's short episodes share a row, of their means. None ends the wait."""
        if episode and episode.is_partial:
            # Its return would look like a collapse.
            return self._reward_of(episode)
        self._unlogged += [(episode.total_reward, episode.steps)] if episode else []
        returns, steps = [each[0] for each in self._unlogged], [each[1] for each in self._unlogged]
        if not steps or (episode and self._is_quick and sum(steps) < _LEAST_STEPS_PER_ROW):
            return {}
        self._unlogged = []
        return {"train/return": statistics.fmean(returns), "train/steps": statistics.mean(steps)}

    def _reward_of(self, part: Episode) -> Row:
        """Until there are returns to go by."""
        return {} if self.has_seen_an_end else {"train/reward": part.total_reward / part.steps}

    def _row(self, metrics: Row) -> Row:
        position = {"step": self.steps, "episodes": self.episodes, "updates": self._learner.updates}
        return position | {"seconds": round(self.seconds, 2)} | metrics
