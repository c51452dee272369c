"""The viewer through which Gymnasium's MuJoCo environments draw for Reverie. Importing this needs MuJoCo."""

import functools
import importlib
from typing import Any

from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer, OffScreenViewer

from reverie.envs.rendering import opengl

_never_freed: list[Any] = []


class _Viewer(OffScreenViewer):
    """Gymnasium's takes its back end from MUJOCO_GL or else the first that imports, and does not know CGL."""

    def _get_opengl_backend(self, width: int, height: int) -> None:
        self.backend = opengl.working_backend()
        module = self.backend if self.backend in ("egl", "osmesa", "cgl") else "glfw"
        self.opengl_context = importlib.import_module(f"mujoco.{module}").GLContext(width, height)

    def free(self) -> None:
        # Freeing MuJoCo's handles would delete the buffers of whichever context is current. Ours go with our context.
        if handles := vars(self).pop("con", None):
            _never_freed.append(handles)
        if context := vars(self).pop("opengl_context", None):
            context.free()

    def close(self) -> None:
        """Gymnasium's also ends GLFW, which other copies may be using."""
        self.free()


class _OwnContext(MujocoRenderer):
    """Gymnasium's draws in whichever context was made last, even if it is another environment's."""

    viewer: Any
    width: int
    height: int

    def _get_viewer(self, render_mode: str | None) -> Any:
        if render_mode == "human":
            return super()._get_viewer(render_mode)
        viewer = self._viewers.get(render_mode)
        if viewer is None or not hasattr(viewer, "con"):
            backend = opengl.working_backend()
            if backend is None:
                raise opengl.cannot_render("MuJoCo")
            with opengl.starting(backend):
                viewer = _Viewer(self.model, self.data, self.width, self.height, self.max_geom, self._vopt)
            self.viewer = self._viewers[render_mode] = viewer
            self._set_cam_config()
        self.viewer = viewer
        viewer.make_context_current()
        return viewer


def adopt(renderer: MujocoRenderer) -> None:
    """Only this renderer changes, and it stays an instance of its class."""
    if not isinstance(renderer, _OwnContext):
        kind: type = type(renderer)
        renderer.__class__ = _with_own_context(kind)


@functools.cache
def _with_own_context(kind: type) -> type:
    return _OwnContext if kind is MujocoRenderer else type(kind.__name__, (kind, _OwnContext), {})
