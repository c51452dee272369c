"""Planning toward a few examples of success, with no reward."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from reverie.agents.planet import planning_alone
from reverie.envs.spaces.env_spec import EnvironmentSpec, Recorded
from reverie.envs.spaces.frames import BYTES
from reverie.envs.spaces.observations import ObservationCodec, size_of
from reverie.envs.tasks import checked_tasks
from reverie.errors import ReverieError
from reverie.fewshot.decoding import as_pictures, with_channels
from reverie.inference.snapshot import Snapshot
from reverie.jax_settings import jax_defaults
from reverie.models.world_model import WorldModel
from reverie.nn.likeness import LikenessHead
from reverie.nn.scalers import TOTAL_VARIANCE, AngleScaler, Unscaled

MOST_EXAMPLES = 256
# Files are read at this many times the model's size, and then averaged down as frames are.
_DETAIL = 4


@jax_defaults()
def with_goal(snapshot: Snapshot, examples: Recorded) -> Snapshot:
    """The run's model, with likeness to the examples for its reward, under a planner that needs nothing else."""
    model, key = snapshot.agent.world_model(snapshot.state), jax.random.key(0)
    scalers = {name: model.statistics.observations[name] for name in examples if name in model.networks.autoencoders}
    counted = {name: ~np.isnan(rows[0]) for name, rows in examples.items() if np.isnan(rows).any()}
    shares = {name: np.mean(counted.get(name, 1)) for name in scalers}
    head = LikenessHead(
        {name: model.networks.autoencoders[name] for name in scalers},
        {name: scaler.scale(jnp.asarray(examples[name]), key) for name, scaler in scalers.items()},
        {name: jnp.float32(2 * shares[name] * TOTAL_VARIANCE / scaler.loss_weight) for name, scaler in scalers.items()},
        {name: jnp.array(each.periods) > 0 for name, each in scalers.items() if isinstance(each, AngleScaler)},
        {name: jnp.asarray(each) for name, each in counted.items()},
    )
    statistics = replace(model.statistics, reward=Unscaled(), curiosity=None)
    agent, state = planning_alone(snapshot.agent, WorldModel(replace(model.networks, reward=head), statistics))
    return replace(snapshot, agent=agent, state=state)


def examples_of(env_spec: EnvironmentSpec, goal: Any) -> Recorded:
    """As the model's inputs. Only the observations that the goal names are compared: any packed with them are NaN."""
    codecs = [each for each in env_spec.observation_codecs if not (each.words or each.name in env_spec.disturbances)]
    if not codecs:
        raise ReverieError("A goal shows numbers or pictures, and this run reads only text. Give a reward_fn.")
    if isinstance(goal, Mapping):
        named = {each.name: each for each in codecs}
        if not goal or not goal.keys() <= named.keys():
            raise ReverieError(
                f"goal names {list(goal)}, but a goal of this run shows {list(named)}. Give some of those."
            )
        rows = {named[name]: _rows(named[name], given, env_spec.image_size) for name, given in goal.items()}
    elif len(codecs) == 1 and not env_spec.spec.texts:
        rows = {codecs[0]: _rows(codecs[0], goal, env_spec.image_size)}
    elif _is_file(goal) and len(pictures := [each for each in codecs if each.picture]) == 1 and not _is_json(goal):
        rows = {pictures[0]: _rows(pictures[0], goal, env_spec.image_size)}
    else:
        recorded = [env_spec.record(each) for each in _several(goal)]
        rows = {codec: np.stack([each[codec.name] for each in recorded]) for codec in codecs}
    if len(set(map(len, rows.values()))) > 1:
        raise ReverieError("goal has more examples of one observation than of another. Give a row of each for each.")
    inputs = (codec.to_inputs(values, env_spec.image_size) for codec, values in rows.items())
    given, count = {name: values for each in inputs for name, values in each.items()}, len(next(iter(rows.values())))
    for pack in (pack for pack in env_spec.packs.values() if any(codec.name in given for codec in pack)):
        given = {each.name: np.full((count, size_of([each])), np.nan, np.float32) for each in pack} | given
    return env_spec.pack(given)


def _rows(codec: ObservationCodec, given: Any, image_size: int) -> Any:
    if isinstance(given, list | tuple) and not codec.picture and _is_one_vector(given, codec):
        given = np.array(given)
    if codec.picture and _is_file(given) and not _is_json(given):
        given = _frames_in(codec, given, image_size)
    elif codec.picture and any(isinstance(each, Image.Image) or _is_file(each) for each in _several(given)):
        given = _frames_in(codec, _several(given), image_size)
    else:
        is_one = getattr(given, "ndim", None) == len(codec.shape) and (codec.picture or given.shape == codec.shape)
        reader = replace(codec, path=())
        return np.stack([reader.record(each, image_size) for each in ([given] if is_one else _several(given))])
    reader = replace(codec, path=(), shape=given.shape[1:], picture=BYTES)
    return np.stack([reader.record(each, image_size) for each in _several(given)])


def _frames_in(codec: ObservationCodec, given: Any, image_size: int) -> Any:
    channels = codec.input(image_size).shape[-1]
    if channels not in (1, 3):
        raise ReverieError(f"{codec.name!r} has {channels} channels, which no picture file holds. Give arrays.")
    return with_channels(as_pictures(given, _DETAIL * image_size, "goal")[0], channels)


def _several(given: Any) -> list[Any]:
    if _is_file(given) and not _is_json(given):
        raise ReverieError(
            "This run sees no pictures. Give as its goal a list of observations, or a JSON file of them."
        )
    if _is_file(given):
        given = checked_tasks("examples", given)
    several: Any = [given] if isinstance(given, Image.Image) else given
    if not isinstance(several, Sequence) and not getattr(several, "shape", ()):
        raise ReverieError(f"goal is a {type(given).__name__}. Give a list of observations, or a folder of pictures.")
    if not 0 < len(several) <= MOST_EXAMPLES:
        raise ReverieError(f"goal has {len(several):,} examples. Give 1 to {MOST_EXAMPLES}.")
    return list(several)


def _is_one_vector(given: Sequence[Any], codec: ObservationCodec) -> bool:
    return (len(given),) == codec.shape and all(isinstance(each, int | float | np.number) for each in given)


def _is_file(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def _is_json(path: Any) -> bool:
    return Path(path).suffix.lower() in (".json", ".jsonl", ".ndjson")
