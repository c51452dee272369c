"""The public functions. Each imports what it needs when called, so that `import reverie` is quick."""

import itertools
import re
import signal
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from reverie.datasets.options import Reading
from reverie.distributed.cluster import Cluster, make_room_for_virtual_devices
from reverie.errors import ReverieError
from reverie.runtime.interrupts import Interrupts
from reverie.settings.code import Permission
from reverie.settings.options import checked_choice, checked_number, codes_in
from reverie.setup.budget import Budget
from reverie.setup.code import permission_from

if TYPE_CHECKING:
    from pandas import DataFrame

    from reverie.envs.source import Env, EnvLike
    from reverie.episode import Episode
    from reverie.inference.snapshot import Snapshot
    from reverie.runs.folder import PathLike
    from reverie.trained import TrainedAgent
    from reverie.training.pretrained import Pretrained

    Source: TypeAlias = PathLike | DataFrame | Mapping[str, Any]
    Logs: TypeAlias = Source | Episode | Sequence[Source] | Sequence[Episode]

make_room_for_virtual_devices()


def train(
    env: "EnvLike",
    *,
    observe: str = "state",
    preset: str = "fast",
    recipe: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    out: "PathLike | None" = None,
    env_kwargs: Mapping[str, Any] | None = None,
    data: "Logs | None" = None,
    init_from: "PathLike | TrainedAgent | None" = None,
    allow_code: bool = False,
    callback: Callable[[dict[str, float]], Any] | None = None,
    tasks: "Iterable[Any] | PathLike | None" = None,
    test_tasks: "Iterable[Any] | PathLike | None" = None,
    relabel: "Callable[[Episode, Any], Any] | str | None" = None,
    mesh: str | Mapping[str, int] | None = None,
    layout: str | Mapping[str, str] | None = None,
    coordinator: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    **settings: Any,
) -> "TrainedAgent":
    """Collect episodes, learn a model from them, and act by planning in it.

    Args:
        env: A Gymnasium id, an environment, or a function or class that makes one.
        observe: "state" for what the environment returns, or "pixels" for its rendered frames alone.
        preset: "fast", "ensemble", "explore", "meld", "planet", "a2c", "ppo", "rainbow" or "rainbow-hanabi".
        recipe: One of the preset's recipes, such as "latent". By default it is chosen from the problem.
        steps: Environment steps in all, over resumes.
        minutes: Wall time for this call, compilation and report included.
        seed: Fixes the weights, the environments and every sample.
        out: The run's folder. The same one resumes; None makes a new one under `runs/`.
        env_kwargs: Keywords for making the environment.
        data: Logs to learn from as well: a path, or episodes.
        init_from: A run, fitted or trained, whose weights this one starts from.
        allow_code: Import any cell, encoder, planner or loss that the run in `out` or `init_from` names.
        callback: Gets each logged row of metrics, and ends the run by returning False.
        tasks: For "meld": JSON values, or a file of them, each for `reset(options={"task": task})`.
        test_tasks: Others, which only tests are played on.
        relabel: For "meld" with data: a function, or "module:function", from (episode, task) to that task's rewards.
        mesh: Axes of devices to learn on, such as "data=2,model=2".
        layout: The axis for each of batch, units, members and candidates, such as "batch=data,units=model".
        coordinator: For several processes: "host:port" of process 0. SLURM and Open MPI need none.
        num_processes: How many were started by hand.
        process_id: Which of them this is, from 0.
        settings: Changes to the preset, named as in `reverie train --help-all`. `cell`, `encoder`, `planner` and
            `losses` take code of your own.

    With no limit, training goes on until Ctrl-C, which saves and returns. SIGTERM and SIGHUP save and exit.
    """
    budget = _budget(minutes, steps=steps)
    observe = checked_choice("observe", observe, ("state", "pixels"))
    seed = _checked_seed(seed, callback)
    permission = permission_from(allow_code, settings)
    cluster = Cluster.checked(mesh, layout, coordinator, num_processes, process_id)
    with cluster.join(out) as process_group, Interrupts() as interrupts:
        from reverie.envs.source import EnvSource, function_named
        from reverie.envs.tasks import checked_tasks
        from reverie.runs.folder import RunFolder
        from reverie.training.parts import Call
        from reverie.training.run import train_in
        from reverie.training.train_request import Request

        episodes: Sequence[Episode] = ()
        if data is not None:
            # The readers of logs take seconds to import.
            from reverie.training.offline.fit_request import as_episodes

            episodes = as_episodes(data)
        pretrained, permission = _pretrained(init_from, permission)
        request = Request(EnvSource(env, env_kwargs), observe, preset, recipe, seed, settings, episodes, pretrained)
        request.tasks = None if tasks is None else checked_tasks("tasks", tasks)
        request.test_tasks = None if test_tasks is None else checked_tasks("test_tasks", test_tasks)
        request.relabel = function_named(relabel) if isinstance(relabel, str) else relabel
        folder = RunFolder.at(_unused_folder(env) if out is None else out, permission)
        snapshot = train_in(Call(folder, budget, interrupts, callback, process_group), request)
    return _finished(snapshot, interrupts)


