"""Finding Gymnasium's MuJoCo renderers wherever an environment holds them."""

import itertools
import sys
import types
from collections import deque
from collections.abc import Iterable
from typing import Any

_MOST_OBJECTS, _MOST_ITEMS = 500, 64


def adopt_renderers(env: Any) -> bool:
    """Give each a working OpenGL context of its own, and say whether there are any."""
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
