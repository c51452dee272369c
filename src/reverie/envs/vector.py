"""Gymnasium's vector environments, whose copies all step at once and may reset by themselves."""

import copy
import functools
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from reverie.envs.adapter import Env, adapt, check_depth, stand_in_spec
from reverie.envs.rendering.camera import adopt_renderers, render
from reverie.envs.spaces.results import Result, environment_errors, flag, newest_frame
from reverie.envs.spaces.timing import Timing, seconds_or_none, timing_of
from reverie.errors import ReverieError

_ATTRIBUTE = "_reverie_call"


class Vector(gymnasium.Env[Any, Any]):
    """Describes itself as one of its copies would, and steps them all in the same way for every auto-reset mode."""

    def __init__(self, env: VectorEnv) -> None:
        self.env, self.size = env, env.num_envs
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        check_depth(self.observation_space, "observation_space")
        check_depth(self.action_space, "action_space")
        self.render_mode = env.render_mode
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self.mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self.copies: list[Env] | None = [adapt(copy) for copy in env.envs] if type(env) is SyncVectorEnv else None
        """Where there is nothing but a loop around them, they can be stepped as separate environments."""
        # Others may ignore the mask and reset every copy, and many wrappers refuse it.
        self.resets_singly = self.mode == AutoresetMode.DISABLED or isinstance(env, SyncVectorEnv | AsyncVectorEnv)
        self.starts: dict[int, Any] = {}
        """The observation of each copy that stands at the start of an episode."""
        self._ended: set[int] = set()
        self.timing = _timing_of_copies(env)
        self.dt, self.spec = self.timing.dt, stand_in_spec(_name_of(env), self.timing.episode_steps)
        _on_each_copy(env, adopt_renderers)
        if self.mode == AutoresetMode.SAME_STEP and self.copies is None:
            _on_each_copy(env, _keep_last_observations)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observations, _ = self.env.reset(seed=seed)
        self.starts, self._ended = {row: _row_of(observations, row) for row in range(self.size)}, set()
        return self.starts[0], {}

    def reset_rows(self, rows: Sequence[int]) -> None:
        observations, _ = self.env.reset(options={"reset_mask": np.isin(np.arange(self.size), rows)})
        self.starts |= {row: _row_of(observations, row) for row in rows}
        self._ended -= set(rows)

    def step_all(self, actions: Sequence[Any]) -> dict[int, Result]:
        """The result for each copy that made a transition, with its episode's true last observation."""
        if self.mode == AutoresetMode.DISABLED and self._ended:
            with environment_errors("reset"):
                self.reset_rows(sorted(self._ended))
        empty: Any = create_empty_array(self.action_space, self.size)
        with environment_errors("step"):
            *columns, infos = self.env.step(concatenate(self.action_space, actions, empty))
            rows = [[_row_of(column, row) for column in columns] for row in range(self.size)]
        resetting, self._ended, self.starts, results = self._ended, set(), {}, {}
        for row, (observation, reward, terminated, truncated) in enumerate(rows):
            if row in resetting:
                self.starts[row] = observation
                continue
            terminated, truncated = flag(terminated, "terminated"), flag(truncated, "truncated")
            info = _info_of(infos, row)
            if terminated or truncated:
                observation, info = self._end(row, observation, info)
            results[row] = Result(observation, reward, terminated, truncated, info)
        return results

    def frames(self) -> list[Any]:
        frames = render(self.env)
        if not isinstance(frames, Sequence | np.ndarray) or len(frames) != self.size:
            raise ReverieError(
                "The vector environment's render() must return a frame for each copy. "
                'Make it with render_mode="rgb_array".'
            )
        return [newest_frame(frame) for frame in frames]

    def render(self) -> Any:
        return self.frames()[0]

    def close(self) -> None:
        self.env.close()

    def _end(self, row: int, observation: Any, info: dict[str, Any]) -> tuple[Any, Any]:
        for key in ("final_obs", "final_observation"):
            if key in info:
                if isinstance(observation, np.ndarray) and np.shares_memory(info[key], observation):
                    raise ReverieError(
                        f"The vector environment's info[{key!r}] is the array that its reset has overwritten, so "
                        "the last observation is lost. Copy it before the reset."
                    )
                self.starts[row] = observation
                return info[key], info.get("final_info", info)
        if self.mode == AutoresetMode.SAME_STEP:
            raise ReverieError(
                "The vector environment resets in the same step but gives no info['final_obs'], so the last "
                "observation is lost. Add it, or use another autoreset_mode."
            )
        self._ended.add(row)
        return observation, info


def _row_of(batched: Any, row: int) -> Any:
    if isinstance(batched, Mapping):
        return {key: _row_of(part, row) for key, part in batched.items()}
    # Text is batched as a tuple with a string for each copy.
    if isinstance(batched, tuple) and not any(isinstance(part, str) for part in batched):
        return tuple(_row_of(part, row) for part in batched)
    return batched[row]


def _info_of(info: Any, row: int) -> dict[str, Any]:
    """Each key holds an array, and the same key after an underscore says which copies gave it."""
    if not isinstance(info, Mapping):
        return info[row] if info else {}
    found: dict[str, Any] = {}
    for key, values in info.items():
        is_mask = str(key).startswith("_") and str(key)[1:] in info
        if is_mask or (f"_{key}" in info and not info[f"_{key}"][row]):
            continue
        if isinstance(values, Mapping):
            found[key] = _info_of(values, row)
        elif isinstance(values, list) or getattr(values, "ndim", 0) > 0:
            found[key] = values[row] if row < len(values) else None
    return found


def _timing_of_copies(env: VectorEnv) -> Timing:
    """That of the copy with the longest episodes."""
    copies = _on_each_copy(env, timing_of)
    if not (copies and all(copies)):
        base = env.unwrapped
        limit = getattr(base, "_max_episode_steps", None) or getattr(base, "max_episode_steps", None)
        limit = int(limit) if limit else None
        return Timing(seconds_or_none(getattr(base, "dt", None)), limit, limit)
    return max(copies, key=lambda each: each.episode_steps or math.inf)


def _name_of(env: VectorEnv) -> str:
    described = env.unwrapped.envs[0] if isinstance(env.unwrapped, SyncVectorEnv) else env
    return getattr(env.spec or described.spec, "id", None) or type(described.unwrapped).__name__


def _on_each_copy(env: VectorEnv, function: Callable[[Any], Any]) -> list[Any]:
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


def _keep_last_observations(env: Any) -> None:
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
