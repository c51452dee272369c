"""How an environment is read and driven. A run stores this, so that its agent can act without the environment."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from jaxtyping import Shaped

from reverie.core import LEGAL_MOVES, PLAYER, Input, Spec, Step
from reverie.envs.spaces.actions import ActionCodec
from reverie.envs.spaces.observations import (
    ObservationCodec,
    check_has_clouds,
    codec_of_rendering,
    codecs_of_space,
    size_of,
    split_among,
)
from reverie.envs.spaces.timing import repeat_of, timing_of
from reverie.episode import RATE_TOLERANCE, Episode
from reverie.errors import ReverieError
from reverie.settings import EnvSettings
from reverie.text import Vocabulary, is_text

Recorded = dict[str, Shaped[np.ndarray, "..."]]

# An environment that states no limit may never end, and nothing is learned until an episode does.
FALLBACK_EPISODE_STEPS = 10_000
_PACKED, _PACKED_DISTURBANCES = "(observations)", "(disturbances)"
# settings.json holds every other field under its own name, so none of those can be renamed.
_NOT_STORED_BY_NAME = ("from_pixels", "observation_codecs", "action_codec", "inner_dt", "vocabulary")
_MISSING_IN_FORMAT_1 = {
    "counts_repeats": False,
    "knows_repeat": True,
    "packs_vectors": False,
    "actions_lead": False,
}


class Timestep(NamedTuple):
    """What one environment gave, before it becomes an agent's `Step`. With no action, it starts an episode."""

    observation: Recorded
    action: Shaped[np.ndarray, "..."] | None
    reward: float
    keeps_belief: bool = False
    is_terminal: bool = False


