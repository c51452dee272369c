"""A cell for vector observations: its state is the observations themselves, and it learns how they change."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from reverie.models.dynamics.base import Action, Actions, Belief, Cell, Embedding, Embeddings, Filtered, Noise, Noises
from reverie.nn.layers import GRU, MLP, Activation, Linear, Stack, filled
from reverie.nn.naming import static, stored
from reverie.ops.gaussian import tempered_log_loss
from reverie.settings import ModelSettings

Observations = Float[Array, "*batch latent"]

# In usual changes.
_SMALLEST_STD, _LARGEST_CHANGE = 0.01, 10.0
# In standard deviations of the observations.
_SMALLEST_CHANGE, _LARGEST_OBSERVATION = 1e-3, 30.0
_MEMORY_BATCHES = 1000


@final
class DirectCell(Cell):
    """Nothing is lost in a latent, so a forecast starts exactly at the last observation.

    The belief's memory holds a GRU's, for what the observation does not show; then the observation of the step before;
    then the count of steps so far, up to 2.
    """

    entry: Stack = stored("entry")
    gru: GRU = stored("gru")
    prior: MLP = stored("prior")
    linear: Linear = stored("linear")
    mean_square_change: Float[Array, " latent"] = stored("mean_square_change")
    batches: Float[Array, ""] = stored("batches")
    angles: tuple[int, ...] = static()
    """The observations that the networks see only as a sine and a cosine."""

    def __init__(
        self,
        rng: np.random.Generator,
        sizes: ModelSettings,
        action: int,
        embedding: int,
        activation: Activation,
        angles: tuple[int, ...] = (),
    ) -> None:
        self.angles = angles
        inputs, hidden = 2 * embedding + 2 * len(angles) + action, sizes.hidden_size
        self.entry = Stack(rng, [inputs, hidden], "silu")
        self.gru = GRU(rng, inputs, sizes.memory_size)
        self.prior = MLP(rng, [hidden + sizes.memory_size, hidden, 2 * embedding], "silu", output_scale=0.1)
        self.linear = Linear(rng, inputs, embedding, scale=0.0)
        self.mean_square_change, self.batches = filled((embedding,), 1.0), filled(())
        self.latent_size, self.memory_size = embedding, sizes.memory_size + embedding + 1

    @property
    def feature_size(self) -> int:
        return self.latent_size + self.memory_size - 1 + 2 * len(self.angles)

    @property
    def history(self) -> tuple[int, ...]:
        size = self.latent_size
        return (*range(size, 2 * size), *range(2 * size + 2 * len(self.angles), self.feature_size))

    @property
    def usual_change(self) -> Float[Array, " latent"]:
        """The unit of the networks' outputs, so that quickly sampled observations are learned as well as slow ones."""
        return jnp.maximum(jnp.sqrt(jax.lax.stop_gradient(self.mean_square_change)), _SMALLEST_CHANGE)

    def with_statistics(self, embeddings: Embeddings, mask: Bool[Array, "time batch"]) -> Cell:
        weights = mask[1:] / jnp.sum(mask[1:])
        square = jnp.tensordot(weights, jnp.diff(embeddings, axis=0) ** 2, 2)
        batches = jnp.minimum(self.batches + 1, _MEMORY_BATCHES)
        average = self.mean_square_change + (square - self.mean_square_change) / batches
        return eqx.tree_at(lambda cell: (cell.mean_square_change, cell.batches), self, (average, batches))

    def features(self, belief: Belief) -> Float[Array, "*batch features"]:
        return jnp.concatenate(
            [belief.sample, self._last_change(belief), *self._on_circle(belief), self._unpack(belief)[0]], axis=-1
        )

    def innovations(self, embeddings: Embeddings) -> Float[Array, "time-1 batch innovation"]:
        return jnp.clip(jnp.diff(embeddings, axis=0) / self.usual_change, -_LARGEST_CHANGE, _LARGEST_CHANGE)

    def has_history(self, belief: Belief) -> Bool[Array, "*batch"]:
        return belief.memory[..., -1] >= 2

    def action_layers(self) -> tuple[int, tuple[Linear, ...]]:
        return 2 * (self.latent_size + len(self.angles)), (
            self.entry.layers[0],
            self.gru.gates,
            self.gru.candidate,
            self.linear,
        )

    def predict(self, belief: Belief, action: Action, noise: Noise) -> Belief:
        inputs, (hidden, _, rows) = self._inputs(belief, action), self._unpack(belief)
        return self._prior(belief, inputs, jnp.where(rows > 0, self.gru(hidden, inputs), 0), noise)

    def correct(self, prior: Belief, embedding: Embedding, noise: Noise) -> Belief:
        return Belief(embedding, prior.std, embedding, prior.memory)

    def filter(self, embeddings: Embeddings, actions: Actions, noise: Noises, start: Belief | None = None) -> Filtered:
        # Every observation is known, so only the GRU is recurrent, and the rest is a few large products.
        start = self.initial(actions.shape[1]) if start is None else start
        first_hidden, first_earlier, first_rows = self._unpack(start)
        observations = jnp.concatenate([first_earlier[None], start.sample[None], embeddings])
        rows = jnp.minimum(first_rows + jnp.arange(len(actions))[:, None, None], 2)
        memory = jnp.concatenate([jnp.zeros((*rows.shape[:2], first_hidden.shape[-1])), observations[:-2], rows], -1)
        before = Belief(observations[1:-1], observations[1:-1], observations[1:-1], memory)
        inputs = self._inputs(before, actions)

        def remember(hidden: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            hidden = jnp.where(step[1] > 0, self.gru(hidden, step[0]), 0)
            return hidden, hidden

        priors = self._prior(before, inputs, jax.lax.scan(remember, first_hidden, (inputs, rows))[1], noise)
        return priors, self.correct(priors, embeddings, noise)

    def loss(self, prior: Belief, posterior: Belief, free_nats: float, pull: float) -> Float[Array, "*batch"]:
        """The first row cannot be predicted, and costs nothing."""
        errors, std = (posterior.mean - prior.mean) / self.usual_change, prior.std / self.usual_change
        return jnp.where(self.has_history(prior), jnp.sum(tempered_log_loss(errors, std), axis=-1), 0)

    def _unpack(self, belief: Belief) -> list[Array]:
        return jnp.split(belief.memory, [self.memory_size - self.latent_size - 1, self.memory_size - 1], axis=-1)

    def _last_change(self, belief: Belief) -> Observations:
        _, earlier, rows = self._unpack(belief)
        change = jnp.clip((belief.sample - earlier) / self.usual_change, -_LARGEST_CHANGE, _LARGEST_CHANGE)
        return jnp.where(rows >= 2, change, 0)

    def _inputs(self, belief: Belief, action: Action) -> Float[Array, "*batch inputs"]:
        levels = jnp.where(self._is_angle, 0, belief.sample)
        return jnp.concatenate([levels, self._last_change(belief), *self._on_circle(belief), action], axis=-1)

    def _on_circle(self, belief: Belief) -> list[Float[Array, "*batch 1"]]:
        return [wave(belief.sample[..., index : index + 1]) for index in self.angles for wave in (jnp.sin, jnp.cos)]

    @property
    def _is_angle(self) -> Bool[np.ndarray, " latent"]:
        return np.isin(np.arange(self.latent_size), self.angles)

    def _prior(
        self, belief: Belief, inputs: Float[Array, "*batch inputs"], hidden: Float[Array, "*batch hidden"], noise: Noise
    ) -> Belief:
        change, spread = jnp.split(self.prior(jnp.concatenate([self.entry(inputs), hidden], -1)), 2, axis=-1)
        mean = belief.sample + self.usual_change * (change + self.linear(inputs))
        mean = jnp.where(self._is_angle, mean, jnp.clip(mean, -_LARGEST_OBSERVATION, _LARGEST_OBSERVATION))
        std = self.usual_change * (jax.nn.softplus(spread) + _SMALLEST_STD)
        memory = jnp.concatenate([hidden, belief.sample, jnp.minimum(self._unpack(belief)[2] + 1, 2)], axis=-1)
        return Belief(mean, std, mean + std * noise, memory)
