"""Making environments from what the user gave: an id, a function or class, or an instance."""

import contextlib
import importlib
import importlib.metadata
import importlib.util
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium

from reverie.envs import dm_control
from reverie.envs.adapter import Env, accepts, adapt, adapt_within
from reverie.envs.borrowing import importable, logging_and_warnings_kept
from reverie.envs.rendering.camera import CLIP_SIZE, adopt_renderers, rendering_of, video_driver
from reverie.envs.spaces.results import environment_errors
from reverie.envs.tasks import WithTask
from reverie.envs.vector import Vector
from reverie.errors import ReverieError
from reverie.quiet import ignoring_warnings

EnvLike = str | Env | gymnasium.vector.VectorEnv | Callable[..., Any]

# Smaller renderings without multisampling lose thin parts before they are averaged down.
_SMALLEST_RENDERING = 64
_NEEDS_GYMNASIUM = re.compile(r"gymnasium(?![\w.-])", re.IGNORECASE)
# Ids are often put together from parts, so only their first word is sure to be in the source.
_FIRST_WORD = re.compile(r"[A-Z]?[a-z]{2,}|[A-Za-z0-9]+?(?=[A-Z][a-z]|[^A-Za-z0-9]|$)")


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
    def import_path(self) -> str | None:
        """As module:name, for a class or function that a new interpreter would find there."""
        module, name = getattr(self._env, "__module__", ""), getattr(self._env, "__qualname__", "")
        return f"{module}:{name}" if getattr(sys.modules.get(module), name, None) is self._env else None

    @property
    def suite_domain(self) -> str | None:
        return dm_control.domain_of(self.id or "")

    def make(self, render_size: int | None = None, cheap_rendering: bool = False) -> Env:
        """With a size, ask for an environment that renders; only some let the size be chosen."""
        env = self._env if self.is_instance else self._make_new(render_size, cheap_rendering)
        env = self.with_task(env)
        for copy in (env.copies or []) if isinstance(env, Vector) else [env]:
            if adopt_renderers(copy) and render_size and copy.render_mode == "rgb_array":
                _aim_camera(copy)
        return env

    def look_through(self, camera: int) -> None:
        """For dm_control, unless `render_kwargs` names a camera. As a keyword, it reaches the workers too."""
        if self.suite_domain and camera:
            self.kwargs["render_kwargs"] = {"camera_id": camera} | (self.kwargs.get("render_kwargs") or {})

    def with_task(self, env: Env) -> Env:
        return WithTask(env, self.tasks[0]) if self.tasks and not isinstance(env, WithTask) else env

    def make_for(self, image_size: int | None, cheap: bool, filmed: bool) -> Env:
        """`image_size` is for an agent that sees pixels. One to be filmed renders too, if it can render at all."""
        if filmed and not image_size:
            with contextlib.suppress(ReverieError), ignoring_warnings():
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
        with environment_errors("start"), video_driver(), _beside_its_file(self.id or ""):
            env = self._construct(max(render_size, _SMALLEST_RENDERING) if render_size else None, cheap_rendering)
        core = getattr(env, "unwrapped", env)
        if any(core is earlier for earlier in self._ever_made):
            raise ReverieError("The function returned the same environment twice. Pass that environment itself.")
        self._ever_made.append(core)
        self._open.append(_usable(env))
        return self._open[-1]

    def _construct(self, render_size: int | None, cheap_rendering: bool) -> Any:
        if self.id and self.suite_domain:
            return dm_control.make(self.id, self.kwargs, render_size, cheap_rendering)
        maker = self._env if self.id is None else _resolve(self.id)
        kwargs: dict[str, Any] = ({"render_mode": "rgb_array"} if render_size else {}) | self.kwargs
        if callable(maker):
            return maker(**(kwargs if accepts(maker, "render_mode") else self.kwargs))
        try:
            kwargs = kwargs if _takes_render_mode(maker) else self.kwargs
            if render_size and str(_entry_point(maker)).startswith("gymnasium.envs.mujoco"):
                kwargs = {"width": render_size, "height": render_size} | kwargs
            return adapt_within(gymnasium.make(maker, disable_env_checker=True, **kwargs))
        except (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv) as error:
            raise ReverieError(
                f"There is no environment {self.id!r}. {error} Install its package, or for one of your own write "
                "module:Id, module:Class or module:function."
            ) from error


def _usable(env: Any) -> Env:
    with environment_errors("describe itself"):
        return Vector(env) if isinstance(env, gymnasium.vector.VectorEnv) else adapt(env)


def _resolve(env_id: str) -> str | Callable[..., Any]:
    """The registered id, or the class or function, that `module:name` or `file.py:name` stands for."""
    place, _, name = env_id.rpartition(":")
    if not place:
        if env_id.startswith("reverie/"):
            importlib.import_module("reverie.families")
        _register_installed(env_id)
        return env_id
    module = _import(place)
    if name in gymnasium.registry or not hasattr(module, name):
        return name
    found = getattr(module, name)
    if not callable(found):
        raise ReverieError(f"{env_id} is a {type(found).__name__}. Name a class or function that makes an environment.")
    return found


