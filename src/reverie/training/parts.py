"""The parts that `train` and `fit` both work with, and the saving of their checkpoints."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from reverie.agents import AGENTS
from reverie.core import DataNeeds
from reverie.distributed.process_group import ProcessGroup
from reverie.errors import ReverieError
from reverie.replay.loaders import Loader, UnrollQueue, loader_for
from reverie.replay.prioritised import Prioritised
from reverie.replay.trials import TrialLoader
from reverie.runs.checkpoints import Checkpoint, CheckpointFolder
from reverie.runs.config import RunConfig
from reverie.runs.folder import RunFolder
from reverie.runtime.interrupts import Interrupts
from reverie.settings import Settings
from reverie.settings.shares import shares_in_words
from reverie.setup.budget import Budget
from reverie.setup.probing import env_spec_of
from reverie.text import Vocabulary
from reverie.training.counters import Counters
from reverie.training.episode_store import EpisodeStore
from reverie.training.learner import Learner
from reverie.training.logger import Callback, RunLogger
from reverie.training.pretrained import Pretrained
from reverie.training.replay_feeder import ReplayFeeder
from reverie.training.update_ratio import UpdateRatio
from reverie.training.words import WordCounter


@dataclass(frozen=True)
class Call:
    """Where and for how long one call to `train` or `fit` runs, and what can stop it."""

    folder: RunFolder
    budget: Budget
    interrupts: Interrupts
    callback: Callback | None
    process_group: ProcessGroup

    def announce(self, headline: str, facts: dict[str, str], settings: Settings) -> None:
        self.process_group.say(headline)
        for name, text in (facts | shares_in_words(settings) | {"run": str(self.folder.path)}).items():
            self.process_group.say(f"  {name}: {text}")


class RunParts:
    def __init__(
        self, call: Call, config: RunConfig, resumed: Checkpoint | None, pretrained: Pretrained | None
    ) -> None:
        self.folder, self.budget, self.interrupts, self.resumed = call.folder, call.budget, call.interrupts, resumed
        self.seed = config.seed
        # The run's episodes are all taken in again, so only the words' numbers are kept.
        words = resumed.words if resumed else pretrained.words_for(config.settings) if pretrained else {}
        vocabulary = Vocabulary(config.settings.text.vocabulary_size, dict.fromkeys(words, 0))
        self.env_spec = env_spec = replace(env_spec_of(call.folder, config), vocabulary=vocabulary)
        agent = AGENTS[config.settings.agent](env_spec.spec, config.settings)
        loader = _kind_of_loader(agent.needs)(agent.needs, config.settings.data, call.folder.path)
        self.learner = learner = Learner(agent, config.seed, loader, resumed, call.process_group)
        if pretrained:
            pretrained.start(learner, env_spec, is_resumed=resumed is not None)
        self.counters = Counters(env_spec, call.budget.started, resumed)
        self.store = EpisodeStore(call.folder, call.process_group, packs=learner.needs.quick_episodes)
        self.replay = ReplayFeeder(learner, env_spec, self.counters, WordCounter(env_spec, learner))
        self.update_ratio = UpdateRatio(learner, resumed)
        self.logger = RunLogger(call.folder, self.counters, learner, self.store, call.callback)
        # After a kill, the metrics may be later than the checkpoint, and their time must not run backwards.
        self.counters.earlier_seconds = max(self.counters.earlier_seconds, self.logger.seconds_logged)

    def close(self) -> None:
        self.logger.close()
        self.learner.close()


class Checkpointer:
    """Saves at intervals, after tests, and however the run ends."""

    def __init__(self, parts: RunParts) -> None:
        self.folder = CheckpointFolder(parts.folder.checkpoints)
        self.last_test = parts.resumed.test if parts.resumed else None
        self._parts, self._settings, self._last_saved = parts, parts.learner.agent.settings.run, parts.budget.started

    def save_if_due(self) -> None:
        if time.monotonic() - self._last_saved >= self._settings.checkpoint_seconds:
            self.save()

    def save(self) -> None:
        learner, counters, test = self._parts.learner, self._parts.counters, self.last_test
        env_spec = self._parts.env_spec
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
                    words=dict(env_spec.vocabulary.counts) if env_spec.spec.texts else {},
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
        """Episodes are written before metrics, and both before a checkpoint, which refers to them."""
        with self._parts.counters.stopwatch.timing("saving"):
            self._parts.store.flush()
        self._parts.logger.flush()


def _kind_of_loader(needs: DataNeeds) -> Callable[..., Loader]:
    if needs.episodes_per_trial:
        return TrialLoader
    return UnrollQueue if needs.unroll else Prioritised if needs.ring_rows else loader_for
