"""Forecasts from recorded windows: the likeliest future, its spread, and samples."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from reverie.core import Step
from reverie.models.dynamics import Belief
from reverie.models.world_model import WorldModel, merge_time, split_time

SPREAD_SAMPLES = 32


class Outcome(NamedTuple):
    """In the data's units, with leading axes [horizon, batch]."""

    observations: dict[str, Float[Array, "..."]]
    rewards: Float[Array, "..."]


class Futures(NamedTuple):
    mean: Outcome
    std: Outcome
    samples: Outcome
    """With one more leading axis."""


def beliefs_along(model: WorldModel, steps: Step, key: PRNGKeyArray) -> Belief:
    """The posterior at each row, following the latent means."""
    length, batch = steps.reward.shape
    embeddings = split_time(model.embed(model.scale(merge_time(steps.observation), key)), length)
    return model.dynamics.filter(embeddings, steps.action, jnp.zeros((length, batch, model.dynamics.latent_size)))[1]


def forecast(
    model: WorldModel,
    context: Step,
    last_row: Int[Array, ""],
    actions: Float[Array, "horizon batch action"],
    disturbances: dict[str, Float[Array, "horizon batch size"]],
    samples: int,
    key: PRNGKeyArray,
) -> Futures:
    """What follows the context's `last_row`. Later rows are padding, which lets contexts share compiled code."""
    dynamics, (horizon, batch, _) = model.dynamics, actions.shape
    start = jax.tree.map(lambda each: each[last_row], beliefs_along(model, context, key))
    drives = model.drives(actions, model.scale(merge_time(disturbances), key))
    shape = (horizon, batch, dynamics.latent_size)

    def future(noise: Array) -> Outcome:
        features = dynamics.features(dynamics.imagine(start, drives, noise))
        return Outcome(split_time(model.observations(merge_time(features)), horizon), model.reward(features))

    def sampled(number: Array) -> Outcome:
        # Drawn row by row, so that a longer horizon only adds to a forecast.
        keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.fold_in(key, number), jnp.arange(horizon))
        return future(jax.vmap(lambda each: jax.random.normal(each, shape[1:]))(keys))

    def add_square(total: Any, number: Array) -> tuple[Any, None]:
        return jax.tree.map(lambda sums, one, centre: sums + (one - centre) ** 2, total, sampled(number), mean), None

    mean = future(jnp.zeros(shape))
    squares, _ = jax.lax.scan(add_square, jax.tree.map(jnp.zeros_like, mean), jnp.arange(SPREAD_SAMPLES))
    std = jax.tree.map(lambda each: jnp.sqrt(each / SPREAD_SAMPLES), squares)
    drawn = jax.lax.map(sampled, jnp.arange(samples)) if samples else jax.tree.map(lambda each: each[None][:0], mean)
    return Futures(mean, std, drawn)
