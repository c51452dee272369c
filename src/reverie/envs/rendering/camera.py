"""Filming one episode for the report. A run on state must work where nothing renders, so a failure only ends it."""

import weakref
from typing import Any

import numpy as np

from reverie.envs.rendering.headless import adopt_renderers, video_driver
from reverie.envs.spaces.frames import Frame, format_of_rendering, resize, without_alpha
from reverie.envs.spaces.results import newest_frame
from reverie.quiet import ignoring_warnings

CLIP_SIZE = 192
_MOST_FRAMES = 250

_have_drawn: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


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
