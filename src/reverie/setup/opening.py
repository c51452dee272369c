"""Starting or resuming a run in its folder, and checking the call against what is stored there."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from reverie.errors import ReverieError
from reverie.runs.checkpoints import CheckpointFolder
from reverie.runs.config import RunConfig
from reverie.runs.folder import RunFolder
from reverie.settings.options import OPTIONS, values_of, with_values
from reverie.settings.shares import on_mesh
from reverie.setup.budget import Budget
from reverie.setup.code import with_code

if TYPE_CHECKING:
    from reverie.distributed.process_group import ProcessGroup


def check_resumes(
    stored: RunConfig, learns_from: str, arguments: Mapping[str, Any], options: Mapping[str, Any]
) -> None:
    if stored.settings.learns_from != learns_from:
        maker = "fit" if stored.settings.learns_from == "logs" else "train"
        raise ReverieError(f"This run was made by {maker}. Choose another out, and start from this one with init_from.")
    given = values_of(with_values(stored.settings, options))
    fixed = {name: given[name] for name in options if OPTIONS[name].fixed and (name != "context" or given[name])}
    refuse_differences(stored.to_json() | values_of(stored.settings), {**arguments, **fixed})


def open_run(
    folder: RunFolder,
    cleanup: contextlib.ExitStack,
    describe: Callable[[RunConfig | None], RunConfig],
    budget: Budget,
    process_group: "ProcessGroup",
) -> RunConfig:
    """Rank 0 holds the folder. The other processes find in it what rank 0 has written."""

    def checked(stored: RunConfig | None) -> RunConfig:
        config = describe(stored)
        config = replace(config, settings=with_code(config.settings, folder.permission))
        _check_learning(config, stored is not None, budget)
        on_mesh(config.settings, process_group.mesh)
        return config

    with process_group.rank_zero_first():
        if process_group.is_rank_zero:
            config = _opened(folder, cleanup, checked)
        elif folder.settings.is_file():
            config = checked(RunConfig.read(folder.settings))
        else:
            raise ReverieError(f"Process 0 did not start its run in {folder.path}. Give an out that all can reach.")
    process_group.check_agrees("settings or limits", (config.to_json(), budget.steps, budget.updates))
    return config


def _opened(
    folder: RunFolder, cleanup: contextlib.ExitStack, describe: Callable[[RunConfig | None], RunConfig]
) -> RunConfig:
    """A mistake in the call is found before a new folder is made, and an old one is read only under its lock."""
    is_resumed = folder.settings.exists()
    if is_resumed:
        cleanup.enter_context(folder.locked())
    stored = RunConfig.read(folder.settings) if is_resumed else None
    config = describe(stored)
    if not is_resumed:
        cleanup.enter_context(folder.locked())
        folder.check_is_unused()
    if stored and config.test_tasks != stored.test_tasks:
        CheckpointFolder(folder.checkpoints).forget_tests()
    if not stored or config.to_json() != stored.to_json():
        config.write(folder.settings)
    return config


def _check_learning(config: RunConfig, is_resumed: bool, budget: Budget) -> None:
    learning = config.settings.learning
    if learning.rate_schedule != "constant" and not budget.has_limit:
        raise ReverieError("rate_schedule needs an end to fall towards. Give the run a limit, such as minutes.")
    if learning.init_parts and not config.init_from:
        raise ReverieError("init_parts has no effect without a run to take them from. Give init_from.")
    given = (learning.init_parts or learning.freeze) if config.init_from else ()
    if not is_resumed and (random := sorted(set(learning.freeze) - set(given))):
        raise ReverieError(
            f"freeze would keep the {random[0]} as random as it starts. Take it from another run with init_from, "
            "or freeze it when this run is resumed."
        )


def refuse_differences(
    before: Mapping[str, Any],
    now: Mapping[str, Any],
    other: str = "the stored run",
    remedy: str = "Change it back, or train in another out.",
) -> None:
    changes = [
        f"{name} was {before.get(name)!r} and is now {value!r}"
        for name, value in now.items()
        if before.get(name) != value
    ]
    if changes:
        raise ReverieError(f"This differs from {other}: {'; '.join(changes)}. {remedy}")
