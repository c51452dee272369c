"""Logs in place of an environment: measuring an interface from them, and fitting them to one."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces
from jaxtyping import Shaped

from reverie.core import Episode
from reverie.envs.actions import Action, Actuator
from reverie.envs.angles import Table, periods_of
from reverie.envs.frames import BYTES, format_of_space
from reverie.envs.interface import LARGEST_REWARD, Interface, Recorded
from reverie.envs.observations import LARGEST_READING, Sensor, check_has_clouds, sensors_of_space, size_of, split_among
from reverie.errors import ReverieError
from reverie.pictures import LARGEST_CODE, are_codes, range_of
from reverie.settings import EnvSettings

# Whole numbers are choices, unless they have gaps or span so many values that they must be amounts.
_MOST_LOGGED_OPTIONS = 32
_EPISODES_TO_STUDY = 50


def interface_of_logs(episodes: Iterable[Episode], settings: EnvSettings, action_bounds: Any) -> Interface:
    """One pass over the episodes, which keeps only the first in memory."""
    first, low, high, are_whole = None, np.inf, -np.inf, True
    seen: set[int] = set()
    for episode in episodes:
        first = first or episode
        actions = _numbers("The actions", episode.actions).reshape(len(episode), -1)
        if episode.actions.shape[1:] != first.actions.shape[1:]:
            raise ReverieError(
                f"Some episodes' actions have shape {first.actions.shape[1:]} and others {episode.actions.shape[1:]}. "
                "Fit one system at a time."
            )
        low, high = np.minimum(low, actions.min(axis=0)), np.maximum(high, actions.max(axis=0))
        are_whole &= actions.dtype.kind != "f"
        if are_whole and len(seen) <= _MOST_LOGGED_OPTIONS:
            seen |= set(np.unique(actions).tolist())
    if first is None:
        raise ReverieError("There is no episode with a whole step to learn from. Give at least two rows.")
    if not np.size(low):
        raise ReverieError("The episodes have no actions. Name the columns that drive the system.")
    are_whole = are_whole and len(seen) == max(seen) - min(seen) + 1
    space = _action_space(first.actions.shape[1:], np.asarray(low), np.asarray(high), are_whole, action_bounds)
    return Interface(
        from_pixels=False,
        sensors=_sensors(first, settings),
        actuator=Actuator.of_space(space, settings.max_action_change),
        image_size=settings.image_size,
        action_repeat=first.action_repeat,
        dt=first.dt,
        episode_steps=None,
        disturbances=tuple(first.disturbances),
        has_rewards=first.rewards is not None,
    )


def tables_of(interface: Interface, episodes: Sequence[Episode]) -> tuple[list[Table], list[Table]]:
    """The readings and the drives of the first episodes, which are enough to tell what kind of logs these are."""
    readings, drives = [], []
    for episode in episodes[:_EPISODES_TO_STUDY]:
        steps = interface.steps_of(conformed(interface, episode))
        readings.append(np.hstack([steps.observation[each.name] for each in interface.spec.predicted], dtype=float))
        drives.append(np.hstack([steps.action[1:], *(steps.observation[name][:-1] for name in interface.disturbances)]))
    return readings, drives


def with_angles(interface: Interface, readings: Sequence[Table], drives: Sequence[Table]) -> Interface:
    found = iter(periods_of(readings, drives))
    periods = [(each.name, tuple(itertools.islice(found, each.shape[0]))) for each in interface.spec.predicted]
    return replace(interface, angles=tuple(pair for pair in periods if any(pair[1])))


def conformed(interface: Interface, episode: Episode) -> Episode:
    """The episode as if it had been recorded through the interface."""
    if rates := interface.differing_rates(episode):
        ours, theirs, unit = rates
        verb, remedy = (
            ("lasts", "Resample the data (resample)") if unit == "seconds" else ("holds", "Use data of one rate")
        )
        raise ReverieError(
            f"A row of the data {verb} {theirs:g} {unit}, and a row of this run {ours:g}. "
            f"{remedy}, or change action_repeat."
        )
    recorded = recorded_rows(interface, episode.observations | episode.disturbances)
    rewards = episode.rewards if interface.has_rewards else None
    if interface.has_rewards and rewards is None and interface.tasks:
        raise ReverieError("An episode has no rewards, from which this run infers its task. Name the reward column.")
    if interface.has_rewards and rewards is None:
        raise ReverieError(
            "An episode has no rewards, but this run learns them. Name the reward column, or fit the logs "
            "on their own and start from that run with init_from."
        )
    return replace(
        episode,
        observations={name: rows for name, rows in recorded.items() if name not in interface.disturbances},
        disturbances={name: recorded[name] for name in interface.disturbances},
        actions=action_rows(interface, episode.actions),
        rewards=None if rewards is None else reward_rows(rewards),
        dt=interface.dt,
        action_repeat=interface.action_repeat,
        steps=episode.steps if episode.action_repeat == interface.action_repeat else 0,
    )


def recorded_rows(interface: Interface, arrays: Mapping[str, Any], sensors: Iterable[Sensor] | None = None) -> Recorded:
    """Each sensor's rows as episodes hold them. Arrays that the interface does not read are left out."""
    sensors = interface.sensors if sensors is None else tuple(sensors)
    named = _renamed(sensors, {name: np.asarray(rows) for name, rows in arrays.items()})
    return {sensor.name: _sensor_rows(sensor, named[sensor.name], interface.image_size) for sensor in sensors}


