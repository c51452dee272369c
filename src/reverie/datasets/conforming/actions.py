"""Logged actions: the action codec that they imply, and their order."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from reverie.envs.spaces.action_parts import LARGEST_BOUND
from reverie.envs.spaces.actions import Action, ActionCodec, Values
from reverie.envs.spaces.nesting import leaves_of
from reverie.episode import Episode
from reverie.errors import ReverieError
from reverie.names import element_names, places_of

# Whole numbers are discrete, unless they have gaps or span so many values that they must be continuous.
_MOST_LOGGED_OPTIONS = 32


def action_codec_of_logs(
    first: Episode, logged: Iterable[Action], bounds: Any, max_change: tuple[float, ...] | None, names: tuple[str, ...]
) -> ActionCodec:
    """The user's bounds come first, then a space that the log declares, and then the values in it."""
    shape, are_whole, seen = first.actions.shape[1:], True, set[int]()
    ends, has_others = np.zeros((0, first.actions[:1].size)), np.zeros(first.actions[:1].size, bool)
    for actions in logged:
        if actions.shape[1:] != shape:
            raise ReverieError(
                f"Some episodes' actions have shape {shape} and others {actions.shape[1:]}. Fit one system at a time."
            )
        rows = np.concatenate([ends, actions.reshape(len(actions), -1)])
        ends = np.stack([rows.min(axis=0), rows.max(axis=0)])
        has_others |= np.any((rows != ends[0]) & (rows != ends[1]), axis=0)
        are_whole &= actions.dtype.kind != "f"
        if are_whole and len(seen) <= _MOST_LOGGED_OPTIONS:
            seen |= set(np.unique(actions).tolist())
    if not ends.size:
        raise ReverieError("The episodes have no actions. Name the columns that drive the system.")
    low, high = ends
    is_switch = ~has_others & (low < high)
    are_options = are_whole and len(seen) == max(seen) - min(seen) + 1 and np.all(high - low < _MOST_LOGGED_OPTIONS)
    space: spaces.Space[Any]
    has_logged_bounds = False
    if bounds is not None:
        space = _box(shape, *(given := _checked_bounds(bounds, low.size)))
        # Bounds have to be given for all actions, so those of a relay beside continuous actions say nothing about it.
        is_switch &= np.all((ends == [[0], [1]]) & (ends == given), axis=0) & (not is_switch.all())
    elif _is_usable(first.action_space):
        space, is_switch = first.action_space, is_switch[:0]
    elif first.has_unit_actions:
        space, is_switch = _box(shape, np.full(low.size, -1.0), np.full(low.size, 1.0)), is_switch[:0]
    elif are_options or (are_whole and first.has_discrete_actions):
        start, counts = low.astype(int).reshape(shape), (high - low + 1).astype(int).reshape(shape)
        space = spaces.MultiDiscrete(counts, start=start) if shape else spaces.Discrete(int(counts), start=int(start))
        is_switch = is_switch[:0]
    else:
        space, has_logged_bounds = _box(shape, low, high), True
    codec = replace(ActionCodec.of_space(space, max_change), has_logged_bounds=has_logged_bounds)
    codec = replace(codec, logged_names=names, is_relative=first.has_unit_actions and bounds is None)
    return codec.with_switches(np.flatnonzero(is_switch).tolist())


def in_order_of(names: Sequence[str], episode: Episode) -> Action:
    """An episode's actions. They go by position only where one side has no names, or there is only one."""
    given, actions = episode.action_names, episode.actions
    if not names or not given or tuple(names) == given or len(names) == len(given) == 1:
        return actions
    return actions.reshape(len(actions), -1)[:, _places(names, given)].reshape(actions.shape)


def side_by_side(names: Sequence[str], columns: Mapping[str, Action]) -> Action:
    """From a column for each action. Those that the run does not know are left out, if it has names."""
    try:
        flat = {name: rows.reshape(len(rows), max(rows[:1].size, 1)) for name, rows in columns.items()}
        values = np.hstack(list(flat.values()))
    except (TypeError, ValueError):
        raise ReverieError("The actions must be columns of one length. Give a row for each step.") from None
    given = [each for name, rows in flat.items() for each in element_names(name, rows.shape[1])]
    if not names or len(names) == len(given) == 1:
        return values
    return values[:, [given.index(name) for name in names] if set(names) <= set(given) else _places(names, given)]


def rescale(actions: Action, codec: ActionCodec) -> Action:
    """From a scale of ±1 to the codec's own bounds."""
    low, high = codec.low.reshape(codec.shape), codec.high.reshape(codec.shape)
    is_as_it_is = codec.has_logged_bounds or codec.is_discrete.any() or (np.all(low == -1) and np.all(high == 1))
    return actions if is_as_it_is else (low + (actions + 1) / 2 * (high - low)).astype(actions.dtype)


def ordered_like(stored: ActionCodec, found: ActionCodec) -> ActionCodec:
    """A Dict's parts may lie side by side in any order."""
    if not (places := places_of(found.names, stored.names)):
        return found
    firsts = itertools.accumulate((len(part.low) for part in found.parts), initial=0)
    ranks = {part: places[first] for part, first in zip(found.parts, firsts, strict=False)}
    return ActionCodec(tuple(sorted(found.parts, key=ranks.__getitem__)))


def check_same_order(stored: ActionCodec, found: ActionCodec) -> None:
    """For pretrained weights, whose actions must have the same names in the same order."""
    if len(stored.names) > 1 and found.names and places_of(stored.names, found.names) != list(range(len(stored.names))):
        raise ReverieError(
            f"The run's actions are {', '.join(stored.names)}, and these are {', '.join(found.names)}. "
            "Fit with the same names in the same order."
        )


def _places(names: Sequence[str], given: Sequence[str]) -> list[int]:
    if (places := places_of(names, given)) is None:
        raise ReverieError(
            f"The data's actions are {', '.join(given)}, but this run's are {', '.join(names)}. Give those."
        )
    return places


def _is_usable(space: spaces.Space[Any] | None) -> bool:
    boxes = (part for _, part in leaves_of(space) if isinstance(part, spaces.Box))
    return space is not None and all(np.abs([box.low, box.high], dtype=float).max() <= LARGEST_BOUND for box in boxes)


def _checked_bounds(bounds: Any, size: int) -> tuple[Values, Values]:
    try:
        low, high = (np.broadcast_to(np.ravel(np.asarray(each, float)), size) for each in bounds)
    except (TypeError, ValueError):
        low = high = np.full(size, np.nan)
    if not np.all(low < high):
        raise ReverieError(
            f"action_bounds cannot be {bounds!r}. Give (low, high), each one number or {size}, with low below high."
        )
    return low, high


def _box(shape: tuple[int, ...], low: Values, high: Values) -> spaces.Box:
    return spaces.Box(low.reshape(shape).astype(np.float32), high.reshape(shape).astype(np.float32))
