"""How an agent strays from its best actions while it collects."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from reverie.core import Step
from reverie.settings import ActorCriticSettings

# A search is so many times the exploration noise, and turns every few decisions.
_SEARCH_SIZE, _SEARCH_SMOOTHING = 3.0, 0.8
# A quarter of the episodes are calmer than this. They never search, so a policy can finish a long way to its goal.
_CALM = 0.125


class Exploration(NamedTuple):
    noise_scale: Float[Array, " envs"]
    """This episode's share of the exploration noise. Calm episodes reach states that noisy ones never would."""
    noise: Float[Array, "envs action"]
    """The last noise. Noisier episodes keep more of it, as white noise never sets a heavy system swinging."""
    reward: Float[Array, " envs"]
    unrewarded: Int[Array, " envs"]
    """Decisions in a row with the same poor reward."""

    @staticmethod
    def initial(envs: int, actions: int) -> "Exploration":
        return Exploration(jnp.zeros(envs), jnp.zeros((envs, actions)), jnp.zeros(envs), jnp.zeros(envs, int))

    def after(
        self, step: Step, usual_reward: Float[Array, ""], key: PRNGKeyArray, settings: ActorCriticSettings
    ) -> tuple["Exploration", Float[Array, "2 envs action"]]:
        """With the noises for `Agent.execute`."""
        is_first, reward = jnp.asarray(step.is_first), jnp.asarray(step.reward)
        fresh = 2 * jax.random.uniform(jax.random.fold_in(key, 1), is_first.shape) ** 2
        # A steady positive reward may be for staying alive, and a steady 0 for staying at a goal.
        is_poor = (reward == self.reward) & (reward <= jnp.minimum(usual_reward, 0)) & ~is_first
        noise_scale = jnp.where(is_first, fresh, self.noise_scale)
        moved = Exploration(noise_scale, self.noise, reward, jnp.where(is_poor, self.unrewarded + 1, 0))
        kept = jnp.where(is_first, 0, settings.exploration_smoothing * jnp.sqrt(noise_scale / 2))
        kept = jnp.where(moved.is_searching(settings), _SEARCH_SMOOTHING, kept)[:, None]
        white, luck = jax.random.normal(key, (2, *self.noise.shape))
        noise = kept * self.noise + jnp.sqrt(1 - kept**2) * white
        return moved._replace(noise=noise), jnp.stack([noise, luck])

    def is_searching(self, settings: ActorCriticSettings) -> Bool[Array, " envs"]:
        """The policy and the search take turns, so that the policy gets new places to try from."""
        has_turn = self.unrewarded // max(settings.search_after, 1) % 2 == 1
        return has_turn & (self.noise_scale > _CALM) & bool(settings.search_after)

    def searched(
        self, actions: Float[Array, "envs action"], noise_size: Float[Array, ""], settings: ActorCriticSettings
    ) -> Float[Array, "envs action"]:
        """A policy that has found no reward tends to push against a limit, where noise on it changes little."""
        searches = self.is_searching(settings)[:, None] & (noise_size > 0)
        return jnp.where(searches, _SEARCH_SIZE * noise_size * self.noise, actions)
