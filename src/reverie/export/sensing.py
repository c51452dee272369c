"""`envs/observations.py` as array operations: from a raw observation to an agent's input."""

import itertools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Shaped

from reverie.envs.spaces.observations import LARGEST_READING, ObservationCodec
from reverie.errors import ReverieError
from reverie.export import pictures
from reverie.export.ports import Port
from reverie.pictures import PAST_UNIT_RANGE


def port_of(codec: ObservationCodec) -> Port:
    if codec.cloud:
        raise ReverieError("A policy that reads point clouds cannot be exported. Run it with agent.policy().")
    if codec.picture:
        dtype = "uint8" if codec.picture.white == 255 else "float32"
        meaning = f"A picture in {codec.picture.describe()}"
    elif codec.categories:
        dtype, meaning = "int32", "Categories, numbered as the environment numbers them"
    elif codec.are_codes:
        dtype, meaning = "float32", "A grid of codes, as the environment gives them"
    else:
        dtype, meaning = "float32", "Numbers in the environment's units"
    return Port.of_part("observation", codec.path, codec.shape, dtype, meaning)


def to_input(codec: ObservationCodec, values: Shaped[Array, "..."], image_size: int) -> Shaped[Array, "..."]:
    if codec.picture:
        return pictures.resize(pictures.to_levels(values, codec.picture), image_size).astype(jnp.uint8)
    flat = values.reshape(-1)
    if not codec.categories:
        return flat
    one_hots = []
    # Elements of one range go together, so that a large grid does not make a large graph.
    for (first, count), alike in itertools.groupby(codec.categories):
        run, flat = jnp.split(flat, [len(list(alike))])
        one_hots.append((run[:, None] == np.arange(first, first + count, dtype=np.int32)).reshape(-1))
    return jnp.concatenate([each.astype(jnp.float32) for each in one_hots])


def is_readable(codec: ObservationCodec, values: Shaped[Array, "..."]) -> Bool[Array, ""]:
    if values.dtype != jnp.float32:
        return jnp.array(True)
    ordinary = jnp.abs(values) <= LARGEST_READING
    is_unit_picture = codec.picture and codec.picture.white == 1
    return jnp.all(ordinary & (values < PAST_UNIT_RANGE) if is_unit_picture else ordinary)
