"""Finding an OpenGL back end with which MuJoCo draws, also without a screen."""

import contextlib
import functools
import os
import subprocess
import sys
from collections.abc import Collection

from reverie.envs.borrowing import variables
from reverie.errors import ReverieError

_RENDER_ONE_FRAME = (
    "import mujoco; model = mujoco.MjModel.from_xml_string('<mujoco/>'); renderer = mujoco.Renderer(model, 8, 8); "
    "renderer.update_scene(mujoco.MjData(model)); renderer.render(); renderer.close()"
)
_NO_BACKEND = ("off", "disable", "disabled", "0", "false")
_BACKENDS = {"linux": ("egl", "osmesa", "glfw"), "darwin": ("cgl", "glfw")}

proven_backends: set[str] = set()
"""A worker is told these, and need not try them again."""


def working_backend(without: Collection[str] = ()) -> str | None:
    """The one that MUJOCO_GL names, or else this system's first. None if it does not work."""
    if chosen := os.environ.get("MUJOCO_GL"):
        return chosen if renders(chosen) else None
    usable = [backend for backend in _BACKENDS.get(sys.platform, ("glfw",)) if backend not in without]
    return next(filter(renders, usable), None)


def starting(backend: str) -> contextlib.AbstractContextManager[None]:
    """The variables that libraries read while they are imported, and while they make their first context."""
    # The software renderer's thread pool costs more than it saves on small frames.
    wanted = {"MUJOCO_GL": backend, "LP_NUM_THREADS": os.environ.get("LP_NUM_THREADS", "0")}
    if backend in ("egl", "osmesa"):
        wanted["PYOPENGL_PLATFORM"] = os.environ.get("PYOPENGL_PLATFORM") or backend
    return variables(**wanted)


@functools.cache
def renders(backend: str) -> bool:
    """A back end can import and still fail or crash when it draws, so it is tried in a process of its own."""
    if backend in proven_backends or backend.lower() in _NO_BACKEND:
        return backend in proven_backends
    command = [sys.executable, "-c", _RENDER_ONE_FRAME]
    try:
        trial = subprocess.run(command, env=os.environ | {"MUJOCO_GL": backend}, capture_output=True, timeout=120)
    except subprocess.TimeoutExpired:
        return False
    if trial.returncode == 0:
        proven_backends.add(backend)
    return trial.returncode == 0


def cannot_render(name: str) -> ReverieError:
    return ReverieError(
        f"{name} cannot render, as no OpenGL back end works. On Debian or Ubuntu: apt-get install "
        "libegl1 libgl1 libopengl0 libgl1-mesa-dri. If you set MUJOCO_GL, unset it to try each back end."
    )
