"""Making an environment's `render` work without a screen, whether it draws with pygame or with MuJoCo."""

import contextlib
import itertools
import os
import sys
import types
from collections import deque
from collections.abc import Iterable
from typing import Any

from reverie.envs.borrowing import variables

_MOST_OBJECTS, _MOST_ITEMS = 500, 64


def adopt_renderers(env: Any) -> bool:
    """Give each MuJoCo renderer that the environment holds its own OpenGL context, and say whether there are any."""
    module = sys.modules.get("gymnasium.envs.mujoco.mujoco_rendering")
    if module is None:
        return False
    from reverie.envs.rendering.mujoco_viewer import adopt

    core = getattr(env, "unwrapped", env)
    waiting, seen, found = deque([core]), {id(core)}, False
    while waiting and len(seen) < _MOST_OBJECTS + len(waiting):
        holder = waiting.popleft()
        if isinstance(holder, module.MujocoRenderer):
            adopt(holder)
            found = True
            continue
        for part in _held_by(holder):
            if id(part) not in seen and _may_hold(part):
                seen.add(id(part))
                waiting.append(part)
    return found


def _held_by(holder: Any) -> Iterable[Any]:
    if isinstance(holder, dict):
        return list(itertools.islice(holder.values(), _MOST_ITEMS))
    if isinstance(holder, list | tuple):
        return holder[:_MOST_ITEMS]
    return list(getattr(holder, "__dict__", {}).values())


def _may_hold(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return True
    return type(value).__dictoffset__ != 0 and not isinstance(value, type | types.ModuleType | types.FunctionType)


def video_driver(is_first_use: bool = True) -> contextlib.AbstractContextManager[None]:
    """SDL's `offscreen`, where there is no screen or the caller named `dummy`, under which some draw only black."""
    chosen = os.environ.get("SDL_VIDEODRIVER")
    has_screen = sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    # SDL finds `offscreen` by itself, but first prints an error for the drivers that it tries.
    if chosen == "dummy" or (is_first_use and not chosen and not has_screen):
        return variables(SDL_VIDEODRIVER="offscreen")
    return contextlib.nullcontext()
