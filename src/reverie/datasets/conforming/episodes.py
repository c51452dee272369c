"""Logs in place of an environment: measuring an environment spec from them, and conforming them to one."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces
from jaxtyping import Shaped

from reverie.datasets.conforming.actions import action_codec_of_logs, in_order_of, rescale, side_by_side
from reverie.datasets.conforming.analysis import Table, periods_of
from reverie.envs.spaces.actions import Action
from reverie.envs.spaces.env_spec import EnvironmentSpec, Recorded
from reverie.envs.spaces.frames import BYTES, format_of_space
from reverie.envs.spaces.observations import (
    LARGEST_OBSERVATION,
    ObservationCodec,
    check_has_clouds,
    codecs_of_space,
    size_of,
    split_among,
)
from reverie.envs.spaces.results import LARGEST_REWARD
from reverie.episode import Episode
from reverie.errors import ReverieError
from reverie.names import places_of
from reverie.pictures import LARGEST_CODE, are_codes, logged_range_of
from reverie.settings import EnvSettings
from reverie.text import are_quantities, as_texts, is_text

_EPISODES_TO_STUDY, _MOST_SEPARATE_VECTORS = 50, 32


def env_spec_of_logs(
    episodes: Iterable[Episode], settings: EnvSettings, action_bounds: Any, action_names: Sequence[str] = ()
) -> EnvironmentSpec:
    """One pass over the episodes, which keeps only the first in memory. Its actions set the order, unless names do."""
    episodes = iter(episodes)
    if (first := next(episodes, None)) is None:
        raise ReverieError("There is no episode with a whole step to learn from. Give at least two rows.")
    names = tuple(action_names) if places_of(action_names, first.action_names) else first.action_names
    if action_bounds is not None and names != first.action_names:
        raise ReverieError(f"Name the actions in the order {', '.join(names)}, so that action_bounds fits both runs.")
    actions = (_numbers("The actions", in_order_of(names, each)) for each in itertools.chain([first], episodes))
    action_codec = action_codec_of_logs(first, actions, action_bounds, settings.max_action_change, names)
    codecs = _codecs_of(first, settings)
    return EnvironmentSpec(
        from_pixels=False,
        observation_codecs=codecs,
        action_codec=action_codec,
        image_size=settings.image_size,
        action_repeat=first.action_repeat or 1,
        dt=first.dt,
        episode_steps=None,
        disturbances=tuple(first.disturbances),
        has_rewards=first.rewards is not None,
        knows_repeat=first.action_repeat is not None,
        packs_vectors=len(codecs) > _MOST_SEPARATE_VECTORS,
    )


def tables_of(env_spec: EnvironmentSpec, episodes: Sequence[Episode]) -> tuple[list[Table], list[Table]]:
    """The observations and inputs of the first episodes, which are enough to tell what kind of logs these are."""
    observations, inputs = [], []
    for episode in episodes[:_EPISODES_TO_STUDY]:
        steps = env_spec.steps_of(conform_episode(env_spec, episode))
        observations.append(np.hstack([steps.observation[each.name] for each in env_spec.spec.predicted], dtype=float))
        disturbances = (steps.observation[name][:-1] for name in env_spec.spec.disturbances)
        inputs.append(np.hstack([steps.action[1:], *disturbances]))
    return observations, inputs


def with_angles(env_spec: EnvironmentSpec, observations: Sequence[Table], inputs: Sequence[Table]) -> EnvironmentSpec:
    found = iter(periods_of(observations, inputs))
    periods = {each.name: np.array(list(itertools.islice(found, each.shape[0]))) for each in env_spec.spec.predicted}
    angles = ((name, tuple(each.tolist())) for name, each in env_spec.unpack(periods).items() if each.any())
    return replace(env_spec, angles=tuple(angles))


def conform_episode(env_spec: EnvironmentSpec, episode: Episode) -> Episode:
    """The episode as if it had been recorded with this spec."""
    if rates := env_spec.differing_rates(episode):
        ours, theirs, unit = rates
        verb = "lasts" if unit == "seconds" else "holds"
        remedy = "Resample the data (resample)" if unit == "seconds" else "Use data of one rate"
        raise ReverieError(
            f"A row of the data {verb} {theirs:g} {unit}, and a row of this run {ours:g}. "
            f"{remedy}, or change action_repeat."
        )
    recorded = recorded_rows(env_spec, episode.observations | episode.disturbances)
    rewards = episode.rewards if env_spec.has_rewards else None
    if env_spec.has_rewards and rewards is None and env_spec.tasks:
        raise ReverieError("An episode has no rewards, from which this run infers its task. Name the reward column.")
    if env_spec.has_rewards and rewards is None:
        raise ReverieError(
            "An episode has no rewards, but this run learns them. Name the reward column, or fit the logs "
            "on their own and start from that run with init_from."
        )
    action_codec, disturbances = env_spec.action_codec, set(env_spec.disturbances)
    actions = action_rows(env_spec, in_order_of(action_codec.names, episode))
    if episode.has_unit_actions and not action_codec.is_relative:
        actions = rescale(actions, action_codec)
    if action_codec.is_relative and not episode.has_unit_actions and np.abs(actions).max(initial=0) > 1:
        raise ReverieError(
            "These actions are in the environment's units, and the run's are on a scale of ±1. "
            "Fit again with action_bounds."
        )
    return replace(
        episode,
        observations={name: rows for name, rows in recorded.items() if name not in disturbances},
        disturbances={name: recorded[name] for name in env_spec.disturbances},
        actions=actions,
        action_names=action_codec.names,
        has_unit_actions=action_codec.is_relative,
        rewards=None if rewards is None else reward_rows(rewards),
        dt=env_spec.dt,
        action_repeat=env_spec.action_repeat,
        steps=episode.steps if episode.action_repeat == env_spec.action_repeat else 0,
    )


def recorded_rows(
    env_spec: EnvironmentSpec, arrays: Mapping[str, Any], codecs: Iterable[ObservationCodec] | None = None
) -> Recorded:
    """Each observation's rows as episodes hold them. Arrays that the spec does not read are left out."""
    codecs = env_spec.observation_codecs if codecs is None else tuple(codecs)
    named = _match_names(codecs, {name: np.asarray(rows) for name, rows in arrays.items()})
    return {codec.name: _observation_rows(codec, named[codec.name], env_spec.image_size) for codec in codecs}


