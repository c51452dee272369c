"""Making environments from what the user gave: an id, a function or class, or an instance."""

import contextlib
import importlib
import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium

from reverie.envs import dm_control, opengl
from reverie.envs.adapter import Env, accepts, adapted, adapted_within
from reverie.envs.blame import blaming_the_environment
from reverie.envs.camera import CLIP_SIZE, rendering_of
from reverie.envs.tasks import WithTask
from reverie.envs.vector import Vector
from reverie.errors import ReverieError

EnvLike = str | Env | gymnasium.vector.VectorEnv | Callable[..., Any]

# Smaller renderings without multisampling lose thin parts before they are averaged down.
_SMALLEST_RENDERING = 64


class EnvSource:
    """Makes environments, and closes those that it made. An instance is handed out as it is."""

    def __init__(self, env: EnvLike, kwargs: Mapping[str, Any] | None = None, tasks: Sequence[Any] = ()) -> None:
        if kwargs is not None and not isinstance(kwargs, Mapping):
            raise ReverieError(f"env_kwargs is {kwargs!r}. Give a mapping from names to values.")
        self._env: Any = env
        self._open: list[Env] = []
        self._ever_made: list[Any] = []
        self.kwargs = dict(kwargs or {})
        self.tasks = tasks
        """If there are any, each environment starts with the first."""
        self.id = env if isinstance(env, str) else None
        self.is_instance = not isinstance(env, str | type) and (hasattr(env, "step") or not callable(env))
        if self.is_instance:
            self._env = _usable(env)
            if self.kwargs:
                raise ReverieError("env_kwargs cannot reach an environment that exists. Pass its class or id.")

    @property
    def suite_domain(self) -> str | None:
        return dm_control.domain_of(self.id or "")

    def make(self, render_size: int | None = None, cheap_rendering: bool = False) -> Env:
        """With a size, ask for an environment that renders; only some let the size be chosen."""
        env = self._env if self.is_instance else self._make_new(render_size, cheap_rendering)
        env = self.with_task(env)
        if render_size and _is_mujoco(env):
            _prepare_to_render(env)
        return env

    def with_task(self, env: Env) -> Env:
        return WithTask(env, self.tasks[0]) if self.tasks and not isinstance(env, WithTask) else env

    def make_for(self, image_size: int | None, cheap: bool, filmed: bool) -> Env:
        """`image_size` is for an agent that sees pixels. One to be filmed renders too, if it can render at all."""
        if filmed and not image_size:
            with contextlib.suppress(ReverieError), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return self.make(CLIP_SIZE, cheap)
        return self.make(image_size, cheap)

    def disown(self) -> None:
        """In a forked process, what was made so far is the parent's to close."""
        self._ever_made += self._open
        self._open = []

    def close(self) -> None:
        while self._open:
            # A simulator that has already failed often fails to close, which would hide the first error.
            with contextlib.suppress(Exception):
                self._open.pop().close()

    def _make_new(self, render_size: int | None, cheap_rendering: bool) -> Env:
        if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
            # With no screen, pygame would print an error for each video driver that it tries.
            os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        with blaming_the_environment("start"):
            env = self._construct(render_size and max(render_size, _SMALLEST_RENDERING), cheap_rendering)
        core = getattr(env, "unwrapped", env)
        if any(core is earlier for earlier in self._ever_made):
            raise ReverieError("The function returned the same environment twice. Pass that environment itself.")
        self._ever_made.append(core)
        self._open.append(_usable(env))
        return self._open[-1]

    def _construct(self, render_size: int | None, cheap_rendering: bool) -> Any:
        if self.id and self.suite_domain:
            return dm_control.make(self.id, self.kwargs, render_size, cheap_rendering)
        maker = self._env if self.id is None else _resolved(self.id)
        kwargs: dict[str, Any] = ({"render_mode": "rgb_array"} if render_size else {}) | self.kwargs
        if callable(maker):
            return maker(**(kwargs if accepts(maker, "render_mode") else self.kwargs))
        try:
            kwargs = kwargs if _takes_render_mode(maker) else self.kwargs
            if render_size and str(_entry_point(maker)).startswith("gymnasium.envs.mujoco"):
                kwargs = {"width": render_size, "height": render_size} | kwargs
            return adapted_within(gymnasium.make(maker, disable_env_checker=True, **kwargs))
        except (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv) as error:
            raise ReverieError(
                f"There is no environment {self.id!r}. {error} For one of your own, write module:Id, "
                "module:Class or module:function."
            ) from error


def _usable(env: Any) -> Env:
    with blaming_the_environment("describe itself"):
        return Vector(env) if isinstance(env, gymnasium.vector.VectorEnv) else adapted(env)


def _resolved(env_id: str) -> str | Callable[..., Any]:
    """The registered id, or the class or function, that `module:name` or `file.py:name` stands for."""
    place, _, name = env_id.rpartition(":")
    if not place:
        if env_id.startswith("reverie/"):
            importlib.import_module("reverie.families")
        return env_id
    module = _imported(place)
    if name in gymnasium.registry or not hasattr(module, name):
        return name
    found = getattr(module, name)
    if not callable(found):
        raise ReverieError(f"{env_id} is a {type(found).__name__}. Name a class or function that makes an environment.")
    return found


def function_named(address: str) -> Callable[..., Any]:
    place, _, name = address.rpartition(":")
    found = getattr(_imported(place), name, None) if place else None
    if not callable(found):
        raise ReverieError(f"{address!r} names no function. Give module:function or file.py:function.")
    return found


def _imported(place: str) -> Any:
    if not place.endswith(".py"):
        try:
            return importlib.import_module(place)
        except ModuleNotFoundError as error:
            if not f"{place}.".startswith(f"{error.name}."):
                raise
            raise ReverieError(
                f"There is no module {place!r}. Install it, or work in the folder that holds it."
            ) from None
    file = Path(place).expanduser().resolve()
    if not file.is_file():
        raise ReverieError(f"There is no file {place}. Give its path from the working directory.")
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    module = importlib.import_module(file.stem)
    if Path(module.__file__ or "").resolve() != file:
        raise ReverieError(f"{place} has the name of another module, {file.stem}. Rename the file.")
    return module


def _prepare_to_render(env: Env) -> None:
    """For Gymnasium's MuJoCo environments. Left alone, they take the first back end that imports."""
    if not opengl.choose_backend():
        raise opengl.cannot_render("MuJoCo")
    # The camera is aimed at whatever it first sees, and must be the same in every copy.
    for copy in (env.copies or []) if isinstance(env, Vector) else [env]:
        if copy.render_mode == "rgb_array":
            with blaming_the_environment("render"):
                copy.reset(seed=0)
                rendering_of(copy)


def _is_mujoco(env: Env) -> bool:
    first = env.copies[0] if isinstance(env, Vector) and env.copies else env
    return hasattr(first.unwrapped, "mujoco_renderer")


def _entry_point(env_id: str) -> Any:
    return getattr(gymnasium.registry.get(env_id), "entry_point", None)


def _takes_render_mode(env_id: str) -> bool:
    """An environment may have a render() and no such keyword."""
    maker = _entry_point(env_id)
    if isinstance(maker, str):
        maker = gymnasium.envs.registration.load_env_creator(maker)
    return maker is None or accepts(maker, "render_mode")
