"""An environment's time step and episode length, as seen from outside its wrappers, and the action repeat for them."""

import ast
import copy
import inspect
import math
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from reverie.core import Controls
from reverie.envs import dm_control
from reverie.envs.adapter import Adapter
from reverie.envs.spaces.frames import format_of_space
from reverie.envs.spaces.results import environment_errors

_USUAL_NAMES = ("skip", "frame_skip", "frameskip", "repeat", "repeats", "num_repeats", "n_repeats", "action_repeat")
_LONGEST_HOLD_SECONDS, _FEWEST_DECISIONS = 0.1, 100
# Several continuous actions have to be timed against each other, and a lone one does not.
_LONGEST_HOLD_OF_SEVERAL = 0.05
_MOST_REPEAT, _MOST_REPEAT_OF_ONE_ACTION = 4, 8
# A frame rate is only a hint at the time step, so it is trusted for long episodes alone.
_FEWEST_DECISIONS_BY_FRAME_RATE = 300
_FEWEST_DECISIONS_TO_FAIL = 8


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
    repeats = 1
    for function in (inspect.unwrap(vars(kind)["step"]) for kind in type(wrapper).__mro__ if "step" in vars(kind)):
        try:
            definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
        except (OSError, TypeError, SyntaxError):
            has_loop = "range" in getattr(getattr(function, "__code__", None), "co_names", ())
            return _repeats_by_name(wrapper) if has_loop else repeats
        if (iterations := _iterations(definition, function, wrapper)) is None:
            return _repeats_by_name(wrapper)
        repeats *= iterations
        if "super().step" not in _calls(definition):
            break
    return repeats


def _iterations(definition: Any, function: Any, wrapper: Any) -> int | None:
    """The iterations of a loop that every call runs through. None where its source does not give them."""
    statements = [each for each in getattr(definition, "body", ()) if _steps(each) and not isinstance(each, ast.If)]
    loops = [loop for each in statements if (loop := _loop_in(each))]
    if len(loops) != 1 or _leaves_at_once(loops[0]):
        return 1
    (loop,) = loops
    if isinstance(loop, ast.While) or not _runs_to_its_end(loop) or not _calls(loop.iter) <= {"range", "int"}:
        return None
    names = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals) | {"self": wrapper}
    try:
        iterations = eval(ast.unparse(loop.iter), names) if "range" in _calls(loop.iter) else None
    except (NameError, AttributeError, LookupError, TypeError, ValueError):
        return None
    return max(1, len(iterations) + len(statements) - 1) if isinstance(iterations, range) else None


def _loop_in(statement: ast.stmt) -> ast.For | ast.While | ast.comprehension | None:
    match statement:
        case ast.For() | ast.While():
            return statement
        case ast.Assign(value=ast.ListComp(generators=[loop])):
            return loop
    return None


def _leaves_at_once(node: ast.AST) -> bool:
    """With a break or a return under no condition, as a loop that retries a failed step has."""
    children = [each for each in ast.iter_child_nodes(node) if not isinstance(each, ast.If | ast.ExceptHandler)]
    return any(isinstance(each, ast.Break | ast.Return) or _leaves_at_once(each) for each in children)


def _repeats_by_name(wrapper: Any) -> int:
    for name, value in vars(wrapper).items():
        if name.lstrip("_") in _USUAL_NAMES and isinstance(value, int) and value > 1:
            return value
    return 1


def _calls(node: ast.AST) -> set[str]:
    return {ast.unparse(each.func) for each in ast.walk(node) if isinstance(each, ast.Call)}


def _steps(node: ast.AST) -> bool:
    return bool(_calls(node) & {"self.env.step", "super().step"})


def _runs_to_its_end(loop: ast.AST) -> bool:
    """It may be left for a plain flag such as `terminated`. One that waits for an event has no fixed length."""
    exits = [each.test for each in ast.walk(loop) if isinstance(each, ast.If) and _has([each], ast.Break, ast.Return)]
    keys = [each.slice for test in exits for each in ast.walk(test) if isinstance(each, ast.Subscript)]
    are_flags = all(ast.unparse(key) in ("2", "3") for key in keys)
    return are_flags and not _has(exits, ast.Call, ast.Compare, ast.Attribute)


def _has(nodes: list[Any], *kinds: type) -> bool:
    return any(isinstance(each, kinds) for node in nodes for each in ast.walk(node))


def repeat_of(
    env: gymnasium.Env[Any, Any], controls: Controls, dt: float | None, episode_steps: int | None, is_real: bool
) -> int:
    space, frame_rate = env.observation_space, env.metadata.get("render_fps")
    is_physical = isinstance(space, gymnasium.spaces.Box) and np.issubdtype(space.dtype, np.floating)
    # A game of discrete moves may be drawn at any rate. One that is steered runs at it.
    is_video = not controls.choices and isinstance(space, gymnasium.spaces.Box) and bool(format_of_space(space))
    if dt is None and (is_physical or is_video) and isinstance(frame_rate, int | float) and frame_rate > 0:
        if is_video:
            repeat = repeat_for(1 / frame_rate, episode_steps, controls, longest=_LONGEST_HOLD_SECONDS)
        else:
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
    dt: float | None, episode_steps: int | None, controls: Controls, fewest: int = _FEWEST_DECISIONS, longest: float = 0
) -> int:
    """The largest repeat that holds an action briefly and leaves an episode `fewest` decisions, up to a cap."""
    if dt is None or episode_steps is None:
        return 1
    is_lone, are_several = controls.size == controls.continuous == 1, controls.continuous > 1
    longest = longest or (_LONGEST_HOLD_OF_SEVERAL if are_several else _LONGEST_HOLD_SECONDS)
    by_time = math.floor(longest / dt + 1e-6)
    most = _MOST_REPEAT_OF_ONE_ACTION if is_lone else _MOST_REPEAT
    return max(1, min(most, by_time, episode_steps // fewest))


def _survivable(env: gymnasium.Env[Any, Any], repeat: int) -> int:
    """A system that falls over within a few random steps needs a decision at each."""
    space, most = copy.deepcopy(env.action_space), repeat * _FEWEST_DECISIONS_TO_FAIL
    space.seed(0)
    with environment_errors("step"):
        env.reset(seed=0)
        survived = next((step for step in range(1, most) if any(env.step(space.sample())[2:4])), most)
    return max(1, survived // _FEWEST_DECISIONS_TO_FAIL)