def action_rows(interface: Interface, actions: Any) -> Action:
    actuator, actions = interface.actuator, _numbers("The actions", actions)
    if not actions.ndim or (len(actions) and actions[0].size != actuator.low.size):
        raise ReverieError(f"The actions have shape {actions.shape}. Give one row of shape {actuator.shape} for each.")
    flat = actions.reshape(len(actions), actuator.low.size)
    if np.any(actuator.is_choice & (flat != np.clip(np.rint(flat.astype(float)), actuator.low, actuator.high))):
        raise ReverieError(f"An action is none of the choices. Give {actuator.describe()}.")
    return flat.reshape(len(actions), *actuator.shape)


def reward_rows(rewards: Any) -> Shaped[np.ndarray, "..."]:
    return _numbers("The rewards", rewards, LARGEST_REWARD)


def _renamed(sensors: tuple[Sensor, ...], arrays: Recorded) -> Recorded:
    """Where no name matches, a table's columns may stand for a vector, in their order, and the other way round."""
    names = [sensor.name for sensor in sensors]
    if set(names) <= set(arrays):
        return arrays
    is_plain = 1 in (len(sensors), len(arrays))
    is_plain &= (
        not any(sensor.picture or sensor.cloud for sensor in sensors)
        and len({rows.shape[:1] for rows in arrays.values()}) == 1
    )
    if (
        is_plain
        and not set(names) & set(arrays)
        and sum(math.prod(rows.shape[1:]) for rows in arrays.values()) == size_of(sensors)
    ):
        return split_among(sensors, np.hstack([rows.reshape(len(rows), -1) for rows in arrays.values()]))
    raise ReverieError(
        f"The data has {', '.join(map(repr, arrays)) or 'nothing'}, but this run reads {', '.join(map(repr, names))}. "
        "Give those."
    )


def _sensor_rows(
    sensor: Sensor, rows: Shaped[np.ndarray, "rows ..."], image_size: int
) -> Shaped[np.ndarray, "rows ..."]:
    if sensor.cloud and rows.ndim:
        return np.stack([replace(sensor, path=()).record(row, image_size) for row in rows])
    rows = _numbers(f"Observation {sensor.name!r}", rows)
    if sensor.picture:
        if rows.dtype == np.uint8 and rows.shape[1:] == sensor.input(image_size).shape:
            return rows
        picture = sensor.format_of(rows)
        reader = Sensor(sensor.name, (), rows.shape[1:] if picture is BYTES else sensor.shape, picture)
        return np.stack([reader.record(row, image_size) for row in rows])
    if not rows.ndim or math.prod(rows.shape[1:]) != math.prod(sensor.shape):
        raise ReverieError(f"Observation {sensor.name!r} has shape {rows.shape}. Give rows of shape {sensor.shape}.")
    return rows.reshape(len(rows), *sensor.shape)


def _numbers(subject: str, values: Any, largest: float = LARGEST_READING) -> Shaped[np.ndarray, "..."]:
    try:
        values = np.asarray(values)
    except ValueError:
        values = np.asarray(None)
    if values.dtype.kind not in "buif":
        raise ReverieError(f"{subject} must be an array of numbers, with rows of one shape. Convert it first.")
    if values.dtype.kind == "f" and (bad := np.argwhere(~(np.abs(np.atleast_1d(values), dtype=float) <= largest))).size:
        raise ReverieError(
            f"{subject}: row {bad[0][0]} holds NaN, infinity or a number beyond {largest:g}. "
            "Mend it, or split the episode there."
        )
    return values


def _sensors(episode: Episode, settings: EnvSettings) -> tuple[Sensor, ...]:
    """In the episode's order, which for a table is that of its columns."""
    sensors: list[Sensor] = []
    for name, rows in (episode.observations | episode.disturbances).items():
        if name in settings.point_clouds and name in episode.observations:
            sensors += sensors_of_space(
                spaces.Dict({name: spaces.Box(-np.inf, np.inf, rows.shape[1:])}), settings, {name: rows}
            )
            continue
        rows = _numbers(f"Observation {name!r}", rows)
        space: spaces.Box = spaces.Box(-np.inf, np.inf, rows.shape[1:])
        if name in episode.observations and rows.ndim > 2 and rows.size and (found := range_of(rows)):
            picture = spaces.Box(*found, rows.shape[1:], np.uint8 if rows.dtype.kind in "ui" else np.float32)
            space = picture if format_of_space(picture) else space
            if space is picture and rows.max() <= LARGEST_CODE and are_codes(rows[0]):
                space = spaces.Box(0, LARGEST_CODE, rows.shape[1:], np.uint8)
        sensors += sensors_of_space(spaces.Dict({name: space}))
    check_has_clouds(sensors, settings)
    return tuple(sensors)


def _action_space(shape: tuple[int, ...], low: Action, high: Action, are_whole: bool, bounds: Any) -> spaces.Space[Any]:
    if bounds is None and are_whole and np.all(high - low < _MOST_LOGGED_OPTIONS):
        low, counts = low.astype(int).reshape(shape), (high - low + 1).astype(int).reshape(shape)
        return spaces.MultiDiscrete(counts, start=low) if shape else spaces.Discrete(int(counts), start=int(low))
    if bounds is not None:
        try:
            low, high = (np.broadcast_to(np.ravel(np.asarray(each, float)), low.shape) for each in bounds)
        except (TypeError, ValueError):
            low = high = np.full(low.shape, np.nan)
        if not np.all(low < high):
            raise ReverieError(
                f"action_bounds cannot be {bounds!r}. Give (low, high), each one number or {low.size}, "
                "with low below high."
            )
    return spaces.Box(low.reshape(shape).astype(np.float32), high.reshape(shape).astype(np.float32))
