"""The DeepMind Control Suite through Shimmy, rendered without a screen."""

import importlib
import importlib.util
import logging
import math
import sys
from typing import Any

import gymnasium

from reverie.envs.adapter import Env
from reverie.envs.borrowing import logging_and_warnings_kept
from reverie.envs.rendering import opengl
from reverie.errors import ReverieError
from reverie.quiet import ignoring_warnings

# Cheap frames have no multisampling. Averaging a larger one down places an edge to a fraction of a pixel.
_CHEAP_SIDE = 96
# Its first camera looks at the whole arena, in which it is a few pixels.
_USUAL_CAMERAS = {"quadruped": 2}


def domain_of(env_id: str) -> str | None:
    """None for an id outside dm_control."""
    namespace, _, name = env_id.rpartition(":")[2].partition("/")
    return name.partition("-")[0] if namespace == "dm_control" else None


def usual_camera(domain: str | None) -> int:
    return _USUAL_CAMERAS.get(domain or "", 0)


def make(env_id: str, kwargs: dict[str, Any], render_size: int | None, cheap: bool) -> gymnasium.Env[Any, Any]:
    """With a size, the environment renders squares from camera 0 unless `render_kwargs` says otherwise."""
    if not (importlib.util.find_spec("dm_control") and importlib.util.find_spec("shimmy")):
        raise ReverieError(f"{env_id} needs the dm-control extra. In Reverie's folder: pip install '.[dm-control]'")
    backend = _backend()
    with logging_and_warnings_kept():
        # dm_control reads MUJOCO_GL once, at import, and fails there if that back end is missing.
        with opengl.starting(backend or "off"):
            importlib.import_module("shimmy")
        logger = logging.getLogger("absl")
        logger.addFilter(_is_for_the_user)
        try:
            # Its import turns on all warnings of deprecation, also those that NumPy gives about its own code.
            with ignoring_warnings(module=r"dm_control\.mujoco\."):
                if render_size is None:
                    return gymnasium.make(env_id, **kwargs)
                if backend is None:
                    raise opengl.cannot_render("dm_control")
                return _make_to_render(env_id, kwargs, render_size, cheap, backend)
        finally:
            logger.removeFilter(_is_for_the_user)


def _make_to_render(env_id: str, kwargs: dict[str, Any], size: int, cheap: bool, backend: str) -> Env:
    side = max(size, _CHEAP_SIDE) if cheap else size
    camera = {"height": side, "width": side, "camera_id": 0} | kwargs.get("render_kwargs", {})
    kwargs = kwargs | {"render_mode": "rgb_array", "render_kwargs": camera}
    env = gymnasium.make(env_id, **kwargs)
    if cheap:
        _cheapen(env.unwrapped.physics.model, camera)  # type: ignore[attr-defined]
    return _KeptCamera(env, camera, backend) if camera.keys() == {"height", "width", "camera_id"} else env


class _KeptCamera(gymnasium.Wrapper[Any, Any, Any, Any]):
    """dm_control builds a camera and its scene for every frame, which costs several times more than drawing it."""

    def __init__(self, env: gymnasium.Env[Any, Any], camera: dict[str, Any], backend: str) -> None:
        super().__init__(env)
        self._arguments, self._backend = camera, backend
        self._camera: Any = None
        self._model: Any = None

    def render(self) -> Any:
        physics = self.unwrapped.physics  # type: ignore[attr-defined]
        # Some tasks compile a new model for each episode.
        if physics.model is not self._model:
            with opengl.starting(self._backend):
                self._camera = importlib.import_module("dm_control.mujoco").Camera(physics, **self._arguments)
            self._model = physics.model
        return self._camera.render().copy()


def step_limit(env: gymnasium.Env[Any, Any]) -> int | None:
    if not type(env.unwrapped).__module__.startswith("shimmy.dm_control"):
        return None
    limit = getattr(env.unwrapped._env, "_step_limit", math.inf)  # type: ignore[attr-defined]
    return math.ceil(limit - 1e-6) if math.isfinite(limit) else None


def _backend() -> str | None:
    if "dm_control._render" not in sys.modules:
        return opengl.working_backend(without=["cgl"])  # dm_control has no code for it.
    backend = sys.modules["dm_control._render"].BACKEND
    return backend if backend and opengl.renders(backend) else None


def _is_for_the_user(record: logging.LogRecord) -> bool:
    """The suite's cheetah has a deprecated attribute, of which MuJoCo would tell for every copy."""
    return "'settotalmass' is deprecated" not in record.getMessage()


def _cheapen(model: Any, camera: dict[str, Any]) -> None:
    """These are read when the first frame is drawn."""
    model.vis.quality.shadowsize = 0
    model.vis.quality.offsamples = 0
    model.vis.quality.numslices, model.vis.quality.numstacks = 10, 4
    model.vis.global_.offwidth, model.vis.global_.offheight = camera["width"], camera["height"]
    model.light_castshadow[:] = 0
    model.mat_reflectance[:] = 0
