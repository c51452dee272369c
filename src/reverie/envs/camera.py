"""Filming one episode for the report."""

import warnings
from typing import Any

import numpy as np

from reverie.envs.frames import Frame, format_of_rendering, resized
from reverie.envs.recorder import Recorder

CLIP_SIZE = 192
_MOST_FRAMES = 250


class Camera:
    """A run on state must work where nothing renders, so any failure only ends the clip."""

    def __init__(self, recorder: Recorder) -> None:
        self.frames: list[Frame] = []
        self._recorder = recorder
        recorder.on_decision = self._film

    def stop(self) -> None:
        self._recorder.on_decision = None

    def _film(self, frame: Any) -> None:
        if frame is None:
            frame = self._try_to_render()
        picture = format_of_rendering(frame)
        if picture is None or len(self.frames) == _MOST_FRAMES or (self.frames and not self._recorder.steps):
            self.stop()
            return
        full = picture.to_frame(np.asarray(frame))
        zoom = CLIP_SIZE / max(full.shape[:2])
        self.frames.append(resized(full, max(1, round(zoom * full.shape[0])), max(1, round(zoom * full.shape[1]))))

    def _try_to_render(self) -> Any:
        if self._recorder.env.render_mode != "rgb_array":
            return None
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return self._recorder.env.render()
        except Exception:
            return None
