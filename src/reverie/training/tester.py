"""Test episodes during training. They are stored apart, and never trained on."""

import contextlib
import statistics
import warnings
from collections.abc import Callable

from reverie.data.episode_folder import EpisodeFolder
from reverie.envs.camera import CLIP_SIZE, Camera
from reverie.envs.interface import Interface
from reverie.envs.source import Env, EnvSource
from reverie.errors import ReverieError
from reverie.files import write_atomically
from reverie.runs.description import Description
from reverie.runs.folder import RunFolder
from reverie.runs.report.pictures import gif
from reverie.training.evaluation import play, seeded_batch
from reverie.training.journal import Journal
from reverie.training.learner import Learner
from reverie.training.problem import make_for


class Tester:
    def __init__(
        self,
        folder: RunFolder,
        description: Description,
        interface: Interface,
        source: EnvSource,
        learner: Learner,
        journal: Journal,
    ) -> None:
        self._folder, self._description, self._interface = folder, description, interface
        self._source, self._learner, self._journal = source, learner, journal
        self._settings = description.settings.run
        self._episodes = EpisodeFolder(folder.test_episodes)
        self._envs = self._make_environments() if self._settings.test_every else []
        self._decisions_at_last = journal.decisions
        self._updates_at_last = 0

    @property
    def has_news(self) -> bool:
        """Whether the agent has changed since its last test."""
        return self._settings.test_every > 0 and self._learner.updates > self._updates_at_last

    @property
    def is_due(self) -> bool:
        every = self._settings.test_every
        return self.has_news and self._journal.decisions // every > self._decisions_at_last // every

    @property
    def decisions_needed(self) -> float:
        """Roughly how many batched decisions a test takes."""
        if not self._settings.test_every:
            return 0
        rounds = -(-self._settings.test_episodes // self._description.settings.env.envs)
        return rounds * self._journal.decisions / max(self._journal.episodes, 1)

    def run(self, carry_on: Callable[[], bool]) -> None:
        learner, journal, interface, seed = (
            self._learner,
            self._journal,
            self._interface,
            self._description.seed,
        )
        purpose, returns = f"test at {learner.updates}", []
        with journal.stopwatch.timing("testing"):
            batch = seeded_batch(self._envs, interface, self._description.settings.env.envs, seed, purpose)
            camera = Camera(batch.recorders[0])
            for episode in play(
                learner.agent, learner.state, batch, self._settings.test_episodes, seed, purpose, carry_on
            ):
                self._episodes.add(episode)
                returns.append(episode.total_reward)
            if len(returns) < self._settings.test_episodes:
                return
            if camera.frames:
                write_atomically(
                    self._folder.clip,
                    gif(camera.frames, interface.seconds_per_row),
                )
        self._decisions_at_last, self._updates_at_last = journal.decisions, learner.updates
        journal.log({"test/return": statistics.fmean(returns)})
        journal.save(score=statistics.fmean(returns))

    def _make_environments(self) -> list[Env]:
        """Environments of their own, so that training episodes in flight are not disturbed."""
        settings, observe, envs = self._description.settings, self._description.observe, []
        if observe == "state":
            # The first one is filmed, if it can render at all.
            with contextlib.suppress(ReverieError), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                envs.append(self._source.make(CLIP_SIZE, settings.env.cheap_rendering))
        while len(envs) < min(settings.env.envs, self._settings.test_episodes):
            envs.append(make_for(self._source, settings, observe))
        return envs
