"""Resolving what a training run is: a new configuration, or the stored one checked against this call."""

import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from reverie.datasets.conforming.episodes import conform_episode
from reverie.envs.adapter import Env
from reverie.envs.dm_control import usual_camera
from reverie.envs.source import EnvSource
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.tasks import checked_tasks, shared_tasks, try_tasks
from reverie.episode import Episode
from reverie.errors import ReverieError
from reverie.presets import preset_named
from reverie.runs.config import RunConfig
from reverie.runs.progress import say
from reverie.settings import Settings
from reverie.settings.options import with_values
from reverie.setup.action_masks import check_can_keep_to_mask
from reverie.setup.opening import check_resumes, refuse_differences
from reverie.setup.probing import check_same_env_spec, make_for, probe, with_rest_action
from reverie.setup.resolve import apply_recipe, fitted_to, is_real, problem_of, resolve_settings
from reverie.training.prefill import Relabelling, without_task
from reverie.training.pretrained import Pretrained, pretrained_of

_FEWEST_RANDOM_TRIALS, _MOST_RANDOM_TRIALS, _MOST_TEST_TRIALS = 8, 100, 24


@dataclass
class Request:
    """The arguments of one call to `train`, apart from its limits."""

    source: EnvSource
    observe: str
    preset: str
    recipe: str | None
    seed: int
    options: Mapping[str, Any]
    data: Sequence[Episode] = ()
    pretrained: Pretrained | None = None
    tasks: list[Any] | None = None
    test_tasks: list[Any] | None = None
    relabel: Callable[[Episode, Any], Any] | None = None
    relabelling: Relabelling | None = None
    """Gives the logs in `data` rewards for each of the run's tasks."""
    first_env: Env | None = None
    """Made to describe the run, and then used for collecting."""
    is_real: bool = False

    def describe(self, stored: RunConfig | None) -> RunConfig:
        """Options that are not given keep their stored values."""
        preset, (kwargs, is_exact) = preset_named(self.preset), _as_json(self.source.kwargs)
        if stored:
            now = {"observe": self.observe, "preset": self.preset, "seed": self.seed, "env_kwargs": kwargs}
            now |= {"env": self.source.id or stored.env_name, "recipe": self.recipe or stored.recipe}
            check_resumes(stored, "environment", now | pretrained_of(self.pretrained), self.options)
        for option in ("cheap_rendering", "camera"):
            if option in self.options and not self.source.suite_domain:
                raise ReverieError(f"{option} has no effect outside dm_control. Leave it out.")
        if "camera" in self.options and "camera_id" in (self.source.kwargs.get("render_kwargs") or {}):
            raise ReverieError("camera and the camera_id in env_kwargs both choose a camera. Leave one out.")
        base, inherited = (stored.settings, {}) if stored else self.new_settings()
        early = with_values(base, {**inherited, **self.options})
        self.source.tasks = self.tasks or (stored.tasks if stored else [])
        env = make_for(self.source, early, self.observe)
        tasks, test_tasks = self._tasks(stored, early, env)
        self.source.tasks = tasks
        self.first_env = env = self.source.with_task(env)
        self.is_real = is_real(env, self.source, early)
        has_new_tests = test_tasks != (stored.test_tasks if stored else None)
        if not self.is_real:
            try_tasks(env, test_tasks * has_new_tests)
        try_tasks(env, tasks[:1] if stored or self.is_real else tasks)
        if has_new_tests and (shared := shared_tasks(tasks, test_tasks)):
            warnings.warn(f"{shared:,} of the test tasks are also trained on, so they are not held out.", stacklevel=2)
        env_spec = replace(probe(env, with_values(early, {"hardware": self.is_real}), self.observe), tasks=len(tasks))
        if stored:
            env_spec = env_spec.named_like(EnvironmentSpec.from_json(stored.env_spec))
        else:
            check_can_keep_to_mask(env_spec, env)
        if tasks and not stored:
            trials = min(max(len(tasks), _FEWEST_RANDOM_TRIALS), _MOST_RANDOM_TRIALS)
            base = with_values(base, {"warmup_episodes": early.trial.episodes_per_trial * trials})
        if tasks and has_new_tests:
            base = with_values(base, {"test_episodes": min(len(test_tasks or tasks), _MOST_TEST_TRIALS)})
        if self.pretrained and not stored:
            env_spec = self.pretrained.adopted_by(env_spec)
        if not stored:
            recipe, base = apply_recipe(preset, self.recipe, base, problem_of(env_spec), inherited, self.options)
            base = self.pretrained.with_forms(base, self.options) if self.pretrained else base
        settings = resolve_settings(base, env_spec, self.options)
        settings = fitted_to(env, self.source, settings, self.options, self.observe)
        with_rest_action(env_spec, settings)
        settings = with_values(settings, {"action_repeat": env_spec.action_repeat})
        if settings.abilities.is_on_policy and not stored and "unroll" not in self.options:
            settings = _with_as_many_rows(settings, preset.settings.env.envs)
        if settings.abilities.is_on_policy and len(self.data):
            raise ReverieError(f"{self.preset} learns only from its own latest steps. Leave data out.")
        if tasks and len(self.data) and not settings.trial.offline_share:
            raise ReverieError("data has no effect when offline_share is 0. Leave one of them out.")
        if "offline_share" in self.options and not (stored or len(self.data)):
            raise ReverieError("offline_share has no effect without data. Leave it out.")
        name = self.source.id or _name_of(env)
        self.relabelling = self._relabelling(env, tasks)
        if stored:
            refuse_differences({"env": stored.env_name}, {"env": name})
            check_same_env_spec(EnvironmentSpec.from_json(stored.env_spec), env_spec)
            return replace(stored, settings=settings, test_tasks=test_tasks)
        if self.pretrained:
            self.pretrained.check_offers(settings)
        for episode in self.data[:1]:
            (without_task if tasks else conform_episode)(env_spec, episode)
            if episode.action_repeat is None and "action_repeat" not in self.options:
                say(
                    f"The logs do not say how many steps a row holds, and are taken to hold {env_spec.action_repeat}. "
                    "If they hold another number, give action_repeat."
                )
        return RunConfig(
            name,
            self.source.id,
            kwargs,
            is_exact,
            self.observe,
            self.preset,
            self.seed,
            settings,
            env_spec.to_json(),
            init_from=self.pretrained.name if self.pretrained else None,
            tasks=tasks,
            test_tasks=test_tasks,
            recipe=recipe,
        )

    def _tasks(self, stored: RunConfig | None, settings: Settings, env: Env) -> tuple[list[Any], list[Any]]:
        """Those given; or else the stored run's, or the environment's own."""
        if not settings.abilities.infers_tasks:
            if self.tasks or self.test_tasks:
                raise ReverieError(f"The {self.preset} preset has one task. For several, choose the preset meld.")
            return [], []
        if stored:
            if self.tasks not in (None, stored.tasks):
                raise ReverieError("These tasks differ from the stored run's. Leave them out, or train in another out.")
            return stored.tasks, self.test_tasks or stored.test_tasks
        if self.tasks:
            return self.tasks, self.test_tasks or []
        own = [getattr(env.unwrapped, name, None) for name in ("tasks", "test_tasks")]
        if own[0] is None:
            raise ReverieError("The meld preset needs tasks. Give a list of them, for reset(options={'task': task}).")
        held_out = self.test_tasks or ([] if own[1] is None else checked_tasks("test_tasks", own[1]))
        return checked_tasks("tasks", own[0]), held_out

    def _relabelling(self, env: Env, tasks: list[Any]) -> Relabelling | None:
        if not (tasks and len(self.data)):
            if self.relabel:
                raise ReverieError("relabel has no effect without both data and the meld preset. Leave it out.")
            return None
        function = self.relabel or getattr(env.unwrapped, "relabel", None)
        if not callable(function):
            raise ReverieError(
                "Logs need rewards for each task. Give relabel, a function of (episode, task) that returns them."
            )
        relabelling = Relabelling(function, tasks)
        relabelling.check_room(getattr(self.data, "lengths", None) or list(map(len, self.data)))
        relabelling.of(self.data[0])
        return relabelling

    def new_settings(self) -> tuple[Settings, dict[str, Any]]:
        """The preset's, and those that follow from the weights or the logs that the run starts with."""
        preset = preset_named(self.preset)
        domain = self.source.suite_domain
        of_domain = {"action_repeat": preset.published_repeats.get(domain or ""), "camera": usual_camera(domain)}
        base = with_values(preset.settings, of_domain)
        if self.pretrained:
            of_policy = self.pretrained.settings_of_policy(with_values(base, self.options))
            return base, self.pretrained.settings(self.preset, self.options) | of_policy
        return base, {"action_repeat": self.data[0].action_repeat or 1} if len(self.data) else {}


def _with_as_many_rows(settings: Settings, usual_envs: int) -> Settings:
    """With fewer environments, unrolls get longer, so that a batch keeps its size."""
    return with_values(settings, {"unroll": settings.on_policy.unroll * max(1, usual_envs // settings.env.envs)})


def _name_of(env: Env) -> str:
    return env.spec.id if env.spec else type(env.unwrapped).__name__


def _as_json(kwargs: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
    """The keywords as JSON holds them, and whether that loses nothing."""
    lost = []

    def stand_in(value: Any) -> Any:
        is_array = hasattr(value, "tolist")
        if not is_array or value.ndim:
            lost.append(value)
        return value.tolist() if is_array else f"<{type(value).__name__}>"

    return json.loads(json.dumps(kwargs, default=stand_in, skipkeys=True)), not lost
