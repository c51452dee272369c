"""Rendering without a screen, whether an environment draws with pygame or MuJoCo, and filming an episode.

A run on state must work where nothing renders, so a failure to render only ends the film.
"""

import contextlib
import itertools
import os
import sys
import types
import weakref
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from reverie.envs.borrowing import variables
from reverie.envs.spaces.frames import Frame, format_of_rendering, resize, without_alpha
from reverie.envs.spaces.results import newest_frame
from reverie.quiet import ignoring_warnings

CLIP_SIZE = 192
_MOST_FRAMES = 250

_have_drawn: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_MOST_OBJECTS, _MOST_ITEMS = 500, 64


class Camera:
    def __init__(self) -> None:
        self.frames: list[Frame] = []
        self.is_filming = True

    def take(self, frame: Frame | None, is_last: bool) -> None:
        if self.is_filming and frame is not None and (not self.frames or frame.shape == self.frames[0].shape):
            self.frames.append(frame)
        self.is_filming &= frame is not None and not is_last and len(self.frames) < _MOST_FRAMES


def clip_frame(rendering: Any) -> Frame | None:
    picture = format_of_rendering(rendering)
    if picture is None:
        return None
    full = picture.to_frame(without_alpha(np.asarray(rendering)))
    zoom = CLIP_SIZE / max(full.shape[:2])
    return resize(full, max(1, round(zoom * full.shape[0])), max(1, round(zoom * full.shape[1])))


def rendering_of(env: Any) -> Any:
    return newest_frame(render(env))


def render(env: Any) -> Any:
    """What `render` returns, also where there is no screen."""
    # An environment may build a new simulator for each episode, so this is not done only once.
    adopt_renderers(env)
    with video_driver(is_first_use=id(env) not in _have_drawn):
        _have_drawn[id(env)] = env
        return env.render()


def try_to_render(env: Any) -> Any:
    try:
        with ignoring_warnings():
            return rendering_of(env) if env.render_mode in ("rgb_array", "rgb_array_list") else None
    except Exception:
        return None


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