def action_rows(env_spec: EnvironmentSpec, actions: Any) -> Action:
    codec = env_spec.action_codec
    if isinstance(actions, Mapping) or hasattr(actions, "columns"):
        actions = side_by_side(codec.names, named_arrays(actions))
    actions = _numbers("The actions", actions)
    if not actions.ndim or (len(actions) and actions[0].size != codec.low.size):
        raise ReverieError(f"The actions have shape {actions.shape}. Give one row of shape {codec.shape} for each.")
    flat = actions.reshape(len(actions), codec.low.size)
    if np.any(codec.is_discrete & (flat != np.clip(np.rint(flat.astype(float)), codec.low, codec.high))):
        raise ReverieError(f"An action is none of the choices. Give {codec.describe()}.")
    return flat.reshape(len(actions), *codec.shape)


def named_arrays(given: Any) -> Recorded:
    """From a dict or a DataFrame."""
    return {str(name): np.asarray(given[name]) for name in getattr(given, "columns", given)}


def reward_rows(rewards: Any) -> Shaped[np.ndarray, "..."]:
    return _numbers("The rewards", rewards, LARGEST_REWARD)


def _match_names(codecs: tuple[ObservationCodec, ...], arrays: Recorded) -> Recorded:
    """Where no name matches, a table's columns may stand for a vector, in their order, and the other way round."""
    names = [codec.name for codec in codecs]
    if set(names) <= set(arrays):
        return arrays
    is_plain = 1 in (len(codecs), len(arrays)) and not any(
        codec.picture or codec.cloud or codec.words for codec in codecs
    )
    are_as_long = len({rows.shape[:1] for rows in arrays.values()}) == 1
    is_as_wide = sum(math.prod(rows.shape[1:]) for rows in arrays.values()) == size_of(codecs)
    if is_plain and are_as_long and is_as_wide and set(names).isdisjoint(arrays):
        return split_among(codecs, np.hstack([rows.reshape(len(rows), -1) for rows in arrays.values()]))
    raise ReverieError(
        f"The data has {', '.join(map(repr, arrays)) or 'nothing'}, but this run reads {', '.join(map(repr, names))}. "
        "Give those, and name them with observations (--observations) if they are left out."
    )


