"""Playing in an environment through an interface that was measured elsewhere, such as from logs."""

import math
from dataclasses import replace

import numpy as np

from reverie.core import RATE_TOLERANCE
from reverie.datasets.conforming.actions import check_same_order, ordered_like
from reverie.envs.spaces.actions import ActionCodec
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.spaces.observations import ObservationCodec
from reverie.errors import ReverieError


def played_through(stored: EnvironmentSpec, found: EnvironmentSpec) -> EnvironmentSpec:
    """The agent's inputs, scales and time for a decision stay as stored. The form of the data is the environment's."""
    found = replace(found, sensors=tuple(each.measured_like(stored.sensors) for each in found.sensors))
    sensors = _matched_sensors(stored, found)
    if sensors is None:
        raise _mismatch("observations", stored, found)
    found = replace(found, actuator=ordered_like(stored.actuator, found.actuator))
    if not _can_drive(stored.actuator, found.actuator):
        raise _mismatch("actions", stored, found, stored.actuator.hint_for(found.actuator))
    stored = _at_the_rate_of(stored, found.timed_like(stored).dt)
    check_same_order(stored.actuator, found.actuator)
    actuator = replace(found.actuator if stored.actuator.is_relative else stored.actuator, receiver=found.actuator)
    return replace(
        stored, from_pixels=found.from_pixels, sensors=sensors, actuator=actuator, episode_steps=found.episode_steps
    )


def _at_the_rate_of(stored: EnvironmentSpec, dt: float | None) -> EnvironmentSpec:
    """Each action is held for as long as in the data that the agent learned from."""
    seconds = stored.seconds_per_row
    if not (seconds and dt and stored.dt) or math.isclose(stored.dt, dt, rel_tol=RATE_TOLERANCE):
        return stored
    repeat = round(seconds / dt)
    if not math.isclose(repeat * dt, seconds, rel_tol=RATE_TOLERANCE):
        raise ReverieError(
            f"The agent decides every {seconds:g} s, and this environment's steps last {dt:g} s. "
            "Give one whose steps divide that time, or learn again at its rate."
        )
    return replace(stored, dt=dt, action_repeat=repeat)


def _matched_sensors(stored: EnvironmentSpec, found: EnvironmentSpec) -> tuple[ObservationCodec, ...] | None:
    offered = {sensor.name: sensor for sensor in found.sensors}
    if len(stored.sensors) == len(found.sensors) == 1 and not found.sensors[0].path:
        # An environment does not name a lone observation, though its logs may.
        offered = {stored.sensors[0].name: found.sensors[0]}
    elif not found.sensors[0].path and found.named_like(stored).sensors == stored.sensors:
        return stored.sensors  # One vector holds a table's columns, in order.
    matched = []
    for wanted in stored.sensors:
        given = offered.get(wanted.name)
        if given is None:
            return None
        if wanted.picture and given.picture and wanted.input(1).shape == given.input(1).shape:
            matched.append(replace(given, name=wanted.name))
        elif [size for size in wanted.shape if size != 1] == [size for size in given.shape if size != 1]:
            matched.append(replace(wanted, path=given.path))
        else:
            return None
    return tuple(matched)


def _can_drive(stored: ActionCodec, found: ActionCodec) -> bool:
    """A choice must have learned options, all of which exist. An amount is clipped to the environment's bounds."""
    if stored.low.shape != found.low.shape:
        return False
    is_switch = np.isin(np.arange(len(stored.low)), stored.switches) & (stored.low % 1 == 0) & (stored.high % 1 == 0)
    has_its_options = (stored.is_choice | is_switch) & (stored.low >= found.low) & (stored.high <= found.high)
    return bool(np.all(has_its_options | ~found.is_choice))


def _mismatch(aspect: str, stored: EnvironmentSpec, found: EnvironmentSpec, hint: str = "") -> ReverieError:
    return ReverieError(
        f"The run's {aspect} are ({stored.describe()[aspect]}), and this environment's are "
        f"({found.describe()[aspect]}). Give one that matches, or wrap it so that it does.{hint}"
    )