def function_named(address: str) -> Callable[..., Any]:
    place, _, name = address.rpartition(":")
    with _beside_its_file(address):
        found = getattr(_import(place), name, None) if place else None
    if not callable(found):
        raise ReverieError(f"{address!r} names no function. Give module:function or file.py:function.")
    return found


def _import(place: str) -> Any:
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
    module = importlib.import_module(file.stem)
    if Path(module.__file__ or "").resolve() != file:
        raise ReverieError(f"{place} has the name of another module, {file.stem}. Rename the file.")
    return module


def _beside_its_file(address: str) -> contextlib.AbstractContextManager[None]:
    place = address.rpartition(":")[0]
    if place.endswith(".py"):
        return importable(Path(place).expanduser().resolve().parent)
    return contextlib.nullcontext()


def _aim_camera(env: Env) -> None:
    """Gymnasium aims a MuJoCo camera at the first state that it renders, so every copy first renders the same one."""
    with environment_errors("render"):
        env.reset(seed=0)
        rendering_of(env)


def _entry_point(env_id: str) -> Any:
    return getattr(gymnasium.registry.get(env_id), "entry_point", None)


def _takes_render_mode(env_id: str) -> bool:
    """An environment may have a render() and no such keyword."""
    maker = _entry_point(env_id)
    if isinstance(maker, str):
        if maker.partition(":")[0] not in sys.modules:
            _import_for(env_id, maker.partition(":")[0])
        maker = gymnasium.envs.registration.load_env_creator(maker)
    return maker is None or accepts(maker, "render_mode")


def _import_for(env_id: str, module: str) -> None:
    """A worker is sent the spec before it imports the package, which would register over it and warn."""
    spec = gymnasium.registry.pop(env_id)
    try:
        with logging_and_warnings_kept():
            importlib.import_module(module)
    finally:
        gymnasium.registry[env_id] = spec


def _register_installed(env_id: str) -> None:
    """Gymnasium knows only imported packages. Import the likeliest installed ones, until one registers the id."""
    word = _FIRST_WORD.match(env_id)
    if word is None or _is_registered(env_id):
        return
    failure = None
    for package, modules in _candidate_packages(word[0]):
        try:
            with logging_and_warnings_kept():
                _load_package(package, modules, env_id)
        except Exception as error:
            # Another package may still have the id.
            failure = failure or error
        if _is_registered(env_id):
            return
    if failure:
        raise failure


def _is_registered(env_id: str) -> bool:
    """An id may leave out its version."""
    return env_id in gymnasium.registry or any(known.rpartition("-v")[0] == env_id for known in gymnasium.registry)


def _load_package(package: importlib.metadata.Distribution, modules: list[str], env_id: str) -> None:
    for module in modules:
        if not _is_registered(env_id):
            importlib.import_module(module)
    # Before version 1.0 Gymnasium called these, and some packages still register nowhere else.
    for point in package.entry_points:
        if point.group.startswith("gymnasium.envs") and not _is_registered(env_id) and callable(hook := point.load()):
            hook()


def _candidate_packages(word: str) -> Iterator[tuple[importlib.metadata.Distribution, list[str]]]:
    """Packages that depend on Gymnasium, and whose source registers ids and has a string that starts with the word."""
    packages = [each for each in importlib.metadata.distributions() if _uses_gymnasium(each)]
    quoted = re.compile(rb"[\"']" + word.encode(), re.IGNORECASE)
    for package in sorted(packages, key=lambda each: (word.lower() not in each.name.lower(), each.name)):
        modules: list[str] = []
        for name, folder in _top_level(package):
            for file in sorted(folder.rglob("*.py")):
                text = file.read_bytes() if file.is_file() else b""
                if b"register" in text and quoted.search(text):
                    modules.append(name)
                    # Any other file might be a script, which must not be run.
                    if file.name == "__init__.py":
                        modules.append(".".join((name, *file.parent.relative_to(folder).parts)))
        if modules:
            yield package, list(dict.fromkeys(modules))


def _uses_gymnasium(package: importlib.metadata.Distribution) -> bool:
    if any(_NEEDS_GYMNASIUM.match(requirement) for requirement in package.requires or ()):
        return package.name not in ("reverie", "gymnasium")
    return any(point.group.startswith("gymnasium.envs") for point in package.entry_points)


def _top_level(package: importlib.metadata.Distribution) -> Iterator[tuple[str, Path]]:
    """An editable install lists no files, so its own name is tried too."""
    names = {re.sub(r"[-.]", "_", package.name.lower()), *(package.read_text("top_level.txt") or "").split()}
    names |= {file.parts[0] for file in package.files or () if file.parts[1:] == ("__init__.py",)}
    for name in sorted(names - {"tests", "test", "examples", "docs"}):
        if name.isidentifier() and (spec := importlib.util.find_spec(name)):
            for folder in spec.submodule_search_locations or ():
                yield name, Path(folder)
