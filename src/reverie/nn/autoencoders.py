"""Encoders from a scaled observation to an embedding, and decoders from features back to it."""

import itertools
import math
from abc import abstractmethod
from typing import ClassVar, final

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float

from reverie.nn.convolutions import Convolution, in_chunks
from reverie.nn.layers import MLP, Activation, Linear, Stack
from reverie.nn.naming import static, stored


class Autoencoder(eqx.Module):
    """The encoder and decoder of one observation."""

    embedding_size: eqx.AbstractVar[int]
    reads_frames: ClassVar[bool] = False
    """Whether it takes a picture as pixels, even where the normaliser gives DCT coefficients."""

    @abstractmethod
    def encode(self, observations: Float[Array, "rows ..."]) -> Float[Array, "rows embedding"]: ...

    @abstractmethod
    def decode(self, features: Float[Array, "rows features"]) -> Float[Array, "rows ..."]: ...


@final
class VectorAutoencoder(Autoencoder):
    encoder: Stack = stored("encoder")
    decoder: MLP = stored("decoder")
    embedding_size: int = static()

    def __init__(self, rng: np.random.Generator, size: int, features: int, width: int, activation: Activation) -> None:
        self.encoder = Stack(rng, [size, width], activation)
        # Without a bias, normalising the first layer would hide how long the vector is.
        bias = jax.device_put(rng.normal(0, 0.2, width).astype(np.float32))
        self.encoder = eqx.tree_at(lambda stack: stack.layers[0].bias, self.encoder, bias)
        self.decoder = MLP(rng, [features, width, size], activation)
        self.embedding_size = width

    def encode(self, observations: Float[Array, "rows size"]) -> Float[Array, "rows embedding"]:
        return self.encoder(observations)

    def decode(self, features: Float[Array, "rows features"]) -> Float[Array, "rows size"]:
        return self.decoder(features)


@final
class IdentityAutoencoder(Autoencoder):
    """For a cell whose features begin with the observations themselves."""

    start: int = static()
    embedding_size: int = static()

    def encode(self, observations: Float[Array, "rows size"]) -> Float[Array, "rows size"]:
        return observations

    def decode(self, features: Float[Array, "rows features"]) -> Float[Array, "rows size"]:
        return features[:, self.start : self.start + self.embedding_size]


@final
class FrameAutoencoder(Autoencoder):
    """Dense layers on all the pixels at once."""

    encoder: Stack = stored("encoder")
    decoder: MLP = stored("decoder")
    shape: tuple[int, ...] = static()
    embedding_size: int = static()

    def __init__(self, rng: np.random.Generator, shape: tuple[int, ...], features: int, width: int) -> None:
        self.encoder = Stack(rng, [math.prod(shape), width, width], "normed_silu")
        self.decoder = MLP(rng, [features, width, math.prod(shape)], "normed_silu", output_scale=0.3)
        self.shape, self.embedding_size = shape, width

    def encode(self, observations: Float[Array, "rows lines values"]) -> Float[Array, "rows embedding"]:
        return self.encoder(observations.reshape(len(observations), -1))

    def decode(self, features: Float[Array, "rows features"]) -> Float[Array, "rows lines values"]:
        return self.decoder(features).reshape(-1, *self.shape)


@final
class ConvolutionalAutoencoder(Autoencoder):
    """PlaNet's networks for frames of 64x64."""

    encoder: tuple[Convolution, ...] = stored("encoder")
    projection: Linear = stored("projection")
    decoder: tuple[Convolution, ...] = stored("decoder")
    embedding_size: int = static()

    def __init__(self, rng: np.random.Generator, channels: int, features: int) -> None:
        shrinking = itertools.pairwise([channels, 32, 64, 128, 256])
        growing = zip([5, 5, 6, 6], itertools.pairwise([1024, 128, 64, 32, channels]), strict=True)
        self.encoder = tuple(Convolution(rng, 4, *sizes) for sizes in shrinking)
        self.projection = Linear(rng, features, 1024)
        self.decoder = tuple(Convolution(rng, kernel, *sizes, transposed=True) for kernel, sizes in growing)
        self.embedding_size = 1024

    def encode(self, observations: Float[Array, "rows 64 64 channels"]) -> Float[Array, "rows 1024"]:
        def shrink(maps: Array) -> Array:
            for layer in self.encoder:
                maps = jax.nn.relu(layer(maps))
            return maps.reshape(len(maps), -1)

        return in_chunks(shrink, observations)

    def decode(self, features: Float[Array, "rows features"]) -> Float[Array, "rows 64 64 channels"]:
        def grow(maps: Array) -> Array:
            for layer in self.decoder[1:]:
                maps = layer(jax.nn.relu(maps))
            return maps

        # The first layer has large weights and small maps, so it is better off with the whole batch.
        return in_chunks(grow, self.decoder[0](self.projection(features)[:, None, None]))
