"""The parts that `train` and `fit` both work with."""

from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.runs.checkpoints import Checkpoint
from reverie.runs.folder import RunFolder
from reverie.setup.budget import Budget
from reverie.training.counters import Counters
from reverie.training.episode_store import EpisodeStore
from reverie.training.learner import Learner
from reverie.training.logger import Callback, RunLogger
from reverie.training.replay_feeder import ReplayFeeder
from reverie.training.update_ratio import UpdateRatio


class RunParts:
    def __init__(
        self,
        folder: RunFolder,
        env_spec: EnvironmentSpec,
        learner: Learner,
        resumed: Checkpoint | None,
        budget: Budget,
        callback: Callback | None,
    ) -> None:
        self.folder, self.env_spec, self.learner, self.resumed, self.budget = folder, env_spec, learner, resumed, budget
        self.counters = Counters(env_spec, budget.started, resumed)
        self.store = EpisodeStore(folder, learner.process_group, packs=learner.needs.quick_episodes)
        self.replay = ReplayFeeder(learner, env_spec, self.counters)
        self.update_ratio = UpdateRatio(learner, resumed)
        self.logger = RunLogger(folder, self.counters, learner, self.store, callback)
        # After a kill, the metrics may be later than the checkpoint, and their time must not run backwards.
        self.counters.earlier_seconds = max(self.counters.earlier_seconds, self.logger.seconds_logged)

    def close(self) -> None:
        self.logger.close()
        self.learner.close()
