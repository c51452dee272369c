"""Giving Gymnasium's form to environments that only resemble it, such as old Gym's."""

import inspect
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from reverie.envs.spaces.results import reset_result, step_result
from reverie.errors import ReverieError

Env = gymnasium.Env[Any, Any]

_SPACES = ("observation_space", "action_space")
_DEEPEST = 100


class Adapter(gymnasium.Env[Any, Any]):
    def __init__(self, env: Any) -> None:
        self.env = env
        self.observation_space, self.action_space = (_convert_space(getattr(env, name, None), name) for name in _SPACES)
        self.metadata = getattr(env, "metadata", None) or {}
        self._renders_by_mode = _has_mode(getattr(env, "render", None))
        modes = self.metadata.get("render.modes") or self.metadata.get("render_modes") or ()
        draws = self._renders_by_mode and "rgb_array" in modes
        self.render_mode = "rgb_array" if draws else getattr(env, "render_mode", None)
        self._keywords = [name for name in ("seed", "options") if accepts(env.reset, name)]
        # Old Gym's wrappers take any keyword, and pass it to an environment that does not.
        self._keywords = [name for name in self._keywords if accepts(getattr(self.unwrapped, "reset", env.reset), name)]
        spec = getattr(env, "spec", None)
        name = getattr(spec, "id", None) or type(self.unwrapped).__name__
        self.spec = stand_in_spec(name, getattr(spec, "max_episode_steps", None))

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None and "seed" not in self._keywords:
            if callable(getattr(self.env, "seed", None)):
                self.env.seed(seed)
            elif isinstance(self.unwrapped, gymnasium.Env):
                gymnasium.Env.reset(self.unwrapped, seed=seed)
        given = {"seed": seed, "options": options}
        return reset_result(self.env.reset(**{name: given[name] for name in self._keywords}))

    def step(self, action: Any) -> Any:
        return step_result(self.env.step(action))

    def render(self) -> Any:
        if self._renders_by_mode:
            return self.env.render(mode="rgb_array")
        return self.env.render() if hasattr(self.env, "render") else None

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()


class Wrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Passes the spec on as it is. Gymnasium's adds itself to a copy, which a stand-in spec does not allow."""

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return self.env.spec


def adapt(env: Any) -> Env:
    """The environment itself, where it needs no help."""
    if not all(callable(getattr(env, method, None)) for method in ("reset", "step")):
        raise ReverieError(
            f"A {type(env).__name__} is not a Gymnasium environment, as it has no reset and step. Give an id, "
            "a gymnasium.Env, or a function that returns one."
        )
    if hasattr(env, "possible_agents"):
        raise ReverieError("That environment has several agents. Wrap it so that one agent makes all the actions.")
    if hasattr(env, "step_async"):
        raise ReverieError("That vector environment is not Gymnasium's. Pass a function that makes one copy.")
    if hasattr(env, "action_spec") and not hasattr(env, "action_space"):
        raise ReverieError("That is a dm_env environment. Wrap it as shimmy.DmControlCompatibilityV0(env).")
    for name in _SPACES:
        check_depth(getattr(env, name, None), name)
    has_spaces = all(isinstance(getattr(env, name, None), spaces.Space) for name in _SPACES)
    return env if isinstance(env, gymnasium.Env) and has_spaces and _is_conventional(env) else Adapter(env)


def adapt_within(env: Env) -> Env:
    """The wrappers that `gymnasium.make` adds expect its conventions too, so the adapter goes beneath them."""
    innermost = env
    while isinstance(getattr(innermost, "env", None), gymnasium.Wrapper):
        innermost = innermost.env  # type: ignore[attr-defined]
    if isinstance(innermost, gymnasium.Wrapper):
        innermost.env = adapt(innermost.env)
        if isinstance(innermost.env, Adapter):
            innermost.env.spec = env.unwrapped.spec
    return env


def check_depth(space: Any, role: str) -> None:
    """Level by level, as recursion is what a deep one would break."""
    level = [space]
    for _ in range(_DEEPEST + 1):
        level = list({id(part): part for each in level for part in _parts_of(each)}.values())
        if not level:
            return
    raise ReverieError(f"The environment's {role} is nested more than {_DEEPEST} deep. Flatten it.")


def _parts_of(space: Any) -> Iterable[Any]:
    parts = getattr(space, "spaces", space)
    if isinstance(parts, dict):
        return parts.values()
    return parts if isinstance(parts, tuple | list) else ()


def stand_in_spec(name: str, max_episode_steps: int | None) -> Any:
    """The two fields of an EnvSpec that Reverie reads. A real one accepts only names that could be registered."""
    return SimpleNamespace(id=name, max_episode_steps=max_episode_steps)


def accepts(function: Callable[..., Any], keyword: str) -> bool:
    try:
        inspect.signature(function).bind_partial(**{keyword: None})
    except (TypeError, ValueError):
        return False
    return True


def _has_mode(render: Any) -> bool:
    try:
        return "mode" in inspect.signature(render).parameters
    except (TypeError, ValueError):
        return False


def _is_conventional(env: Env) -> bool:
    if not (env.spec is None or hasattr(env.spec, "max_episode_steps")):
        return False
    return accepts(env.reset, "seed") and accepts(env.reset, "options") and not _has_mode(env.render)


def _convert_space(space: Any, role: str) -> spaces.Space[Any]:
    """Old Gym's spaces are other classes, with the same names and fields."""
    if isinstance(space, spaces.Space):
        return space
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if "Box" in kinds:
        return spaces.Box(np.asarray(space.low), np.asarray(space.high), space.shape, space.dtype)
    if "Discrete" in kinds:
        return spaces.Discrete(int(space.n), start=int(getattr(space, "start", 0)))
    if "MultiDiscrete" in kinds:
        return spaces.MultiDiscrete(space.nvec)
    if "MultiBinary" in kinds:
        return spaces.MultiBinary(space.n)
    if kinds & {"Dict", "dict"}:
        return spaces.Dict({key: _convert_space(part, role) for key, part in getattr(space, "spaces", space).items()})
    if kinds & {"Tuple", "tuple", "list"}:
        return spaces.Tuple([_convert_space(part, role) for part in getattr(space, "spaces", space)])
    found = f"has no {role}" if space is None else f"has a {type(space).__name__} in its {role}"
    raise ReverieError(f"The environment {found}. Set it to one of gymnasium.spaces.")
