"""Making a stored run's environment again."""

from collections.abc import Mapping
from typing import Any

import gymnasium

from reverie.envs.adapter import Env
from reverie.envs.source import EnvSource
from reverie.envs.vector import Vector
from reverie.errors import ReverieError
from reverie.runs.config import RunConfig
from reverie.setup.resolve import make_for


def source_of(config: RunConfig, env_id: str | None = None, kwargs: Mapping[str, Any] | None = None) -> EnvSource:
    """`env_id` stands in for the run's own id. The run's keywords apply to either, unless `kwargs` changes them."""
    env_id = env_id or config.env_id
    if env_id is None:
        raise ReverieError(
            f"This run, on {config.env_name}, was given no id, so its environment cannot be made again. "
            "Give `reverie eval` an --env such as module:Class, or make one yourself and use agent.policy()."
        )
    if not config.env_kwargs_are_exact:
        raise ReverieError(
            "This run's env_kwargs held values that JSON cannot, so its environment cannot be made again. "
            "Make it yourself and use agent.policy()."
        )
    return EnvSource(env_id, config.env_kwargs | dict(kwargs or {}), config.tasks)


def rebuild(config: RunConfig) -> Env:
    env = make_for(source_of(config), config.settings, config.observe)
    if isinstance(env, Vector):
        return env.env  # type: ignore[return-value]
    limit = config.settings.env.episode_steps
    return gymnasium.wrappers.TimeLimit(env, limit) if limit else env
