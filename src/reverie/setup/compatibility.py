"""Playing in an environment through a spec that was measured elsewhere, such as from logs."""

import math
from dataclasses import replace

import numpy as np

from reverie.datasets.conforming.actions import check_same_order, ordered_like
from reverie.envs.spaces.actions import ActionCodec
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.spaces.observations import ObservationCodec
from reverie.episode import RATE_TOLERANCE
from reverie.errors import ReverieError


def played_through(stored: EnvironmentSpec, found: EnvironmentSpec) -> EnvironmentSpec:
    """The agent's inputs, scales and time for a decision stay as stored. The form of the data is the environment's."""
    found = replace(
        found,
        observation_codecs=tuple(each.measured_like(stored.observation_codecs) for each in found.observation_codecs),
    )
    codecs = _matched_codecs(stored, found)
    if codecs is None:
        raise _mismatch("observations", stored, found)
    found = replace(found, action_codec=ordered_like(stored.action_codec, found.action_codec))
    if not _can_drive(stored.action_codec, found.action_codec):
        raise _mismatch("actions", stored, found, stored.action_codec.hint_for(found.action_codec))
    stored = _at_the_rate_of(stored, found.timed_like(stored).dt)
    check_same_order(stored.action_codec, found.action_codec)
    action_codec = replace(
        found.action_codec if stored.action_codec.is_relative else stored.action_codec, receiver=found.action_codec
    )
    return replace(
        stored,
        from_pixels=found.from_pixels,
        observation_codecs=codecs,
        action_codec=action_codec,
        episode_steps=found.episode_steps,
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


def _matched_codecs(stored: EnvironmentSpec, found: EnvironmentSpec) -> tuple[ObservationCodec, ...] | None:
    offered = {codec.name: codec for codec in found.observation_codecs}
    if len(stored.observation_codecs) == len(found.observation_codecs) == 1 and not found.observation_codecs[0].path:
        # An environment does not name a lone observation, though its logs may.
        offered = {stored.observation_codecs[0].name: found.observation_codecs[0]}
    elif (
        not found.observation_codecs[0].path
        and found.named_like(stored).observation_codecs == stored.observation_codecs
    ):
        return stored.observation_codecs  # One vector holds a table's columns, in order.
    matched = []
    for wanted in stored.observation_codecs:
        given = offered.get(wanted.name)
        if given is None or wanted.words != given.words:
            return None
        if wanted.picture and given.picture and wanted.input(1).shape == given.input(1).shape:
            matched.append(replace(given, name=wanted.name, resampling=wanted.resampling))
        elif [size for size in wanted.shape if size != 1] == [size for size in given.shape if size != 1]:
            matched.append(replace(wanted, path=given.path))
        else:
            return None
    return tuple(matched)


def _can_drive(stored: ActionCodec, found: ActionCodec) -> bool:
    """A discrete action's learned options must all exist. A continuous one is clipped to the environment's bounds."""
    if stored.low.shape != found.low.shape:
        return False
    is_switch = np.isin(np.arange(len(stored.low)), stored.switches) & (stored.low % 1 == 0) & (stored.high % 1 == 0)
    has_its_options = (stored.is_discrete | is_switch) & (stored.low >= found.low) & (stored.high <= found.high)
    return bool(np.all(has_its_options | ~found.is_discrete))


def _mismatch(aspect: str, stored: EnvironmentSpec, found: EnvironmentSpec, hint: str = "") -> ReverieError:
    return ReverieError(
        f"The run's {aspect} are ({stored.describe()[aspect]}), and this environment's are "
        f"({found.describe()[aspect]}). Give one that matches, or wrap it so that it does.{hint}"
    )
