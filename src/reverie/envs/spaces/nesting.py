"""Observations, actions and their spaces, which may be nested in dicts and tuples."""

from collections.abc import Iterator, Mapping
from typing import Any

from gymnasium import spaces

Keys = tuple[str | int, ...]
"""The way to a part: a dict's keys, and a tuple's positions."""


def leaves_of(value: Any, kinds: Any = Mapping | tuple | spaces.Tuple, path: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """Each part that is none of these kinds of container, with its path. Gymnasium's Dict is a Mapping."""
    if not isinstance(value, kinds):
        yield path, value
        return
    for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from leaves_of(part, kinds, (*path, key))


def join_keys(path: Keys, separator: str = ".") -> str:
    return separator.join(map(str, path))


def nest(leaves: Mapping[Keys, Any]) -> Any:
    """The inverse of `leaves_of`, for dicts whose keys are text."""
    if () in leaves:
        return leaves[()]
    keys = dict.fromkeys(path[0] for path in leaves)
    children = {key: nest({path[1:]: each for path, each in leaves.items() if path[0] == key}) for key in keys}
    return children if isinstance(next(iter(keys)), str) else tuple(children.values())
