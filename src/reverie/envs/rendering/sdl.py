"""Letting environments that draw with pygame do so without a screen."""

import contextlib
import os
import sys

from reverie.envs.borrowing import variables


def video_driver(is_first_use: bool = True) -> contextlib.AbstractContextManager[None]:
    """SDL's `offscreen`, where there is no screen or the caller named `dummy`, under which some draw only black."""
    chosen = os.environ.get("SDL_VIDEODRIVER")
    has_screen = sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    # SDL finds `offscreen` by itself, but first prints an error for the drivers that it tries.
    if chosen == "dummy" or (is_first_use and not chosen and not has_screen):
        return variables(SDL_VIDEODRIVER="offscreen")
    return contextlib.nullcontext()
