"""Test episodes during training. They are stored apart, and never trained on."""

import hashlib
import json
import math
import time
from collections.abc import Callable

from reverie.datasets.storage.episode_folder import EpisodeFolder
from reverie.envs.rendering.camera import Camera
from reverie.envs.stepping.batch import EnvBatch
from reverie.envs.stepping.env_pool import EnvPool
from reverie.evaluation.playing import deal_test_tasks, episodes_in_trial, play, test_metrics
from reverie.files import write_atomically
from reverie.report.pictures import gif
from reverie.runs.checkpoints import Test
from reverie.runs.config import RunConfig
from reverie.runs.metrics import Row
from reverie.training.parts import RunParts
from reverie.training.replay_feeder import is_open_ended

# The run's decisions must grow by this factor between tests, as a test pauses learning and a long run changes slowly.
_LEAST_GROWTH = 1.25
# Tests before the last may take so many seconds in all, and this share of the time besides.
_FREE_SECONDS, _TIME_SHARE = 10.0, 0.05
_FEWEST_DECISIONS = 200


class PeriodicEvaluator:
    def __init__(self, parts: RunParts, config: RunConfig, env_pool: EnvPool, collecting: EnvBatch) -> None:
        self._folder, self._config, self._env_spec = parts.folder, config, parts.env_spec
        self._env_pool, self._collecting = env_pool, collecting
        self._learner, self._counters, self._settings = parts.learner, parts.counters, config.settings.run
        self._episodes = EpisodeFolder(parts.folder.test_episodes)
        steps = parts.logger.steps_at_last_test
        self._decisions_at_last = parts.counters.decisions * steps // max(parts.counters.steps, 1)
        self._updates_at_last = 0
        is_compiled_apart = env_pool.test_envs and self._learner.agent.collecting != self._learner.agent
        self.width = env_pool.test_envs if is_compiled_apart else config.settings.env.envs
        """Rows in a decision. Tests share the collector's compiled code if they can, and else plan for no blank row."""
        self.seconds_per_decision = math.inf
        """In the last test."""
        self._since, self._seconds = time.monotonic(), 0.0

    @property
    def has_new_weights(self) -> bool:
        return self._settings.test_every > 0 and self._learner.updates > self._updates_at_last

    @property
    def is_due(self) -> bool:
        return self._is_time and not self.is_waiting

    @property
    def is_overdue(self) -> bool:
        return self._counters.decisions >= 2 * (self._decisions_at_last + self._settings.test_every)

    @property
    def is_waiting(self) -> bool:
        """Whether a test needs the collector's environments, once the episodes in flight have ended."""
        return self._env_pool.tests_share_envs and self._is_time and bool(self._collecting.running)

    @property
    def needs_the_envs(self) -> bool:
        return self._env_pool.tests_share_envs and self.is_due

    @property
    def decisions_needed(self) -> float:
        """Roughly how many batched decisions a test takes."""
        if not self._settings.test_every:
            return 0
        batches = math.ceil(self._settings.test_episodes / self._config.settings.env.envs)
        usual = min(self._most_decisions or math.inf, self._counters.usual_decisions)
        return batches * episodes_in_trial(self._config) * usual

    def run(self, should_continue: Callable[[], bool]) -> tuple[Test, Row] | None:
        """The test and its metrics, or None if it was stopped."""
        learner, counters, env_spec, seed = self._learner, self._counters, self._env_spec, self._config.seed
        episodes = self._settings.test_episodes
        purpose, returns, started = f"test at {learner.updates}", [], time.monotonic()
        decisions = 0
        with counters.stopwatch.timing("testing"):
            batch = self._env_pool.test_batch(seed, purpose, self.width)
            deal_test_tasks(batch, self._config, episodes)
            if most := self._most_decisions:
                for recorder in batch.recorders:
                    recorder.limit = min(recorder.limit, most * env_spec.action_repeat)
            camera = batch.recorders[0].camera = Camera()
            for episode in play(learner.agent, learner.stored_state, batch, episodes, seed, purpose, should_continue):
                self._episodes.add(episode)
                returns.append(episode.total_reward)
                decisions += len(episode)
            if len(returns) < episodes * episodes_in_trial(self._config):
                return None
            if camera.frames:
                write_atomically(self._folder.clip, gif(camera.frames, env_spec.seconds_per_row))
        self._decisions_at_last, self._updates_at_last = counters.decisions, learner.updates
        self.seconds_per_decision = (time.monotonic() - started) * min(episodes, len(batch.recorders)) / decisions
        self._seconds += time.monotonic() - started
        return Test(learner.updates, returns, self._basis(most)), test_metrics(returns, self._config)

    def _basis(self, most_decisions: int | None) -> str:
        """A hash of the test's length and tasks. Returns can be compared only where it is the same."""
        conditions = [most_decisions, self._config.test_tasks]
        return hashlib.sha256(json.dumps(conditions).encode()).hexdigest()[:16] if any(conditions) else ""

    @property
    def _most_decisions(self) -> int | None:
        """A limit for test episodes that may never end. It grows fourfold, so that most tests stay comparable."""
        if not is_open_ended(self._env_spec):
            return None
        most = _FEWEST_DECISIONS
        while most < 2 * self._counters.longest_ended:
            most *= 4
        return most

    @property
    def _is_time(self) -> bool:
        every, now, last = self._settings.test_every, self._counters.decisions, self._decisions_at_last
        is_next = self.has_new_weights and now // every > last // every and now >= _LEAST_GROWTH * last
        return is_next and self._is_affordable

    @property
    def _is_affordable(self) -> bool:
        """Tests in the collector's environments change its episodes, which must not depend on the clock."""
        if self._env_pool.tests_share_envs or math.isinf(self.seconds_per_decision):
            return True
        expected = self.decisions_needed * self.seconds_per_decision
        return self._seconds + expected <= _FREE_SECONDS + _TIME_SHARE * (time.monotonic() - self._since)