def fit(
    episodes: "Logs",
    *,
    preset: str = "fast",
    recipe: str | None = None,
    minutes: float | None = None,
    updates: int | None = None,
    seed: int = 0,
    out: "PathLike | None" = None,
    action_bounds: Any = None,
    init_from: "PathLike | TrainedAgent | None" = None,
    allow_code: bool = False,
    callback: Callable[[dict[str, float]], Any] | None = None,
    mesh: str | Mapping[str, int] | None = None,
    layout: str | Mapping[str, str] | None = None,
    coordinator: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    **settings: Any,
) -> "TrainedAgent":
    """Learn a model from logs, with no environment, and return the checkpoint that forecasts held-out data best.

    Args:
        episodes: What `read_episodes` takes or returns, or a list of `Episode`.
        preset: "fast", "ensemble" or "planet".
        recipe: One of the preset's recipes, such as "latent-logs". By default it is chosen from the logs.
        minutes: Wall time for this call, compilation and report included.
        updates: Updates in all, over resumes.
        seed: Fixes the weights, the held-out episodes and every sample.
        out: The run's folder. The same one resumes; None makes a new one under `runs/`.
        action_bounds: (low, high), each one number or one for each action. By default, the logged range.
        init_from: A run whose weights this one starts from.
        allow_code: Import any cell, encoder, planner or loss that the run in `out` or `init_from` names.
        callback: Gets each logged row of metrics, and ends the run by returning False.
        mesh: Axes of devices to learn on, such as "data=2,model=2".
        layout: The axis for each of batch, units, members and candidates, such as "batch=data,units=model".
        coordinator: For several processes: "host:port" of process 0. SLURM and Open MPI need none.
        num_processes: How many were started by hand.
        process_id: Which of them this is, from 0.
        settings: The keywords of `read_episodes`, and changes to the preset, named as in `reverie fit --help-all`.

    With no limit, it ends when the held-out error has stopped falling.
    """
    budget, seed = _budget(minutes, updates=updates), _checked_seed(seed, callback)
    permission = permission_from(allow_code, settings)
    cluster = Cluster.checked(mesh, layout, coordinator, num_processes, process_id)
    with cluster.join(out) as process_group, Interrupts() as interrupts:
        from reverie.runs.folder import RunFolder
        from reverie.training.offline.fit_request import FitRequest, as_episodes
        from reverie.training.offline.fitting import fit_in
        from reverie.training.parts import Call

        reading = {each.name: settings.pop(each.name) for each in fields(Reading) if each.name in settings}
        pretrained, permission = _pretrained(init_from, permission)
        logs = as_episodes(episodes, Reading.checked(**reading))
        request = FitRequest(logs, preset, recipe, seed, action_bounds, pretrained, settings)
        folder = RunFolder.at(_unused_folder("fit") if out is None else out, permission)
        snapshot = fit_in(Call(folder, budget, interrupts, callback, process_group), request)
    return _finished(snapshot, interrupts)


def load(
    run: "PathLike", *, checkpoint: str | int | None = None, allow_code: bool = False, **code: Any
) -> "TrainedAgent":
    """The agent in one of a run's checkpoints. It needs neither the environment nor the episodes.

    Args:
        run: The run's folder.
        checkpoint: "latest", "best", or a step for the nearest that is kept. By default a fit's best, and otherwise
            the latest, unless that has tested clearly worse than the best.
        allow_code: Import any cell, encoder or planner that the run names. Allow it only for a run that you trust.
        code: `cell`, `encoder` or `planner`, to stand for the code that the run names. Then nothing else is imported.
    """
    which: Any = checkpoint
    if isinstance(checkpoint, str):
        checked_choice("checkpoint", checkpoint, ("latest", "best"))
    elif checkpoint is not None:
        which = checked_number("checkpoint", checkpoint, whole=True, least=0)
    from reverie.runs.folder import RunFolder

    folder = RunFolder.existing(run, permission_from(allow_code, code))
    from reverie.inference.snapshot import Snapshot
    from reverie.runs.progress import say
    from reverie.runs.selection import describe_checkpoint
    from reverie.trained import TrainedAgent

    snapshot = Snapshot.load(folder, which)
    for name in code.keys() - (folder.permission.given.keys() & codes_in(snapshot.agent.settings).keys()):
        raise ReverieError(f"load takes {name} only in place of code that the run was given. Leave it out.")
    say(f"Loaded {describe_checkpoint(snapshot.checkpoint)}")
    return TrainedAgent(snapshot)


