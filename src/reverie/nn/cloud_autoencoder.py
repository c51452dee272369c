"""The encoder of a point cloud's voxels, with a decoder to its views."""

import itertools
import math
from typing import final

import jax
import numpy as np
from jaxtyping import Array, Float

from reverie.nn.autoencoders import Autoencoder
from reverie.nn.layers import MLP, Stack, glorot_uniform
from reverie.nn.naming import static, stored

_POINT_FEATURES, _MOST_HALF_PERIODS = 8, 4


@final
class CloudAutoencoder(Autoencoder):
    """Each point is embedded alike, and each voxel sums its own, so that their order cannot matter.

    The low frequencies of a DCT then pool the voxels. As with frames, that makes the features coordinates.
    """

    point: Float[Array, "values features"] = stored("points/encoder/0/weight")
    encoder: Stack = stored("encoder")
    decoder: MLP = stored("decoder")
    grid: tuple[int, ...] = static()
    shape: tuple[int, ...] = static()
    embedding_size: int = static()

    def __init__(
        self, rng: np.random.Generator, grid: tuple[int, ...], shape: tuple[int, ...], features: int, width: int
    ) -> None:
        self.point = glorot_uniform(rng, (grid[2], _POINT_FEATURES))
        self.encoder = Stack(rng, [len(_dct_basis(grid[0])) * _POINT_FEATURES, width, width], "normed_silu")
        self.decoder = MLP(rng, [features, width, math.prod(shape)], "normed_silu", output_scale=0.3)
        self.grid, self.shape, self.embedding_size = grid, shape, width

    def encode(self, observations: Float[Array, "rows values"]) -> Float[Array, "rows embedding"]:
        # With the points last, this is two matrix products. A slot's last value is its bias, or 0 where it is empty.
        points, rows = observations.reshape(-1, self.grid[2]).T / 255, len(observations)
        embedded = jax.nn.relu(self.point.T @ ((2 * points - 1) * points[-1:]))
        pooling = np.repeat(_dct_basis(self.grid[0]), self.grid[1], axis=1) / self.grid[1]
        pooled = embedded.reshape(_POINT_FEATURES * rows, -1) @ pooling.T
        return self.encoder(pooled.reshape(_POINT_FEATURES, rows, -1).swapaxes(0, 1).reshape(rows, -1))

    def decode(self, features: Float[Array, "rows features"]) -> Float[Array, "rows lines values"]:
        return self.decoder(features).reshape(-1, *self.shape)


def _dct_basis(side: int) -> Float[np.ndarray, "frequencies voxels"]:
    line = np.cos(np.pi * np.arange(side)[:, None] * (np.arange(side) + 0.5) / side)
    kept = [each for each in itertools.product(range(side), repeat=3) if sum(each) <= _MOST_HALF_PERIODS]
    return np.array([np.kron(np.kron(line[x], line[y]), line[z]) / (1 + x + y + z) for x, y, z in kept], np.float32)
