"""Reaching the copies inside Gymnasium's own vector environments, also those in other processes."""

import copy
import functools
import sys
from collections.abc import Callable
from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

_ATTRIBUTE = "_reverie_call"


def on_each_copy(env: VectorEnv, function: Callable[[Any], Any]) -> list[Any]:
    """What the function returns for each. The list is empty where the copies are no environments of their own."""
    base = env.unwrapped
    if isinstance(base, SyncVectorEnv):
        return [function(each) for each in base.envs]
    if not isinstance(base, AsyncVectorEnv):
        return []
    base.set_attr(_ATTRIBUTE, _in_its_worker)
    results = base.call(_ATTRIBUTE, function)
    base.set_attr(_ATTRIBUTE, None)
    return list(results)


def keep_last_observations(env: Any) -> None:
    """Gymnasium resets a copy before it reads `final_obs`, so a copy that reuses its arrays would overwrite it."""
    if getattr(env.step, "func", None) is not _step_and_keep:
        env.step = functools.partial(_step_and_keep, env.step)


def _step_and_keep(step: Callable[[Any], Any], action: Any) -> Any:
    observation, reward, terminated, truncated, info = step(action)
    if terminated or truncated:
        return copy.deepcopy(observation), reward, terminated, truncated, copy.copy(info)
    return observation, reward, terminated, truncated, info


def _in_its_worker(function: Callable[[Any], Any]) -> Any:
    """Gymnasium's worker calls an attribute without its environment, which is a variable of that worker."""
    for value in list(sys._getframe(1).f_locals.values()):
        if not isinstance(value, type) and hasattr(value, "get_wrapper_attr"):
            return function(value)
    return None
