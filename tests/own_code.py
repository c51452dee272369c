"""A cell, an encoder, a planner and losses as a user might write them, with Equinox's own layers."""

import equinox as eqx
import jax
import jax.numpy as jnp

from reverie.extend import Belief, Cell, Encoder, Linear, Loss, Planner


def key_from(rng):
    return jax.random.key(rng.integers(2**31))


def on_rows(layer, inputs):
    return jnp.vectorize(layer, signature="(i)->(o)")(inputs)


class Plain(Cell):
    prior: eqx.nn.MLP
    posterior: Linear

    def __init__(self, rng, settings, action, embedding, activation):
        self.latent_size, self.memory_size = 3, 0
        self.prior = eqx.nn.MLP(3 + action, 6, 16, 1, jax.nn.tanh, key=key_from(rng))
        self.posterior = Linear(rng, 3 + embedding, 6)

    def predict(self, belief, action, noise):
        return Belief.drawn(on_rows(self.prior, jnp.concatenate([belief.sample, action], -1)), noise, belief.memory)

    def correct(self, prior, embedding, noise):
        return Belief.drawn(self.posterior(jnp.concatenate([prior.mean, embedding], -1)), noise, prior.memory)


class Pooling(Encoder):
    layer: Linear
    embedding_size: int = eqx.field(static=True)

    def __init__(self, rng, shape, settings):
        self.layer, self.embedding_size = Linear(rng, shape[-2] if len(shape) == 3 else shape[0], 5), 5

    def __call__(self, observations):
        return self.layer(observations.mean(axis=(1, 3)) if observations.ndim == 4 else observations)


class Shooting(Planner):
    def search(self, score, start, proposals, key):
        shape = len(start), self.settings.candidates, start.shape[1]
        candidates = jnp.concatenate([proposals, jax.random.uniform(key, shape, minval=-1)], axis=1)
        return candidates[:, jnp.argmax(score(candidates))]


class Constant(Planner):
    def search(self, score, start, proposals, key):
        return jnp.full_like(start, 7.0)


def small_features(model, batch):
    return jnp.mean(batch.features**2, axis=-1)


class Guess(Loss):
    """Its one weight must come to 2."""

    value: jax.Array

    def __init__(self, rng, features, embedding, action):
        self.value = jnp.zeros(())

    def __call__(self, model, batch):
        return (self.value - 2) ** 2
