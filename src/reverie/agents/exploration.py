"""How an agent strays from its best actions while it collects."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray


class Exploration(NamedTuple):
    noise_scale: Float[Array, " envs"]
    """This episode's share of the exploration noise. Calm episodes reach states that noisy ones never would."""
    noise: Float[Array, "envs action"]
    """The last noise. Noisier episodes keep more of it, as white noise never sets a heavy system swinging."""

    @staticmethod
    def initial(envs: int, actions: int) -> "Exploration":
        return Exploration(jnp.zeros(envs), jnp.zeros((envs, actions)))

    def after(
        self, is_first: Bool[Array, " envs"], key: PRNGKeyArray, smoothing: float
    ) -> tuple["Exploration", Float[Array, "2 envs action"]]:
        """With the noises for `Agent.execute`."""
        fresh = 2 * jax.random.uniform(jax.random.fold_in(key, 1), is_first.shape) ** 2
        noise_scale = jnp.where(is_first, fresh, self.noise_scale)
        kept = jnp.where(is_first, 0, smoothing * jnp.sqrt(noise_scale / 2))[:, None]
        white, luck = jax.random.normal(key, (2, *self.noise.shape))
        noise = kept * self.noise + jnp.sqrt(1 - kept**2) * white
        return Exploration(noise_scale, noise), jnp.stack([noise, luck])
