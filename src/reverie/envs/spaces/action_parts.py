"""The arrays that make up an action, as read from an action space."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from jaxtyping import Shaped

from reverie.envs.spaces.nesting import Keys, join_keys
from reverie.errors import ReverieError
from reverie.names import counted

LARGEST_BOUND = 1e6

Action = Shaped[np.ndarray, "..."]


@dataclass(frozen=True)
class Part:
    """One array in an action. A Dict's keys are text in its path, and a Tuple's positions are numbers."""

    path: Keys
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]
    is_discrete: bool = False
    """Each element is one of the whole numbers from low to high, in no order."""

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "Part":
        path, shape, low, high = (tuple(stored[key]) for key in ("path", "shape", "low", "high"))
        return Part(path, shape, stored["dtype"], low, high, stored["is_choice"])

    def to_json(self) -> dict[str, Any]:
        return {"is_choice" if name == "is_discrete" else name: value for name, value in vars(self).items()}

    def member(self, values: Action) -> Any:
        array = values.astype(self.dtype).reshape(self.shape)
        return array[()] if self.is_discrete else array

    def describe(self) -> str:
        form = "{{{:g}..{:g}}}" if self.is_discrete else "[{:g}, {:g}]"
        ranges = [form.format(low, high) for low, high in zip(self.low, self.high, strict=True)]
        count = counted(len(ranges), "choice") if self.is_discrete else len(ranges)
        name = f"{join_keys(self.path)}: " if self.path else ""
        return f"{name}{count} in {ranges[0] if len(set(ranges)) == 1 else ', '.join(ranges)}"


def parts_of(space: spaces.Space[Any], path: Keys = ()) -> Iterator[Part]:
    place = f" at {join_keys(path)!r}" if path else ""
    if path and isinstance(space, spaces.Dict | spaces.Tuple) and not len(space):
        raise ReverieError(f"The action space has an empty {type(space).__name__}{place}. Remove it.")
    if isinstance(space, spaces.Dict):
        if not all(isinstance(key, str) for key in space.spaces):
            raise ReverieError(f"The Dict of actions{place} has a key that is not text. Rename it, or use a Tuple.")
        # Sorted, as the order of a Dict's keys has changed between versions of Gymnasium.
        for key in sorted(space.spaces):
            yield from parts_of(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space.spaces):
            yield from parts_of(part, (*path, index))
    elif isinstance(space, spaces.Discrete):
        yield _part(space, path, space.start, space.start + space.n - 1, is_discrete=True)
    elif isinstance(space, spaces.MultiDiscrete):
        yield _part(space, path, space.start, space.start.astype(int) + space.nvec - 1, is_discrete=True)
    elif isinstance(space, spaces.MultiBinary):
        yield _part(space, path, np.zeros(space.shape), np.ones(space.shape), is_discrete=True)
    elif not isinstance(space, spaces.Box):
        raise ReverieError(
            f"Reverie cannot act in the {type(space).__name__} space{place}. Wrap the environment so that its "
            "actions are continuous or discrete."
        )
    elif np.all(np.abs([space.low, space.high], dtype=float) <= LARGEST_BOUND):
        yield _part(space, path, space.low, space.high, is_discrete=False)
    else:
        raise ReverieError(
            f"The action space {space}{place} needs bounds within ±{LARGEST_BOUND:g}. "
            "Set its low and high to the range that the actuators really have."
        )


def _part(space: spaces.Space[Any], path: Keys, low: Any, high: Any, *, is_discrete: bool) -> Part:
    shape = tuple(int(size) for size in space.shape or ())
    low, high = (tuple(np.asarray(each, float).reshape(math.prod(shape)).tolist()) for each in (low, high))
    return Part(path, shape, str(space.dtype), low, high, is_discrete)