def _observation_rows(
    codec: ObservationCodec, rows: Shaped[np.ndarray, "rows ..."], image_size: int
) -> Shaped[np.ndarray, "rows ..."]:
    if codec.words:
        if (texts := as_texts(rows)) is None or not texts.ndim or texts.size != len(texts):
            raise ReverieError(f"Observation {codec.name!r} is text in this run. Give one string for each row.")
        return texts.ravel()
    if codec.cloud and rows.ndim:
        return np.stack([replace(codec, path=()).record(row, image_size) for row in rows])
    rows = _numbers(f"Observation {codec.name!r}", rows)
    if codec.picture:
        if rows.dtype == np.uint8 and rows.shape[1:] == codec.input(image_size).shape:
            return rows
        picture = codec.format_of(rows)
        reader = replace(codec, path=(), shape=rows.shape[1:] if picture is BYTES else codec.shape, picture=picture)
        return np.stack([reader.record(row, image_size) for row in rows])
    if not rows.ndim or math.prod(rows.shape[1:]) != math.prod(codec.shape):
        raise ReverieError(f"Observation {codec.name!r} has shape {rows.shape}. Give rows of shape {codec.shape}.")
    return rows.reshape(len(rows), *codec.shape)


def _numbers(subject: str, values: Any, largest: float = LARGEST_OBSERVATION) -> Shaped[np.ndarray, "..."]:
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


def _codecs_of(episode: Episode, settings: EnvSettings) -> tuple[ObservationCodec, ...]:
    """In the episode's order, which for a table is that of its columns."""
    codecs: list[ObservationCodec] = []
    for name, rows in (episode.observations | episode.disturbances).items():
        if name in settings.point_clouds and name in episode.observations:
            cloud = spaces.Dict({name: spaces.Box(-np.inf, np.inf, rows.shape[1:])})
            codecs += codecs_of_space(cloud, settings, {name: rows})
            continue
        if is_text(rows) and name in episode.observations and not are_quantities(rows.ravel().tolist()):
            codecs += [ObservationCodec(name, (name,), (), words=settings.text_length)] if settings.text_length else []
            continue
        rows = _numbers(f"Observation {name!r}", rows)
        space: spaces.Space[Any] = spaces.Box(-np.inf, np.inf, rows.shape[1:])
        declared = episode.observation_spaces.get(name)
        if isinstance(declared, spaces.Discrete | spaces.MultiDiscrete) and declared.shape == rows.shape[1:]:
            space = declared
        elif declared is not None and rows.dtype != np.uint8:
            pass  # The reader has made bytes of whatever the log declares as a picture.
        elif name in episode.observations and rows.ndim > 2 and rows.size and (found := logged_range_of(rows)):
            picture = spaces.Box(*found, rows.shape[1:], np.uint8 if rows.dtype.kind in "ui" else np.float32)
            space = picture if format_of_space(picture) else space
            if space is picture and rows.max() <= LARGEST_CODE and are_codes(rows[0]):
                space = spaces.Box(0, LARGEST_CODE, rows.shape[1:], np.uint8)
        for codec in codecs_of_space(spaces.Dict({name: space})):
            logged = episode.picture_ranges.get(name, (0, 255))
            codecs.append(replace(codec, picture=codec.picture and replace(codec.picture, logged=logged)))
    if not any(codec.name in episode.observations for codec in codecs):
        raise ReverieError("No observation of these logs is read. Give some numbers, or raise text_length.")
    check_has_clouds(codecs, settings)
    return tuple(codecs)
