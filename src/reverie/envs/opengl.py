"""Finding an OpenGL back end with which MuJoCo draws, also without a screen."""

import functools
import os
import subprocess
import sys
from typing import Any

from reverie.errors import ReverieError

_RENDER_ONE_FRAME = (
    "import mujoco; model = mujoco.MjModel.from_xml_string('<mujoco/>'); renderer = mujoco.Renderer(model, 8, 8); "
    "renderer.update_scene(mujoco.MjData(model)); renderer.render(); renderer.close()"
)
_NO_BACKEND = ("off", "disable", "disabled", "0", "false")

proven_backends: set[str] = set()
"""A worker is told these, and need not try them again."""


def choose_backend() -> bool:
    """Set MUJOCO_GL to one that works, unless it is set, and say whether rendering works."""
    # The software renderer's thread pool costs more than it saves on small frames.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    chosen = os.environ.get("MUJOCO_GL")
    own = {"linux": ["egl", "osmesa", "glfw"]}.get(sys.platform, ["glfw"])
    working = next(filter(renders, [chosen] if chosen else own), None)
    if working:
        os.environ["MUJOCO_GL"] = working
    return working is not None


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


def make_current(env: Any) -> None:
    """Gymnasium's MuJoCo environments draw in whichever context was made last, even if it is another's."""
    if viewer := getattr(getattr(env.unwrapped, "mujoco_renderer", None), "viewer", None):
        viewer.make_context_current()


def cannot_render(name: str) -> ReverieError:
    return ReverieError(
        f"{name} cannot render, as no OpenGL back end works. On Debian or Ubuntu: apt-get install "
        "libegl1 libgl1 libopengl0 libgl1-mesa-dri. If you set MUJOCO_GL, unset it to try each back end."
    )