@dataclass(frozen=True)
class EnvironmentSpec:
    from_pixels: bool
    observation_codecs: tuple[ObservationCodec, ...]
    action_codec: ActionCodec
    image_size: int
    action_repeat: int
    dt: float | None
    episode_steps: int | None
    """The longest episode, where that is known."""
    disturbances: tuple[str, ...] = ()
    """The observations that measure what acts on the system, and are not predicted."""
    has_rewards: bool = True
    angles: tuple[tuple[str, tuple[float, ...]], ...] = ()
    """The observations that hold unwrapped angles, each with its `Input.periods`."""
    tasks: int = 0
    """How many the run trains on, if its episodes come in trials."""
    masks_moves: bool = False
    players: int = 1
    vocabulary: Vocabulary = field(default_factory=Vocabulary, compare=False)
    """It grows as a run learns, so checkpoints hold it."""
    inner_dt: float | None = field(default=None, compare=False)
    """Beneath any wrappers. It is known only where an environment was just measured."""
    counts_repeats: bool = field(default=True, compare=False)
    """False in runs whose timing left out the repeats of wrappers, and limits that no spec states."""
    knows_repeat: bool = field(default=True, compare=False)
    """False where logs did not say how many steps a row holds."""
    packs_vectors: bool = False
    """The agent gets all plain numbers as one vector, as it would compile for minutes with hundreds of inputs."""
    actions_lead: bool = field(default=False, compare=False)
    """In the logs, a row's observations already show its actions. So each action is taken from one row later."""

    @staticmethod
    def of_env(env: gymnasium.Env[Any, Any], settings: EnvSettings, frame: Any, from_pixels: bool) -> "EnvironmentSpec":
        """`frame` is one rendering when learning from pixels, and otherwise an observation if it has point clouds."""
        timing = timing_of(env)
        if settings.episode_steps and timing.stated_limit and settings.episode_steps > timing.stated_limit:
            raise ReverieError(
                f"episode_steps ({settings.episode_steps}) cannot lengthen episodes that the environment ends "
                f"at {timing.episode_steps}. Raise its own limit, such as max_episode_steps in env_kwargs."
            )
        dt, limit = timing.dt, settings.episode_steps or timing.episode_steps
        space = env.observation_space
        codecs = (codec_of_rendering(frame),) if from_pixels else codecs_of_space(space, settings, frame)
        check_has_clouds(codecs, settings)
        action_codec = ActionCodec.of_space(env.action_space, settings.max_action_change)
        repeat = settings.action_repeat or repeat_of(env, action_codec.controls, dt, limit, bool(settings.hardware))
        return EnvironmentSpec(
            from_pixels=from_pixels,
            observation_codecs=codecs,
            action_codec=action_codec,
            image_size=settings.image_size,
            action_repeat=repeat,
            dt=dt,
            episode_steps=limit,
            inner_dt=timing.inner_dt,
        )

    @cached_property
    def spec(self) -> Spec:
        angles = dict(self.angles)
        each_input = (each for codec in self.observation_codecs for each in codec.inputs(self.image_size))
        inputs = {each.name: replace(each, periods=angles.get(each.name, ())) for each in each_input}
        for name, codecs in self.packs.items():
            parts = [inputs.pop(codec.name) for codec in codecs]
            labels = tuple(label for each in parts for label in each.labels)
            periods = tuple(period for each in parts for period in each.periods or (0.0,) * each.shape[0])
            inputs[name] = Input(name, "vector", (len(labels),), periods if any(periods) else (), packed_names=labels)
        return Spec(
            tuple(inputs.values()),
            self.action_codec.controls,
            tuple(name for name in (*self.disturbances, _PACKED_DISTURBANCES) if name in inputs),
            self.has_rewards,
            self.tasks,
            self.masks_moves,
            self.players,
        )

    @cached_property
    def packs(self) -> dict[str, list[ObservationCodec]]:
        """Each input that holds several observations side by side."""
        packs, disturbances = dict[str, list[ObservationCodec]](), set(self.disturbances)
        for each in self.observation_codecs if self.packs_vectors else ():
            if each.is_plain and each.name not in (LEGAL_MOVES, PLAYER):
                packs.setdefault(_PACKED_DISTURBANCES if each.name in disturbances else _PACKED, []).append(each)
        return packs

    def pack(self, inputs: Mapping[str, Any], concatenate: Callable[..., Any] = np.concatenate) -> dict[str, Any]:
        """From an input for each observation to the agent's inputs."""
        inputs = dict(inputs)
        for name, codecs in self.packs.items():
            if codecs[0].name in inputs:
                inputs[name] = concatenate([inputs.pop(codec.name) for codec in codecs], axis=-1)
        return inputs

    def unpack(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The inverse of `pack`."""
        inputs = dict(inputs)
        for name in self.packs.keys() & inputs.keys():
            inputs |= split_among(self.packs[name], inputs.pop(name))
        return inputs

    @property
    def has_pictures(self) -> bool:
        return any(codec.picture or codec.cloud for codec in self.observation_codecs)

    @property
    def is_plain(self) -> bool:
        """Whether every observation is plain numbers."""
        return all(codec.is_plain for codec in self.observation_codecs)

    @property
    def seconds_per_row(self) -> float | None:
        return self.dt * self.action_repeat if self.dt else None

    def differing_rates(self, other: "EnvironmentSpec | Episode") -> tuple[float, float, str] | None:
        """How long this one's rows and the other's last, with the unit: seconds where both know them. None if alike."""
        repeat = other.action_repeat if getattr(other, "knows_repeat", True) else None
        if self.dt and other.dt:
            ours, theirs = self.dt * self.action_repeat, other.dt * (repeat or 1)
            return None if math.isclose(ours, theirs, rel_tol=RATE_TOLERANCE) else (ours, theirs, "seconds")
        if repeat is None or not self.knows_repeat or repeat == self.action_repeat:
            return None
        return self.action_repeat, repeat, "steps"

    def record(self, observation: Any) -> Recorded:
        observation = self._by_name(observation)
        return {codec.name: codec.record(observation, self.image_size) for codec in self.observation_codecs}

    def named_like(self, other: "EnvironmentSpec") -> "EnvironmentSpec":
        """With the other's codecs, where they read the same: a vector may stand for a table's columns, in order.

        Where the other reads no text, neither does this one.
        """
        theirs = other.observation_codecs
        ours = tuple(replace(each, resampling=theirs[0].resampling) for each in self.observation_codecs)
        packed = replace(self, observation_codecs=ours, packs_vectors=other.packs_vectors)
        read = [each for each in ours if other.spec.texts or not each.words]
        codecs = tuple(each.measured_like(theirs) for each in read or ours)
        if codecs != self.observation_codecs or any(each.cloud for each in codecs):
            return replace(packed, observation_codecs=codecs)
        are_plain = self.is_plain and other.is_plain
        has_same_names = {each.name for each in codecs} == {each.name for each in theirs}
        if are_plain and size_of(codecs) == size_of(theirs) and (has_same_names or not codecs[0].path):
            return replace(packed, observation_codecs=theirs, disturbances=other.disturbances, angles=other.angles)
        return packed

    def timed_like(self, stored: "EnvironmentSpec") -> "EnvironmentSpec":
        """Format 1 did not count the repeats of wrappers. Such a run keeps the timing that it learned with."""
        if stored.counts_repeats:
            return self
        dt = stored.dt if stored.dt == self.inner_dt else self.dt
        is_tighter = (self.episode_steps or math.inf) <= (stored.episode_steps or math.inf)
        return replace(self, dt=dt, episode_steps=stored.episode_steps if is_tighter else self.episode_steps)

    def steps_for(self, timesteps: Sequence[Timestep]) -> Step:
        """One row for each. Converting many at once costs about as much as one."""
        observations, actions, rewards, keeps_belief, is_terminal = zip(*timesteps, strict=True)
        is_first = np.array([each is None for each in actions])
        rest = self.action_codec.rest.reshape(self.action_codec.shape)
        taken = self.action_codec.to_agent(np.array([rest if each is None else each for each in actions]))
        taken[is_first] = 0
        step = Step(
            observation=self._inputs({name: np.array([row[name] for row in observations]) for name in observations[0]}),
            action=taken,
            reward=np.array(rewards, np.float32),
            is_first=is_first,
            is_terminal=np.array(is_terminal, bool),
            is_observed=np.ones(len(timesteps), bool),
        )
        step = self.spec.with_turns(step)
        return step.in_trial(starts=~np.array(keeps_belief)) if self.tasks else step

    def steps_of(self, episode: Episode) -> Step:
        """An episode as its T + 1 timesteps."""
        rows = np.arange(len(episode) + 1)
        rewards = np.zeros(len(episode)) if episode.rewards is None else episode.rewards
        no_action = np.zeros((1, self.action_codec.controls.size), np.float32)
        steps = Step(
            observation=self._inputs(episode.observations | episode.disturbances),
            action=np.concatenate([no_action, self.in_step(self.action_codec.to_agent(episode.actions))]),
            reward=np.concatenate([[0], rewards]).astype(np.float32),
            is_first=rows == 0,
            is_terminal=(rows == len(episode)) & episode.terminated,
            is_observed=rows < len(episode) + (not episode.lacks_last_observation),
        )
        dense = None if episode.dense_rewards is None else np.insert(episode.dense_rewards, 0, 0)
        steps = self.spec.with_turns(steps)
        return steps.in_trial(episode.starts_trial, episode.task or 0, dense) if self.tasks else steps

    def in_step(self, actions: Shaped[np.ndarray, "rows action"]) -> Shaped[np.ndarray, "rows action"]:
        """Logged actions, each beside the observation that it acts from. Where they lead, the last is held."""
        return np.concatenate([actions[1:], actions[-1:]]) if self.actions_lead else actions

    def steps_from(self, episode: Episode, start: int, rows: int) -> Step:
        """So many of an episode's timesteps, or as many as it has."""
        # A row arrives with the action and reward from the one before, or with the action of its own.
        first = max(start - 1, 0)
        steps = self.steps_of(episode.part(first, min(start + rows - 1 + self.actions_lead, len(episode))))
        return steps.rows(slice(start - first, start - first + rows))

    def fits(self, episode: Episode) -> bool:
        """Whether the episode could have been recorded with this spec."""
        codecs = self.observation_codecs
        wanted = {each.name: each.input(self.image_size).shape if each.picture else each.shape for each in codecs}
        found = {name: rows.shape[1:] for name, rows in (episode.observations | episode.disturbances).items()}
        same_texts = all(is_text(episode.observations[each.name]) for each in self.spec.texts if each.name in found)
        same_actions = episode.actions.shape[1:] == self.action_codec.shape
        return found == wanted and same_texts and same_actions and episode.action_repeat == self.action_repeat

    def describe(self, has_env: bool = True) -> dict[str, str]:
        held = f" ({self.seconds_per_row:g} s per decision)" if self.dt else ""
        unknown = f"no stated limit; cut off at {FALLBACK_EPISODE_STEPS:,} steps" if has_env else ""
        texts = {codec.name: codec.describe(self.image_size) for codec in self.observation_codecs}
        facts = {
            "observations": "; ".join(text for name, text in texts.items() if name not in self.disturbances),
            "disturbances": "; ".join(texts[name] for name in self.disturbances),
            "angles": "; ".join(f"{name}, which repeats every {max(periods):.4g}" for name, periods in self.angles),
            "actions": self.action_codec.describe(),
            "timing": "a row's observations already show that row's actions" if self.actions_lead else "",
            "legal moves": f"those that {LEGAL_MOVES} allows" if self.masks_moves else "",
            "players": f"{self.players}, who take turns and share their rewards" if self.players > 1 else "",
            "rewards": "" if self.has_rewards else "none",
            "action repeat": f"{self.action_repeat}{held}" if self.knows_repeat else "not stated in the logs",
            "episode length": f"at most {self.episode_steps:,} steps" if self.episode_steps else unknown,
        }
        return {name: text for name, text in facts.items() if text}

    def to_json(self) -> dict[str, Any]:
        observations = [codec.to_json() for codec in self.observation_codecs]
        stored = {"from_pixels": self.from_pixels, "observations": observations, "actions": self.action_codec.to_json()}
        return stored | {key: getattr(self, key) for key in _stored_fields()} | {"angles": dict(self.angles)}

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "EnvironmentSpec":
        stored = {**_MISSING_IN_FORMAT_1, **stored}
        values = {key: stored[key] for key in _stored_fields()}
        values["disturbances"] = tuple(stored["disturbances"])
        values["angles"] = tuple((name, tuple(periods)) for name, periods in stored["angles"].items())
        codecs = tuple(map(ObservationCodec.from_json, stored["observations"]))
        return EnvironmentSpec(stored["from_pixels"], codecs, ActionCodec.from_json(stored["actions"]), **values)

    @cached_property
    def _names(self) -> set[str]:
        """Those of the observations, if each is a key of one flat dict."""
        codecs = self.observation_codecs
        return {each.name for each in codecs} if all(each.path == (each.name,) for each in codecs) else set()

    def _by_name(self, observation: Any) -> Any:
        """Observations that logs named may also come as a lone array, or one vector of all their values in order."""
        if not self._names or (type(observation) is dict and observation.keys() >= self._names):
            return observation
        if isinstance(observation, Mapping | tuple):
            named = dict(_dotted(observation, ""))
            if isinstance(observation, Mapping) or self.observation_codecs[0].name in named:
                return named
        if len(self.observation_codecs) == 1:
            return {self.observation_codecs[0].name: observation}
        values = np.asarray(observation if isinstance(observation, np.ndarray | list | tuple) else [], object).ravel()
        if len(values) != (size := size_of(self.observation_codecs)):
            names = ", ".join(each.name for each in self.observation_codecs)
            raise ReverieError(
                f"The observation is not the {size} values of {names}. "
                "Give a dict of them, or one vector in that order."
            )
        return {name: part.tolist() for name, part in split_among(self.observation_codecs, values).items()}

    def _inputs(self, recorded: Recorded) -> Recorded:
        inputs: Recorded = {}
        for codec in self.observation_codecs:
            if codec.words:
                inputs[codec.name] = self.vocabulary.numbered(recorded[codec.name], codec.words)
            else:
                inputs |= codec.to_inputs(recorded[codec.name], self.image_size)
        return self.pack(inputs)


def _stored_fields() -> list[str]:
    return [each.name for each in fields(EnvironmentSpec) if each.name not in _NOT_STORED_BY_NAME]


def _dotted(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Every part of nested dicts and tuples, under its keys joined as episodes join them."""
    yield name, value
    if isinstance(value, Mapping | tuple):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _dotted(part, f"{name}.{key}" if name else str(key))
