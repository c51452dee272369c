"""The rule that picks an action repeat."""

import copy
import math
from typing import Any

import gymnasium
import numpy as np

from reverie.core import Controls
from reverie.envs.errors import environment_errors

_LONGEST_HOLD_SECONDS, _FEWEST_DECISIONS = 0.1, 100
# Several actuators have to be timed against each other, and a lone one does not.
_LONGEST_HOLD_OF_SEVERAL = 0.05
_MOST_REPEAT, _MOST_REPEAT_OF_ONE_ACTION = 4, 8
# A frame rate is only a hint at the time step, so it is trusted for long episodes alone.
_FEWEST_DECISIONS_BY_FRAME_RATE = 300
_FEWEST_DECISIONS_TO_FAIL = 8


def repeat_of(
    env: gymnasium.Env[Any, Any], controls: Controls, dt: float | None, episode_steps: int | None, is_real: bool
) -> int:
    space, frame_rate = env.observation_space, env.metadata.get("render_fps")
    is_physical = isinstance(space, gymnasium.spaces.Box) and np.issubdtype(space.dtype, np.floating)
    if dt is None and is_physical and isinstance(frame_rate, int | float) and frame_rate > 0:
        repeat = repeat_for(1 / frame_rate, episode_steps, controls, _FEWEST_DECISIONS_BY_FRAME_RATE)
    else:
        repeat = repeat_for(dt, episode_steps, controls)
    entry_point = getattr(env.spec, "entry_point", None)
    if repeat == 1 or not entry_point or controls.max_change:
        return repeat
    if not is_real:
        return _survivable(env, repeat)
    # A real plant gets no trial commands. Gymnasium's own environments are simulators, so a spare copy takes them.
    if str(entry_point).startswith("gymnasium.envs.") and (spec := env.unwrapped.spec):
        with gymnasium.make(spec, render_mode=None, disable_env_checker=True) as spare:
            return _survivable(spare, repeat)
    return repeat


def repeat_for(
    dt: float | None,
    episode_steps: int | None,
    controls: Controls,
    fewest_decisions: int = _FEWEST_DECISIONS,
) -> int:
    """The largest repeat that holds an action briefly enough and leaves enough decisions an episode, up to a cap."""
    if dt is None or episode_steps is None:
        return 1
    is_lone, are_several = controls.size == controls.continuous == 1, controls.continuous > 1
    by_time = math.floor((_LONGEST_HOLD_OF_SEVERAL if are_several else _LONGEST_HOLD_SECONDS) / dt + 1e-6)
    most = _MOST_REPEAT_OF_ONE_ACTION if is_lone else _MOST_REPEAT
    return max(1, min(most, by_time, episode_steps // fewest_decisions))


def _survivable(env: gymnasium.Env[Any, Any], repeat: int) -> int:
    """A system that falls over within a few random steps needs a decision at each."""
    space, most = copy.deepcopy(env.action_space), repeat * _FEWEST_DECISIONS_TO_FAIL
    space.seed(0)
    with environment_errors("step"):
        env.reset(seed=0)
        survived = next((step for step in range(1, most) if any(env.step(space.sample())[2:4])), most)
    return max(1, survived // _FEWEST_DECISIONS_TO_FAIL)
