"""A reward that no data taught: how like a few examples of success a state looks."""

from typing import final

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from reverie.nn.autoencoders import Autoencoder
from reverie.nn.heads import Features, Head, Numbers

# In usual squared distances: the one at which likeness has halved.
_REACH = 0.2


@final
class LikenessHead(Head):
    """A kernel's mean over the examples, so they may show several ways to succeed.

    Its tails are long, which guides a planner from afar. It is positive, so ending an episode gains nothing.
    """

    autoencoders: dict[str, Autoencoder]
    examples: dict[str, Float[Array, "examples ..."]]
    """Scaled, as the decoders give them."""
    usual: dict[str, Float[Array, ""]]
    """The usual squared distance between two scaled observations."""
    angles: dict[str, Bool[Array, " values"]]
    """For the observations that have any, which of their values are angles in radians."""
    counted: dict[str, Bool[Array, " values"]]
    """For the vectors of which the examples give only some values, which those are."""

    def mean(self, features: Features) -> Numbers:
        rows, squares = features.reshape(-1, features.shape[-1]), jnp.zeros(())
        for name, examples in self.examples.items():
            seen = self.autoencoders[name].decode(rows).reshape(len(rows), -1)
            wanted = examples.reshape(len(examples), -1)
            if name in self.counted:
                seen, wanted = (jnp.where(self.counted[name], each, 0) for each in (seen, wanted))
            if name in self.angles:
                seen, wanted = _on_circles(seen, self.angles[name]), _on_circles(wanted, self.angles[name])
            apart = jnp.sum(seen**2, -1)[:, None] + jnp.sum(wanted**2, -1) - 2 * seen @ wanted.T
            squares += jnp.maximum(apart, 0) / (self.usual[name] * len(self.examples))
        return jnp.mean(1 / (1 + squares / _REACH), axis=-1).reshape(features.shape[:-1])


def _on_circles(rows: Float[Array, "rows values"], is_angle: Bool[Array, " values"]) -> Float[Array, "rows places"]:
    """Each angle becomes its sine and cosine, so that whole turns make no difference."""
    return jnp.concatenate([jnp.where(is_angle, jnp.sin(rows), rows), jnp.where(is_angle, jnp.cos(rows), 0)], axis=-1)
