"""Filming one episode for the report. A run on state must work where nothing renders, so a failure only ends it."""

import warnings
from typing import Any

import numpy as np

from reverie.envs import opengl
from reverie.envs.frames import Frame, format_of_rendering, resized, without_alpha
from reverie.envs.results import newest_frame

CLIP_SIZE = 192
_MOST_FRAMES = 250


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
    return resized(full, max(1, round(zoom * full.shape[0])), max(1, round(zoom * full.shape[1])))


def rendering_of(env: Any) -> Any:
    opengl.make_current(env)
    return newest_frame(env.render())


def try_to_render(env: Any) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return rendering_of(env) if env.render_mode in ("rgb_array", "rgb_array_list") else None
    except Exception:
        return None
