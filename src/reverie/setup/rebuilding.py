"""Making a stored run's environment again."""

import importlib.util
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium

from reverie.envs.adapter import Env
from reverie.envs.source import EnvSource
from reverie.envs.spaces.results import environment_errors
from reverie.envs.vector import Vector
from reverie.errors import ReverieError
from reverie.runs.config import RunConfig
from reverie.runs.folder import RunFolder
from reverie.setup.probing import make_for


def source_of(
    folder: RunFolder, config: RunConfig, env_id: str | None = None, kwargs: Mapping[str, Any] | None = None
) -> EnvSource:
    """`env_id` stands in for the run's own id. The run's keywords apply to either, unless `kwargs` changes them."""
    if not env_id and config.env_id and ":" in config.env_id and not folder.permission.may_import:
        _check_is_own_environment(config.env_id, folder.path)
    env_id = env_id or config.env_id
    if env_id is None:
        raise ReverieError(
            f"This run, on {config.env_name}, was given no id, so its environment cannot be made again. "
            "Give `reverie eval` an --env such as module:Class, or make one yourself and use agent.policy()."
        )
    if not config.env_kwargs_are_exact:
        raise ReverieError(
            "This run's env_kwargs held values that JSON cannot, so its environment cannot be made again. "
            "Make it yourself and use agent.policy()."
        )
    return EnvSource(env_id, config.env_kwargs | dict(kwargs or {}), config.tasks)


def _check_is_own_environment(env_id: str, run: Path) -> None:
    """A stored `module:name` may be the user's own code, or an installed environment, but nothing that a run brings."""
    place, _, name = env_id.rpartition(":")
    package = place.partition(".")[0]
    is_module = package.isidentifier() and package != "__main__" and not place.endswith(".py")
    found = importlib.util.find_spec(package) if is_module else None
    file = Path([*(found.submodule_search_locations or []), found.origin or ""][0] if found else place).absolute()
    came_with_run = file.resolve().is_relative_to(run.resolve())
    is_safe = not came_with_run and not (is_module and package in sys.stdlib_module_names)
    if is_safe and _is_in_a_library(file):
        # Of a library, only the name of a registered id or of an environment class is followed.
        with environment_errors("start"):
            is_safe = is_module and "__main__" not in place
            is_safe = is_safe and hasattr(getattr(importlib.import_module(place), name, gymnasium.Env), "step")
    if not is_safe:
        raise ReverieError(
            f"This run's environment is the code {env_id!r}, and making it would run that. "
            "If you trust it, give allow_code=True, or --allow-code."
        )


def _is_in_a_library(file: Path) -> bool:
    """Installers also use other folders on the path, as with `pip --target`, and may put only links there."""
    searched = {Path(each).resolve() for each in sys.path}
    return file.resolve().is_relative_to(Path(sysconfig.get_path("stdlib")).resolve()) or any(
        folder.name in ("site-packages", "dist-packages") or (folder in searched and any(folder.glob("*.dist-info")))
        for folder in (*file.resolve().parents, file.parent.resolve())
    )


def rebuild(folder: RunFolder) -> Env:
    config = RunConfig.read(folder.settings)
    env = make_for(source_of(folder, config), config.settings, config.observe)
    if isinstance(env, Vector):
        return env.env  # type: ignore[return-value]
    limit = config.settings.env.episode_steps
    return gymnasium.wrappers.TimeLimit(env, limit) if limit else env
