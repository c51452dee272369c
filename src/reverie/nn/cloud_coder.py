"""The encoder of a point cloud's voxels, with a decoder to its silhouettes."""

import itertools
import math
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from reverie.nn.coders import Coder
from reverie.nn.layers import MLP, Linear, Stack
from reverie.nn.naming import static, stored

_POINT_FEATURES, _MOST_HALF_PERIODS = 8, 4


@final
class CloudCoder(Coder):
    """Each point is embedded alike, and each voxel averages its own, so that their order cannot matter.

    Long cosine waves then pool the voxels. As with frames, they make the features coordinates, and not lists of places.
    """

    point: Linear = stored("points/encoder/0")
    encoder: Stack = stored("encoder")
    decoder: MLP = stored("decoder")
    grid: tuple[int, ...] = static()
    shape: tuple[int, ...] = static()
    embedding_size: int = static()

    def __init__(
        self, rng: np.random.Generator, grid: tuple[int, ...], shape: tuple[int, ...], features: int, width: int
    ) -> None:
        self.point = Linear(rng, grid[2], _POINT_FEATURES)
        self.encoder = Stack(rng, [len(_waves(grid[0])) * _POINT_FEATURES, width, width], "normed_silu")
        self.decoder = MLP(rng, [features, width, math.prod(shape)], "normed_silu", output_scale=0.3)
        self.grid, self.shape, self.embedding_size = grid, shape, width

    def encode(self, observations: Float[Array, "rows values"]) -> Float[Array, "rows embedding"]:
        # With the voxels last, a CPU works on long runs of numbers.
        points = observations.reshape(len(observations), -1, *self.grid[1:]).transpose(2, 3, 0, 1) / 255
        is_there = points[:, -1:]
        sums = sum(
            weights[:, None, None] * (2 * points[:, [index]] - 1) for index, weights in enumerate(self.point.weight)
        )
        embedded = jax.nn.relu(sums + self.point.bias[:, None, None])
        voxels = jnp.sum(is_there * embedded, axis=0) / jnp.maximum(is_there.sum(axis=0), 1)
        pooled = (voxels @ _waves(self.grid[0]).T).transpose(1, 0, 2)
        return self.encoder(pooled.reshape(len(observations), -1))

    def decode(self, features: Float[Array, "rows features"]) -> Float[Array, "rows lines values"]:
        return self.decoder(features).reshape(-1, *self.shape)


def _waves(side: int) -> Float[np.ndarray, "waves voxels"]:
    line = np.cos(np.pi * np.arange(side)[:, None] * (np.arange(side) + 0.5) / side)
    kept = [each for each in itertools.product(range(side), repeat=3) if sum(each) <= _MOST_HALF_PERIODS]
    return np.array([np.kron(np.kron(line[x], line[y]), line[z]) / (1 + x + y + z) for x, y, z in kept], np.float32)
