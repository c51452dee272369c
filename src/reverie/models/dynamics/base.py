"""What every dynamics cell does."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from reverie.errors import ReverieError
from reverie.nn.layers import Linear
from reverie.nn.naming import static
from reverie.ops.gaussian import Gaussian, kl_divergence
from reverie.ops.transforms import scale_gradient

Action = Float[Array, "*batch action"]
Embedding = Float[Array, "*batch embedding"]
Noise = Float[Array, "*batch latent"]
Actions = Float[Array, "time batch action"]
Embeddings = Float[Array, "time batch embedding"]
Noises = Float[Array, "time batch latent"]

_SMALLEST_STD = 0.1


class Belief(NamedTuple):
    """A cell's state: a Gaussian latent, a sample of it, and a deterministic memory. Batch axes come first."""

    mean: Float[Array, "*batch latent"]
    std: Float[Array, "*batch latent"]
    sample: Float[Array, "*batch latent"]
    memory: Float[Array, "*batch memory"]
    cache: Float[Array, "*batch rows entry"] | None = None
    """What a cell keeps of each of its latest rows, oldest first. Zeros stand for no row."""

    @property
    def likeliest(self) -> "Belief":
        return self._replace(sample=self.mean)

    @staticmethod
    def drawn(outputs: Float[Array, "*batch both"], noise: Noise, memory: Float[Array, "*batch memory"]) -> "Belief":
        """A sample from the Gaussian that a network's outputs describe: first the means, then the raw deviations."""
        mean, raw_std = jnp.split(outputs, 2, axis=-1)
        std = jax.nn.softplus(raw_std) + _SMALLEST_STD
        return Belief(mean, std, mean + std * noise, memory)


Filtered = tuple[Belief, Belief]
"""The priors and the posteriors of a sequence."""


