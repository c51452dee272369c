"""Making a stored run's environment again."""

import gymnasium

from reverie.envs.adapter import Env
from reverie.envs.source import EnvSource
from reverie.errors import ReverieError
from reverie.runs.description import Description
from reverie.training.problem import make_for


def source_of(description: Description, env_id: str | None = None) -> EnvSource:
    """`env_id` stands in for the run's own id. The run's keywords apply to either."""
    env_id = env_id or description.env_id
    if env_id is None:
        raise ReverieError(
            f"This run's environment, {description.env_name}, was not given as an id, so it cannot be made again. "
            "Make it yourself and use agent.policy(), or give `reverie eval` its --env."
        )
    if not description.env_kwargs_are_exact:
        raise ReverieError(
            "This run's env_kwargs held values that JSON cannot, so its environment cannot be made again. "
            "Make it yourself and use agent.policy()."
        )
    return EnvSource(env_id, description.env_kwargs)


def rebuild(description: Description) -> Env:
    env = make_for(source_of(description), description.settings, description.observe)
    limit = description.settings.env.episode_steps
    return gymnasium.wrappers.TimeLimit(env, limit) if limit else env
