"""How far a run has come, over all its resumes."""

import time
from collections import deque

from reverie.envs.spaces.env_spec import FALLBACK_EPISODE_STEPS, EnvironmentSpec
from reverie.episode import Episode
from reverie.runs.checkpoints import Checkpoint
from reverie.stopwatch import Stopwatch


class Counters:
    """A resume counts the episode files again, as the checkpoint and the metrics may lag behind them."""

    def __init__(self, env_spec: EnvironmentSpec, started: float, checkpoint: Checkpoint | None) -> None:
        self.steps = self.episodes = self.decisions = 0
        self.longest = self.longest_ended = 0
        """The decisions of the longest episode, and of the longest that ended before the limit of steps."""
        self.recent_returns: deque[float] = deque(maxlen=4)
        self._whole_episodes = self._whole_decisions = 0
        self.stopwatch = Stopwatch(checkpoint.seconds if checkpoint else None)
        self.earlier_seconds = sum(self.stopwatch.seconds.values())
        self._started, self._limit = started, env_spec.episode_steps or FALLBACK_EPISODE_STEPS

    @property
    def seconds(self) -> float:
        return self.earlier_seconds + time.monotonic() - self._started

    @property
    def usual_decisions(self) -> float:
        """Of an episode that is played to its end."""
        if not self._whole_episodes:
            return self.decisions / max(self.episodes, 1)
        return self._whole_decisions / self._whole_episodes

    def add_piece(self, piece: Episode) -> None:
        self.steps += piece.steps
        self.decisions += len(piece)

    def add_episode(self, episode: Episode, start: int = 0) -> None:
        """The decisions before `start` have been counted as pieces."""
        self.steps += episode.steps - start * (episode.action_repeat or 1)
        self.decisions += len(episode) - start
        self.episodes += 1
        self.longest = max(self.longest, len(episode))
        if not episode.is_partial:
            self.recent_returns.append(episode.total_reward)
            self._whole_episodes, self._whole_decisions = self._whole_episodes + 1, self._whole_decisions + len(episode)
            if episode.terminated or episode.steps != self._limit:
                self.longest_ended = max(self.longest_ended, len(episode))
