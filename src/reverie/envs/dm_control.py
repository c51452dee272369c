"""The DeepMind Control Suite through Shimmy, rendered without a screen."""

import functools
import importlib
import importlib.util
import math
import os
import sys
from typing import Any

import gymnasium

from reverie.envs import opengl
from reverie.errors import ReverieError


def domain_of(env_id: str) -> str | None:
    """None for an id outside dm_control."""
    namespace, _, name = env_id.rpartition(":")[2].partition("/")
    return name.partition("-")[0] if namespace == "dm_control" else None


def make(env_id: str, kwargs: dict[str, Any], render_size: int | None, cheap: bool) -> gymnasium.Env[Any, Any]:
    """With a size, the environment renders squares from camera 0 unless `render_kwargs` says otherwise."""
    if not (importlib.util.find_spec("dm_control") and importlib.util.find_spec("shimmy")):
        raise ReverieError(f"{env_id} needs the dm-control extra. In Reverie's folder: pip install '.[dm-control]'")
    can_render = _choose_backend()
    importlib.import_module("shimmy")
    if render_size is None:
        return gymnasium.make(env_id, **kwargs)
    if not can_render:
        raise opengl.cannot_render("dm_control")
    camera = {"height": render_size, "width": render_size, "camera_id": 0} | kwargs.get("render_kwargs", {})
    kwargs = kwargs | {"render_mode": "rgb_array", "render_kwargs": camera}
    env = gymnasium.make(env_id, **kwargs)
    if cheap:
        _cheapen(env.unwrapped.physics.model, camera)  # type: ignore[attr-defined]
    return env


def step_limit(env: gymnasium.Env[Any, Any]) -> int | None:
    if not type(env.unwrapped).__module__.startswith("shimmy.dm_control"):
        return None
    limit = getattr(env.unwrapped._env, "_step_limit", math.inf)  # type: ignore[attr-defined]
    return math.ceil(limit - 1e-6) if math.isfinite(limit) else None


@functools.cache
def _choose_backend() -> bool:
    """dm_control reads MUJOCO_GL once, at import, and fails there if that back end is missing."""
    if "dm_control._render" in sys.modules:
        backend = sys.modules["dm_control._render"].BACKEND
        return bool(backend) and opengl.renders(backend)
    if not (can_render := opengl.choose_backend()):
        os.environ["MUJOCO_GL"] = "off"
    return can_render


def _cheapen(model: Any, camera: dict[str, Any]) -> None:
    """These are read when the first frame is drawn."""
    model.vis.quality.shadowsize = 0
    model.vis.quality.offsamples = 0
    model.vis.global_.offwidth, model.vis.global_.offheight = camera["width"], camera["height"]
    model.light_castshadow[:] = 0
    model.mat_reflectance[:] = 0
