"""A run's tasks: reading and checking them, and an environment that always has one."""

import copy
import itertools
import json
import os
import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from reverie.envs.adapter import Env, Wrapper, accepts
from reverie.envs.spaces.results import environment_errors
from reverie.envs.vector import Vector
from reverie.errors import ReverieError

MOST_TASKS, MOST_BYTES = 100_000, 16 * 2**20
_MOST_TRIED = 100
_SPACE = re.compile(r"\s*")


def checked_tasks(name: str, given: Any) -> list[Any]:
    """From a collection or a file, as JSON holds them."""
    if isinstance(given, str | os.PathLike):
        given = _read(name, Path(given))
    if isinstance(given, Mapping | bytes | set | frozenset) or not isinstance(given, Iterable):
        raise ReverieError(f"{name} is a {type(given).__name__}. Give a list of tasks, or a file that holds one.")
    tasks = list(itertools.islice(given, MOST_TASKS + 1))
    try:
        text = json.dumps(tasks, allow_nan=False, default=lambda each: each.tolist())
    except (AttributeError, TypeError, ValueError, RecursionError):
        raise ReverieError(
            f"One of the {name} is not JSON. Use finite numbers, text, and lists and dicts of them."
        ) from None
    if not 0 < len(tasks) <= MOST_TASKS or len(text) > MOST_BYTES:
        raise ReverieError(f"{name} is empty or too large. Give 1 to {MOST_TASKS:,}, within {MOST_BYTES >> 20} MB.")
    return list(json.loads(text))


def _read(name: str, path: Path) -> list[Any]:
    """A JSON list, or one JSON value on each line."""
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise ReverieError(f"{path} is past the limit of {MOST_BYTES >> 20} MB. Give fewer {name}.")
        text = content.decode(json.detect_encoding(content))
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "it is not UTF-8 text"
        raise ReverieError(f"Cannot read {name} from {path}: {cause}. Give a JSON file that lists them.") from None
    values, end = list[Any](), 0
    try:
        while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            if values and not {"\n", "\r"} & set(text[end:start]):
                raise json.JSONDecodeError("One line has a second value", text, start)
            value, end = json.JSONDecoder().raw_decode(text, start)
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise ReverieError(
            f"{path} is not JSON: {error}. Write a list of {name}, or one JSON value on each line."
        ) from None
    if len(values) != 1 or path.suffix.lower() in (".jsonl", ".ndjson"):
        return values
    if isinstance(values[0], dict):
        raise ReverieError(f"{path} holds one object. Give a file that holds one list of {name}.")
    return values[0] if isinstance(values[0], list) else values


def spread_over(items: Sequence[Any], most: int) -> list[Any]:
    """Evenly spaced ones, as a list is often sorted."""
    count = min(len(items), most)
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]


def try_tasks(env: Env, tasks: Sequence[Any]) -> None:
    """So that one of the wrong form is refused before a run holds it."""
    for task in spread_over(tasks, _MOST_TRIED):
        with environment_errors(f"reset with the task {reprlib.repr(task)}"):
            env.reset(seed=0, options={"task": task})


def shared_tasks(tasks: Sequence[Any], test_tasks: Sequence[Any]) -> int:
    known = {json.dumps(task, sort_keys=True) for task in tasks}
    return sum(json.dumps(task, sort_keys=True) in known for task in test_tasks)


class WithTask(Wrapper):
    """A reset that names no task gets the last one, or at first this one, as the environment may insist on one."""

    def __init__(self, env: Env, task: Any) -> None:
        if isinstance(env, Vector):
            raise ReverieError(
                "A vector environment cannot give each copy its own task. Pass a function that makes one copy."
            )
        if not accepts(env.unwrapped.reset, "options"):
            raise ReverieError(
                "The environment's reset takes no options, so it cannot be given a task. "
                "Write reset(self, *, seed=None, options=None), and read options['task']."
            )
        super().__init__(env)
        self._task = task

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        options = {"task": self._task} | (options or {})
        self._task = options["task"]
        # The environment may change what it is given.
        return self.env.reset(seed=seed, options=copy.deepcopy(options))