class Cell(eqx.Module):
    """A latent state that actions move and observations correct.

    It is made as `MyCell(rng, settings, action, embedding, activation)`, where `action` and `embedding` are sizes.
    Its methods take any batch axes. Callers supply standard normal noise, and zero noise follows the means.
    """

    latent_size: int = static()
    memory_size: int = static()

    @abstractmethod
    def predict(self, belief: Belief, action: Action, noise: Noise) -> Belief:
        """The prior one step on."""

    @abstractmethod
    def correct(self, prior: Belief, embedding: Embedding, noise: Noise) -> Belief:
        """The posterior once the step's observation is known."""

    def filter(self, embeddings: Embeddings, actions: Actions, noise: Noises, start: Belief | None = None) -> Filtered:
        """Priors and posteriors of a sequence from `start` or the initial belief. Action t leads to observation t.

        Of a cache, each holds only its own row. So they can be read, and `at` gives those that can be moved on.
        """

        def advance(belief: Belief, inputs: tuple[Array, Array, Array]) -> tuple[Belief, tuple[Belief, Belief]]:
            embedding, action, step_noise = inputs
            prior = self.predict(belief, action, step_noise)
            posterior = self.correct(prior, embedding, step_noise)
            return posterior, (prior, posterior)

        start = self.initial(actions.shape[1]) if start is None else start
        return jax.lax.scan(advance, start, (embeddings, actions, noise))[1]

    def filter_means(self, embeddings: Embeddings, actions: Actions) -> Belief:
        """The posteriors from the initial belief on, with no noise."""
        return self.filter(embeddings, actions, jnp.zeros((*actions.shape[:2], self.latent_size)))[1]

    def loss(self, prior: Belief, posterior: Belief, free_nats: float, pull: float) -> Float[Array, "*batch"]:
        """What teaches the prior to match the posterior. `pull` scales the gradient into the posterior."""
        return floored_kl(prior, posterior, free_nats, pull)

    def action_layers(self) -> tuple[int, tuple[Linear, ...]]:
        """Where the action starts among their inputs, and the layers that read it."""
        raise ReverieError(f"{type(self).__name__} cannot adapt to other action bounds. Give it action_layers().")

    def for_actions(self, scale: Float[Array, " action"], offset: Float[Array, " action"]) -> "Cell":
        """The cell that does for an action a what this one does for scale * a + offset."""
        first, layers = self.action_layers()
        changed = tuple(layer.absorbing(first, scale, offset) for layer in layers)
        return eqx.tree_at(lambda cell: cell.action_layers()[1], self, changed)

    @property
    def feature_size(self) -> int:
        return self.latent_size + self.memory_size

    @property
    def history(self) -> tuple[int, ...]:
        """The places of the features that only tell the past, where others tell the present exactly."""
        return ()

    @property
    def cache_shape(self) -> tuple[int, int] | None:
        return None

    def initial(self, batch: int) -> Belief:
        latent = jnp.zeros((batch, self.latent_size))
        cache = jnp.zeros((batch, *self.cache_shape)) if self.cache_shape else None
        return Belief(latent, latent + 1, latent, jnp.zeros((batch, self.memory_size)), cache)

    def at(self, filtered: Belief, times: Any, start: Belief | None = None, columns: Any = None) -> Belief:
        """The beliefs at these places of a sequence that was filtered from `start`; by default, in every column."""
        places = (times,) if columns is None else (times, columns)
        chosen: Belief = jax.tree.map(lambda each: each[places], filtered._replace(cache=None))
        if filtered.cache is None:
            return chosen
        before = (start or self.initial(filtered.mean.shape[1])).cache
        assert before is not None
        history = jnp.concatenate([before, filtered.cache[:, :, 0].swapaxes(0, 1)], axis=1)
        if columns is None:
            times, columns = jnp.arange(len(filtered.mean))[times][..., None], jnp.arange(len(history))
        return chosen._replace(cache=history[columns[..., None], times[..., None] + 1 + jnp.arange(before.shape[1])])

    def features(self, belief: Belief) -> Float[Array, "*batch features"]:
        return jnp.concatenate([belief.sample, belief.memory], axis=-1)

    def with_statistics(self, embeddings: Embeddings, mask: Bool[Array, "time batch"]) -> "Cell":
        """The cell after it has taken any statistics that it keeps from one more batch."""
        return self

    def has_history(self, belief: Belief) -> Bool[Array, "*batch"]:
        """False where the belief cannot know the step that led to it, and so cannot know its reward."""
        return jnp.ones(belief.mean.shape[:-1], bool)

    def innovations(self, embeddings: Embeddings) -> Float[Array, "time-1 batch innovation"]:
        """What each step reveals, in units that suit a network's outputs."""
        return embeddings[1:]

    @property
    def members(self) -> int:
        """Any cell is an ensemble of one."""
        return 1

    @property
    def lead(self) -> "Cell":
        """The first member. Policies and values read its features."""
        return self

    def apart(self, joined: Any) -> Any:
        """Beliefs or noise, with a leading axis of members."""
        return jax.tree.map(lambda each: each[None], joined)

    def joined(self, apart: Any) -> Any:
        return jax.tree.map(lambda each: each[0], apart)

    def each(self, function: Callable[..., Any], *own: Any) -> Any:
        """The function of each member and of its row in the other arguments."""
        return self.apart(function(self, *self.joined(own)))

    def of_lead(self, belief: Belief) -> Belief:
        return jax.tree.map(lambda each: each[..., : each.shape[-1] // self.members], belief)

    def all_features(self, belief: Belief) -> Float[Array, "members *batch features"]:
        return self.each(lambda cell, own: cell.features(own), self.apart(belief))

    def moments(self, belief: Belief) -> Gaussian:
        return Gaussian(belief.mean, belief.std)

    def imagine(self, start: Belief, actions: Actions, noise: Noises) -> Belief:
        """The prior after each of the actions."""

        def advance(belief: Belief, inputs: tuple[Array, Array]) -> tuple[Belief, Belief]:
            belief = self.predict(belief, *inputs)
            return belief, belief

        return jax.lax.scan(advance, start, (actions, noise))[1]

    def next_features(
        self, start: Belief, actions: Float[Array, "time plans action"]
    ) -> Float[Array, "members time plans features"]:
        """Where each member gets along its means, with every plan. `start` is one belief, with no batch axis."""
        starts = jax.tree.map(lambda each: jnp.broadcast_to(each, (actions.shape[1], *each.shape)), start)
        return self.all_features(self.imagine(starts, actions, jnp.zeros((*actions.shape[:2], self.latent_size))))

    def features_before(
        self, start: Belief, next_features: Float[Array, "members time plans features"]
    ) -> Float[Array, "time plans features"]:
        """The lead's features where each action of those plans is taken."""
        return jnp.concatenate(
            [jnp.broadcast_to(self.features(start), next_features[0, :1].shape), next_features[0, :-1]]
        )


def floored_kl(
    prior: Belief | Gaussian, posterior: Belief | Gaussian, free_nats: float, pull: float
) -> Float[Array, "*batch"]:
    """KL(posterior || prior) in excess of the free nats, for each step."""
    target = Gaussian(scale_gradient(posterior.mean, pull), scale_gradient(posterior.std, pull))
    return jnp.maximum(kl_divergence(target, Gaussian(prior.mean, prior.std)) - free_nats, 0)
