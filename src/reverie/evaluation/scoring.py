"""Scoring a run's checkpoints in environments made afresh."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from reverie.envs.adapter import Env
from reverie.envs.source import EnvSource
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.stepping.batch import EnvBatch
from reverie.envs.stepping.env_pool import EnvPool
from reverie.envs.stepping.simulator import describe_resting
from reverie.envs.tasks import checked_tasks
from reverie.envs.vector import Vector
from reverie.episode import Episode
from reverie.errors import ReverieError
from reverie.evaluation.playing import Seat, deal_test_tasks, episodes_in_trial, play
from reverie.inference.goals import examples_of, with_goal
from reverie.inference.snapshot import Snapshot
from reverie.runs.checkpoints import Checkpoint
from reverie.runs.config import RunConfig
from reverie.runs.folder import RunFolder
from reverie.runs.progress import say, short_number
from reverie.runs.scores import Score, ScoreLog
from reverie.runtime.interrupts import Interrupts
from reverie.settings import PlannerSettings
from reverie.settings.code import Permission
from reverie.settings.options import with_values
from reverie.setup.compatibility import played_through
from reverie.setup.opening import refuse_differences
from reverie.setup.probing import check_same_env_spec, env_spec_of, make_for, probe, with_rest_action
from reverie.setup.rebuilding import source_of

_PURPOSE = "evaluation"
_USUAL_EPISODES, _MOST_USUAL_TRIALS, _USUAL_GAMES = 10, 100, 1000
_MOST_LINES = 100
_PERFECT = "perfect"


@dataclass(frozen=True)
class Evaluation:
    """How checkpoints are scored. Each gets the same starting states, so that their scores can be compared."""

    episodes: int | None
    """Rounded up to whole trials. None is a few, or a trial on each held-out task."""
    seed: int = 0
    planner: str | None = None
    env: str | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    info_key: str | None = None
    tasks: str | None = None
    """A file of tasks to play in place of the held-out ones."""
    goal: str | None = None
    """A file or folder of examples to plan toward."""
    partner: str | None = None
    """In a game of turns, the run that plays the other seats."""
    hardware: bool = False
    rest_action: tuple[float, ...] | None = None

    def scores(self, folder: RunFolder, checkpoints: Iterable[Checkpoint]) -> Iterator[Score]:
        """Each is filed as it is made."""
        config = self._with_plant(folder, self._with_tasks(RunConfig.read(folder.settings)))
        with contextlib.ExitStack() as cleanup:
            source = cleanup.enter_context(contextlib.closing(source_of(folder, config, self.env, self.env_kwargs)))
            # The rest action must suit the plant, whose bounds may be wider than those of a fit's logs.
            stored = replace(config, settings=with_values(config.settings, {"rest_action": None}))
            first, env_spec = env_to_play_in(source, config, env_spec_of(folder, stored))
            env_spec, settings = with_rest_action(env_spec, config.settings), config.settings.env
            # A lone copy may be hardware, whatever the run was trained on.
            is_alone = settings.envs == 1 and not settings.workers and not isinstance(first, Vector)
            envs = min(self._trials(config), settings.envs)
            hardware = is_alone if settings.hardware is None else settings.hardware
            settings = replace(settings, envs=envs, hardware=hardware)
            if settings.hardware:
                env_spec = _resting_as_the_plant_does(env_spec)
                say(f"Playing in {describe_resting(env_spec.action_codec)}")
                cleanup.enter_context(Interrupts(at_once=True)).stop_on_suspend()
            env_pool = cleanup.enter_context(contextlib.closing(EnvPool(source, first, env_spec, settings, tell=say)))
            planner = self.planner or config.settings.planner.planner
            planner = PlannerSettings.planner if self.goal and planner == "policy" else planner
            conditions = {"env": source.id, "env_kwargs": source.kwargs, "seed": self.seed, "planner": str(planner)}
            conditions |= {name: Path(path).name for name, path in [("tasks", self.tasks), ("goal", self.goal)] if path}
            conditions |= {"partner": self.partner} if self.partner else {}
            partner = self._partner(env_spec, folder.permission)
            examples = None if self.goal is None else examples_of(env_spec, self.goal)
            log = cleanup.enter_context(contextlib.closing(ScoreLog(folder.scores, conditions)))
            for checkpoint in checkpoints:
                snapshot = Snapshot.of(folder, stored, checkpoint)
                env_spec.vocabulary.restore(checkpoint.words)
                if partner and list(partner.checkpoint.words) != list(checkpoint.words):
                    raise ReverieError("The partner numbers its words in another way. Choose another run.")
                if examples:
                    snapshot = with_goal(snapshot.without_value("goal", self.planner, {}), examples)
                else:
                    snapshot.check_has_a_goal(
                        "Give it a --goal, or play it in Python with agent.policy(reward_fn=...)."
                    )
                score = self._score(snapshot.with_planner(self.planner).for_acting(), env_pool, partner)
                log.add(score)
                yield score

    def _with_plant(self, folder: RunFolder, config: RunConfig) -> RunConfig:
        changes = dict[str, Any]()
        if config.settings.is_real and self.env is None and folder.is_training:
            raise ReverieError("This run is using its hardware now. Wait for it to end, or give --env a simulator.")
        if self.rest_action:
            if not (self.hardware or config.settings.is_real):
                raise ReverieError("--rest-action is for a real plant. Add --hardware, or leave it out.")
            changes["rest_action"] = self.rest_action
        if self.hardware:
            changes["hardware"] = True
        return replace(config, settings=with_values(config.settings, changes))

    def _with_tasks(self, config: RunConfig) -> RunConfig:
        if self.tasks is None:
            return config
        if not config.tasks:
            raise ReverieError("--tasks has no effect, as only a run of the meld preset has tasks. Leave it out.")
        return replace(config, test_tasks=checked_tasks("tasks", self.tasks))

    def _trials(self, config: RunConfig) -> int:
        if self.episodes:
            return -(-self.episodes // episodes_in_trial(config))
        if config.env_spec["players"] > 1:
            return _USUAL_GAMES
        return min(len(config.test_tasks or config.tasks), _MOST_USUAL_TRIALS) or _USUAL_EPISODES

    def _partner(self, env_spec: EnvironmentSpec, permission: Permission) -> Snapshot | None:
        if self.partner is None:
            return None
        if env_spec.players == 1:
            raise ReverieError("--partner has no effect, as this is no game of turns. Leave it out.")
        partner = Snapshot.load(RunFolder.existing(self.partner, permission))
        theirs = partner.env_spec.describe()
        refuse_differences(theirs, env_spec.describe(), "the partner's game", "Choose another run.")
        return partner

    def _play(self, snapshot: Snapshot, batch: EnvBatch, partner: Snapshot | None) -> Iterator[Episode]:
        """With a partner, the run takes each seat about as often."""
        count, players = self._trials(snapshot.config), snapshot.env_spec.players if partner else 1
        for player in range(players):
            seat = Seat(player, partner.agent, partner.state) if partner else None
            share = len(range(player, count, players))
            yield from play(snapshot.agent, snapshot.state, batch, share, self.seed, _PURPOSE, seat=seat)

    def _score(self, snapshot: Snapshot, env_pool: EnvPool, partner: Snapshot | None) -> Score:
        batch, key, is_game = env_pool.batch(self.seed, _PURPOSE), self.info_key, snapshot.env_spec.players > 1
        deal_test_tasks(batch, snapshot.config, self._trials(snapshot.config))
        for recorder in batch.recorders:
            recorder.reads_info = key is not None or is_game
        returns, info_values, keys, perfect = [], [], set[str](), 0
        trials, in_trial = self._trials(snapshot.config), episodes_in_trial(snapshot.config)
        for episode in self._play(snapshot, batch, partner):
            returns.append(episode.total_reward)
            keys.update(*batch.last_infos)
            # Many environments mention success only when it happens.
            info_values.append([info[key] for info in batch.last_infos if key in info] or [0.0])
            perfect += any(info.get(_PERFECT) for info in batch.last_infos[-1:])
            if len(returns) % -(-trials * in_trial // _MOST_LINES) == 0:
                say(f"Episode {len(returns)} of {trials * in_trial}: return {short_number(returns[-1])}")
        score = Score(snapshot.checkpoint.steps, snapshot.checkpoint.updates, returns)
        score = replace(score, episodes_per_trial=in_trial if snapshot.config.tasks else 0)
        score = replace(score, perfect_games=perfect if is_game and _PERFECT in keys else None)
        if key is None:
            return score
        if key not in keys:
            remedy = f"Choose from {', '.join(sorted(keys))}" if keys else "It gave none, so leave --info-key out"
            raise ReverieError(f"The environment's info never gave a number for {key!r}. {remedy}.")
        last, highest = [values[-1] for values in info_values], [max(values) for values in info_values]
        return replace(score, info_key=key, info_last=last, info_highest=highest)


def _resting_as_the_plant_does(env_spec: EnvironmentSpec) -> EnvironmentSpec:
    """A fit's bounds are only the range of its logs, so the rest action comes from the plant's own."""
    action_codec = env_spec.action_codec
    if not (action_codec.receiver and action_codec.max_change) or action_codec.rest_action:
        return env_spec
    return replace(env_spec, action_codec=action_codec.resting_at(tuple(action_codec.receiver.rest)))


def env_to_play_in(source: EnvSource, config: RunConfig, stored: EnvironmentSpec) -> tuple[Env, EnvironmentSpec]:
    """An environment, and the spec to play in it with."""
    settings, observe = config.settings, config.observe
    env = make_for(source, settings, observe)
    if isinstance(env, Vector) and settings.env.hardware:
        raise ReverieError("Hardware is one copy, and a vector environment has several. Give --env the copy itself.")
    found = replace(probe(env, settings, observe), tasks=stored.tasks)
    if config.env_id is not None or found == stored:
        check_same_env_spec(stored, found)
        return env, stored
    wants_frames = len(stored.observation_codecs) == 1 and stored.observation_codecs[0].picture
    if wants_frames and not found.named_like(stored).has_pictures:
        # Logs do not say whether their frames were observed or rendered.
        source.close()
        env = make_for(source, settings, "pixels")
        found = probe(env, settings, "pixels")
    return env, played_through(stored, found)
