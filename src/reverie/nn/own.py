"""Taking in the user's own Equinox modules, and the base of their encoders."""

from abc import abstractmethod
from typing import Any, ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from reverie.errors import ReverieError
from reverie.nn.autoencoders import Autoencoder
from reverie.nn.naming import static, stored


class Encoder(eqx.Module):
    """Turns one observation into an embedding. It is made as `MyEncoder(rng, shape, settings)` for each of them.

    The shape is (size,) for a vector, and (height, width, channels) for a picture. Both arrive standardised.
    """

    embedding_size: eqx.AbstractVar[int]

    @abstractmethod
    def __call__(self, observations: Float[Array, "rows ..."]) -> Float[Array, "rows embedding"]:
        """The embedding of each row."""


@final
class OwnAutoencoder(Autoencoder):
    """The user's encoder with a built-in decoder."""

    reads_frames: ClassVar[bool] = True
    encoder: Encoder = stored("own_encoder")
    built_in: Autoencoder = stored("built_in")
    gain: float = static()
    embedding_size: int = static()

    def __init__(self, encoder: Encoder, built_in: Any, gain: float) -> None:
        self.encoder, self.gain, self.embedding_size = encoder, gain, encoder.embedding_size
        self.built_in = eqx.tree_at(lambda autoencoder: autoencoder.encoder, built_in, None)

    def encode(self, observations: Float[Array, "rows ..."]) -> Float[Array, "rows embedding"]:
        return self.encoder(self.gain * observations)

    def decode(self, features: Float[Array, "rows features"]) -> Float[Array, "rows ..."]:
        return self.built_in.decode(features)


def adopt(module: Any, base: type) -> Any:
    """The module as a tree of weights alone, which is what optimisers and checkpoints take."""
    if not isinstance(module, base):
        raise ReverieError(
            f"{type(module).__name__} must be a subclass of reverie.extend.{base.__name__}. Make it one."
        )

    def as_weight(path: Any, leaf: Any) -> Any:
        if eqx.is_inexact_array(leaf):
            return jnp.asarray(leaf, jnp.float32)
        if callable(leaf):
            # Equinox's own layers hold their activations as leaves.
            return jax.tree_util.Partial(leaf)
        raise ReverieError(
            f"{type(module).__name__}{jax.tree_util.keystr(path)} is not an array of floats, so it cannot be trained. "
            "Declare it with eqx.field(static=True)."
        )

    return jax.tree.map_with_path(as_weight, module)