def make_env(run: "PathLike", *, allow_code: bool = False) -> "Env":
    """A run's environment, made from its id and rendering as it did in training. Actions are not repeated.

    `allow_code` is needed where the id names a file inside the run's folder, or a function of an installed library.
    """
    from reverie.runs.folder import RunFolder
    from reverie.setup.rebuilding import rebuild

    return rebuild(RunFolder.existing(run, permission_from(allow_code, {})))


def read_episodes(
    source: "Source | Sequence[Source]",
    *,
    actions: str | Sequence[str] | None = None,
    observations: str | Sequence[str] | None = None,
    disturbances: str | Sequence[str] | None = None,
    reward: str | None = None,
    episode: str | None = None,
    time: str | None = None,
    episode_length: int | None = None,
    resample: float | None = None,
    shift_actions: int = 0,
    time_unit: str | None = None,
    dt: float | None = None,
    action_repeat: int | None = None,
    rows: tuple[int | None, int | None] | slice | range | str | None = None,
    leaps: str | None = None,
    discrete: bool = False,
    encoding: str | None = None,
) -> "Sequence[Episode]":
    """The episodes in logs of any known format, or a run's training episodes. Large data stays on disk until used.

    Args:
        source: A file, a folder, a run, a data set, a Minari id, a DataFrame or a dict of arrays; or a list of them.
        actions: A table's action columns.
        observations: The columns or keys to observe. By default, all that have no other use.
        disturbances: Columns or keys of measured inputs that nobody chooses.
        reward: A table's column of the reward that follows each row's action.
        episode: A table's column whose value changes where a new episode starts.
        time: A table's column of times or dates. By default, the one that runs like a clock.
        episode_length: Rows in each episode of a table or flat log whose resets are not marked.
        resample: Seconds per row to resample a table to: observations are interpolated, and actions held.
        shift_actions: Take each action from this many rows later; 1 suits a log that stores it beside its result.
        time_unit: The unit of a table's times: "s", "ms", "us", "ns", "min", "h" or "d".
        dt: Seconds per step, whatever the log says. A row lasts this times the action repeat.
        action_repeat: The environment steps in each row of the log.
        rows: (start, stop), the rows of a table or flat log to read. They count from 0, and stop is left out.
        leaps: "split" or "keep", where observations leap as at a reset that is not marked.
        discrete: A table's actions are discrete: whole numbers with no values between them.
        encoding: That of a text file which is neither Unicode nor Western, such as "cp932".
    """
    arguments = locals()
    from reverie.datasets.reading import read_data

    return read_data(source, Reading.checked(**{each.name: arguments[each.name] for each in fields(Reading)}))


def _budget(minutes: float | None, steps: int | None = None, updates: int | None = None) -> Budget:
    return Budget(
        steps=None if steps is None else checked_number("steps", steps, whole=True, least=1),
        seconds=None if minutes is None else 60 * checked_number("minutes", minutes, whole=False, above=0),
        started=time.monotonic(),
        updates=None if updates is None else checked_number("updates", updates, whole=True, least=1),
    )


def _checked_seed(seed: int, callback: Any) -> int:
    if callback is not None and not callable(callback):
        raise ReverieError(f"callback is {callback!r}. Give a function that takes one row of metrics.")
    return int(checked_number("seed", seed, whole=True, least=0))


def _pretrained(
    init_from: "PathLike | TrainedAgent | None", permission: Permission
) -> "tuple[Pretrained | None, Permission]":
    """The new run may use the code that comes with the weights."""
    from reverie.inference.snapshot import Snapshot
    from reverie.runs.folder import RunFolder
    from reverie.trained import TrainedAgent
    from reverie.training.pretrained import Pretrained

    if init_from is None:
        return None, permission
    snapshot = (
        init_from._snapshot
        if isinstance(init_from, TrainedAgent)
        else Snapshot.load(RunFolder.existing(init_from, permission))
    )
    inherited = {name: code for name, code in codes_in(snapshot.agent.settings).items() if name != "planner"}
    return Pretrained(snapshot), permission._replace(given={**inherited, **permission.given})


def _finished(snapshot: "Snapshot", interrupts: Interrupts) -> "TrainedAgent":
    from reverie.trained import TrainedAgent

    if interrupts.received == signal.SIGTERM:
        raise SystemExit(0)
    return TrainedAgent(snapshot)


def _unused_folder(env: Any) -> Path:
    name = env if isinstance(env, str) else getattr(env, "__name__", type(getattr(env, "unwrapped", env)).__name__)
    stem = f"{re.sub(r'[^A-Za-z0-9_-]+', '-', name).strip('-')}-{time.strftime('%Y%m%d-%H%M%S')}"
    candidates = (Path("runs", stem + (f"-{count}" if count > 1 else "")) for count in itertools.count(1))
    return next(path for path in candidates if not path.exists())
