"""Making environments from what the user gave: an id, a function or class, or an instance."""

import contextlib
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium

from reverie.envs import dm_control
from reverie.errors import ReverieError

Env = gymnasium.Env[Any, Any]
EnvLike = str | Env | Callable[..., Env]

# Smaller renderings without multisampling lose thin parts before they are averaged down.
_SMALLEST_RENDERING = 64


@contextlib.contextmanager
def blaming_the_environment(action: str) -> Iterator[None]:
    """Turn an error in the user's code into one line that says where it was raised."""
    try:
        yield
    except ReverieError:
        raise
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise ReverieError(
            f"The environment failed to {action}: {type(error).__name__}: {str(error).rstrip('.')} "
            f"({Path(place.filename).name}, line {place.lineno}). Fix that and run again; saved work is kept."
        ) from error


class EnvSource:
    """Makes environments, and closes those that it made. An instance is handed out as it is."""

    def __init__(self, env: EnvLike, kwargs: Mapping[str, Any] | None = None) -> None:
        if kwargs is not None and not isinstance(kwargs, Mapping):
            raise ReverieError(f"env_kwargs is {kwargs!r}. Give a mapping from names to values.")
        self._env = env
        self._made: list[Env] = []
        self.kwargs = dict(kwargs or {})
        self.id = env if isinstance(env, str) else None
        self.is_instance = not isinstance(env, str | type) and (hasattr(env, "step") or not callable(env))
        if self.is_instance:
            _check_is_env(env)
            if self.kwargs:
                raise ReverieError("env_kwargs cannot reach an environment that exists. Pass its class or id.")

    @property
    def suite_domain(self) -> str | None:
        return dm_control.domain_of(self.id or "")

    def make(self, render_size: int | None = None, cheap_rendering: bool = False) -> Env:
        """With a size, ask for an environment that renders; only some let the size be chosen."""
        if self.is_instance:
            return self._env  # type: ignore[return-value]
        if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
            # With no screen, pygame would print an error for each video driver that it tries.
            os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        with blaming_the_environment("start"):
            env = self._construct(render_size and max(render_size, _SMALLEST_RENDERING), cheap_rendering)
        _check_is_env(env)
        if any(env.unwrapped is earlier.unwrapped for earlier in self._made):
            raise ReverieError("The function returned the same environment twice. Pass that environment itself.")
        self._made.append(env)
        return env

    def close(self) -> None:
        while self._made:
            # A simulator that has already failed often fails to close, which would hide the first error.
            with contextlib.suppress(Exception):
                self._made.pop().close()

    def _construct(self, render_size: int | None, cheap_rendering: bool) -> Env:
        kwargs: dict[str, Any] = ({"render_mode": "rgb_array"} if render_size else {}) | self.kwargs
        if self.id is None:
            assert callable(self._env)
            return self._env(**(kwargs if _takes_render_mode(self._env) else self.kwargs))
        try:
            if self.suite_domain:
                return dm_control.make(self.id, self.kwargs, render_size, cheap_rendering)
            return gymnasium.make(self.id, disable_env_checker=True, **kwargs)
        except (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv) as error:
            raise ReverieError(
                f"There is no environment {self.id!r}. {error} For one of your own, write module:Id."
            ) from error


def _takes_render_mode(factory: Callable[..., Env]) -> bool:
    try:
        inspect.signature(factory).bind_partial(render_mode=None)
    except (TypeError, ValueError):
        return False
    return True


def _check_is_env(env: Any) -> None:
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise ReverieError("That is a vector environment. Pass a function that makes one copy, and set envs.")
    if not isinstance(env, gymnasium.Env):
        raise ReverieError(
            f"A {type(env).__name__} is not a Gymnasium environment. Give an id, a gymnasium.Env, or a function "
            "that returns one. Wrap an old Gym environment as shimmy.GymV21CompatibilityV0(env=env)."
        )
    for space in ("observation_space", "action_space"):
        if not isinstance(getattr(env, space, None), gymnasium.Space):
            raise ReverieError(f"The environment has no {space}. Set it to one of gymnasium.spaces.")
