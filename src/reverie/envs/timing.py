"""How long an environment's step lasts, and how many make an episode, as seen from outside its wrappers."""

import ast
import inspect
import math
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from reverie.envs import dm_control
from reverie.envs.adapter import Adapter

_USUAL_NAMES = ("skip", "frame_skip", "frameskip", "repeat", "repeats", "num_repeats", "n_repeats", "action_repeat")


class Timing(NamedTuple):
    dt: float | None
    episode_steps: int | None
    stated_limit: int | None
    """The least that a TimeLimit or a spec gives, in its own steps."""
    inner_dt: float | None = None
    """That of the innermost environment."""


def timing_of(env: Any) -> Timing:
    """Nothing is stepped, as the environment may be real."""
    if isinstance(known := vars(env).get("timing"), Timing):
        return known
    inner_steps, stated, dt = 1, [], None
    inner_dt = seconds_or_none(getattr(env.unwrapped, "dt", None))
    for wrapper in _wrappers(env):
        if limit := vars(wrapper).get("_max_episode_steps"):
            stated.append((int(limit), inner_steps))
        # Old Gym's wrappers pass on the attributes of what they wrap, so only a wrapper's own counts.
        if dt is None and inspect.getattr_static(wrapper, "dt", None) is not None:
            own = seconds_or_none(wrapper.dt)
            dt = own * inner_steps if own and own != inner_dt else None
        inner_steps *= _repeats(wrapper)
    if not stated and (limit := getattr(getattr(env, "spec", None), "max_episode_steps", None)):
        stated.append((int(limit), inner_steps))
    if limit := dm_control.step_limit(env):
        stated.append((limit, inner_steps))
    limits = list(stated)
    if limit := _unstated_limit(env.unwrapped):
        limits.append((limit, inner_steps))
    if dt is None and inner_dt:
        dt = inner_dt * inner_steps
    return Timing(
        dt=dt,
        episode_steps=min((math.ceil(limit / steps) for limit, steps in limits), default=None),
        stated_limit=min((limit for limit, _ in stated), default=None),
        inner_dt=inner_dt,
    )


def seconds_or_none(dt: Any) -> float | None:
    return float(dt) if isinstance(dt, int | float | np.floating) and 0 < dt < math.inf else None


def _wrappers(env: Any) -> Iterator[Any]:
    """From the outside in. Old Gym's have a base class of the same name."""
    while isinstance(env, Adapter) or any(kind.__name__ == "Wrapper" for kind in type(env).__mro__):
        yield env
        env = env.env


def _unstated_limit(core: Any) -> int | None:
    """Some packages end episodes themselves, and say so in no spec. The same names may mean anything elsewhere."""
    packages = {kind.__module__.partition(".")[0] for kind in type(core).__mro__}
    if "ale_py" in packages:
        frames = core.ale.getInt("max_num_frames_per_episode")
        return math.ceil(frames / np.min(core._frameskip)) if frames > 0 else None
    if "minigrid" in packages and getattr(core, "fixed_max_steps", True):
        return getattr(core, "max_steps", None)
    if "highway_env" in packages and "duration" in core._is_truncated.__code__.co_consts:
        # Its clock is a sum of floats, which may fall just short of the duration.
        clock, steps = 0.0, 0
        while clock < core.config["duration"] < 1e5:
            clock, steps = clock + 1 / core.config["policy_frequency"], steps + 1
        return steps or None
    return None


def _repeats(wrapper: Any) -> int:
    """How often its `step` steps what it wraps. Such wrappers share no base class, so their source is read."""
    function = inspect.unwrap(type(wrapper).step)
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, TypeError, SyntaxError):
        return _repeats_by_name(wrapper) if "range" in function.__code__.co_names else 1
    loops = [node for node in ast.walk(definition) if isinstance(node, ast.For | ast.While) and _steps(node)]
    if len(loops) != 1 or not isinstance(definition, ast.FunctionDef):
        return 1
    (loop,) = loops
    if isinstance(loop, ast.While) or not _runs_to_its_end(loop):
        return _repeats_by_name(wrapper)
    match loop.iter:
        case ast.Call(func=ast.Name(id="range"), args=bounds) if not _has(bounds, ast.Call):
            names = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals) | {"self": wrapper}
            try:
                turns = len(eval(ast.unparse(loop.iter), names))
            except (NameError, AttributeError, LookupError, TypeError):
                return 1
            others = [each for each in definition.body if isinstance(each, ast.Assign | ast.Return) and _steps(each)]
            return max(1, turns + len(others))
    return 1


def _repeats_by_name(wrapper: Any) -> int:
    for name, value in vars(wrapper).items():
        if name.lstrip("_") in _USUAL_NAMES and isinstance(value, int) and value > 1:
            return value
    return 1


def _steps(node: ast.AST) -> bool:
    calls = [ast.unparse(each.func) for each in ast.walk(node) if isinstance(each, ast.Call)]
    return "self.env.step" in calls or "super().step" in calls


def _runs_to_its_end(loop: ast.For) -> bool:
    """It may be left for a plain flag such as `terminated`. One that waits for an event has no fixed length."""
    exits = [each.test for each in ast.walk(loop) if isinstance(each, ast.If) and _has([each], ast.Break, ast.Return)]
    return not _has(exits, ast.Call, ast.Compare, ast.Subscript, ast.Attribute)


def _has(nodes: list[Any], *kinds: type) -> bool:
    return any(isinstance(each, kinds) for node in nodes for each in ast.walk(node))
