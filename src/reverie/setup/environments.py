"""Fitting a run's settings to its environment, and making the copies that it collects and tests in."""

from collections.abc import Mapping
from typing import Any

from reverie.envs.adapter import Env
from reverie.envs.source import EnvSource
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.stepping.batch import check_can_be_recorded
from reverie.envs.stepping.env_pool import EnvPool
from reverie.envs.vector import Vector
from reverie.errors import ReverieError
from reverie.runs.progress import say
from reverie.settings import Settings
from reverie.settings.options import with_values


def fitted_to(env: Env, source: EnvSource, settings: Settings, options: Mapping[str, Any], observe: str) -> Settings:
    """An instance or a vector environment decides `envs` and `workers`. Options that ask otherwise are refused."""
    workers = options.get("workers") or 0
    if isinstance(env, Vector) and settings.env.hardware:
        raise ReverieError("hardware is one copy, and a vector environment has several. Pass the copy itself.")
    if options.get("rest_action") and not (settings.env.max_action_change or is_real(env, source, settings)):
        raise ReverieError("rest_action has no effect on simulated copies. For a real plant, set hardware.")
    if isinstance(env, Vector):
        check_can_be_recorded(env, from_pixels=observe == "pixels")
        if options.get("envs") not in (None, env.size):
            raise ReverieError(f"envs is {options['envs']}, but the vector environment has {env.size}. Leave envs out.")
        if workers:
            raise ReverieError(
                "workers cannot split a vector environment. Leave it out, or pass a function that makes one copy."
            )
        return with_values(settings, {"envs": env.size, "workers": 0})
    if source.is_instance:
        if options.get("envs") not in (None, 1):
            raise ReverieError("One environment cannot be several envs. Pass its id, class or a function.")
        if workers:
            raise ReverieError("An instance cannot move to workers. Pass its id, class or a function.")
        return with_values(settings, {"envs": 1, "workers": 0})
    if settings.env.hardware:
        if options.get("envs") not in (None, 1) or workers:
            raise ReverieError("hardware is one copy, in this process. Leave envs and workers out, or turn it off.")
        return with_values(settings, {"envs": 1, "workers": 0})
    if workers > settings.env.envs:
        raise ReverieError(f"workers ({workers}) exceeds envs ({settings.env.envs}). Raise envs, or lower workers.")
    return settings


def is_real(env: Env, source: EnvSource, settings: Settings) -> bool:
    is_instance = source.is_instance and settings.env.hardware is None
    return (settings.is_real or is_instance) and not isinstance(env, Vector)


def training_env_pool(
    source: EnvSource, first: Env, env_spec: EnvironmentSpec, settings: Settings, tests: bool
) -> EnvPool:
    test_envs = settings.run.test_episodes if tests and settings.run.test_every else 0
    return EnvPool(source, first, env_spec, settings.env, test_envs, tell=say)
