"""Forecasts from recorded windows: the likeliest future, its spread, and samples."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from reverie.core import Step
from reverie.models.disagreement import disagreement
from reverie.models.dynamics import Belief
from reverie.models.world_model import Observations, WorldModel, merge_time, split_time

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
    disagreement: Float[Array, "horizon batch"] | None
    texts: dict[str, Int[Any, "futures horizon batch length"]]
    """The lead member's likeliest future, and then the sampled ones."""


def expected_by_members(model: WorldModel, beliefs: Belief) -> Outcome:
    """With a leading axis of members."""
    features = model.dynamics.all_features(beliefs)
    return Outcome(model.observations(features), model.reward(features))


def beliefs_along(model: WorldModel, steps: Step, key: PRNGKeyArray) -> Belief:
    """The posterior at each row, following the latent means."""
    embeddings = split_time(model.embed(model.observed(steps, key)), len(steps.reward))
    return model.dynamics.filter_means(embeddings, steps.action)


def forecast(
    model: WorldModel,
    context: Step,
    last_row: Int[Array, ""],
    actions: Float[Array, "horizon batch action"],
    disturbances: dict[str, Float[Array, "horizon batch size"]],
    samples: int,
    key: PRNGKeyArray,
    spread_rows: int | None = None,
) -> Futures:
    """What follows the context's `last_row`. Later rows are padding, which lets contexts share compiled code.

    The spread takes most of the work. It may be asked for only `spread_rows` ahead.
    """
    start = model.dynamics.at(beliefs_along(model, context, key), last_row)
    return _futures(model, start, actions, disturbances, samples, key, spread_rows)


def next_rows(model: WorldModel, steps: Step, key: PRNGKeyArray) -> tuple[Outcome, Outcome]:
    """The mean and the spread of each row but the first, forecast from the rows before it."""
    starts = merge_time(model.dynamics.at(beliefs_along(model, steps, key), slice(-1)))
    later = jax.tree.map(lambda each: merge_time(each[1:])[None], steps)
    disturbances = {name: rows for name, rows in later.observation.items() if name not in model.networks.autoencoders}
    futures = _futures(model, starts, later.action, disturbances, 0, key)
    return split_time(merge_time((futures.mean, futures.std)), len(steps.reward) - 1)


def _futures(
    model: WorldModel,
    start: Belief,
    actions: Float[Any, "horizon batch action"],
    disturbances: dict[str, Float[Any, "horizon batch size"]],
    samples: int,
    key: PRNGKeyArray,
    spread_rows: int | None = None,
) -> Futures:
    """Each draw gives a future for every member, so the spread holds both the noise and their disagreement."""
    dynamics, (horizon, batch, _) = model.dynamics, actions.shape
    cell_inputs = model.cell_inputs(actions, model.scale(merge_time(disturbances), key))
    shape, draws = (horizon, batch, dynamics.latent_size), -(-SPREAD_SAMPLES // dynamics.members)

    def sampled(number: Array, rows: int | None = None) -> Belief:
        # Drawn row by row, so that a longer horizon only adds to a forecast.
        keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.fold_in(key, number), jnp.arange(horizon)[:rows])
        noise = jax.vmap(lambda each: jax.random.normal(each, shape[1:]))(keys)
        return dynamics.imagine(start, cell_inputs[:rows], noise)

    def decoded(number: Array) -> tuple[Outcome, Observations]:
        beliefs = sampled(number)
        return expected_by_members(model, beliefs), model.texts(dynamics.all_features(beliefs))

    def add_square(total: Any, number: Array) -> tuple[Any, None]:
        futures = expected_by_members(model, sampled(number, spread_rows))
        squares = jax.tree.map(lambda each, centre: jnp.mean((each - centre) ** 2, axis=0), futures, first)
        return jax.tree.map(jnp.add, total, squares), None

    likeliest = dynamics.imagine(start, cell_inputs, jnp.zeros(shape))
    mean = jax.tree.map(lambda each: each.mean(axis=0), expected_by_members(model, likeliest))
    first = jax.tree.map(lambda each: each[:spread_rows], mean)
    texts = model.texts(dynamics.features(likeliest)[None])
    if spread_rows == 0:
        return Futures(mean, first, first, None, texts)
    squares, _ = jax.lax.scan(add_square, jax.tree.map(jnp.zeros_like, first), jnp.arange(draws))
    std = jax.tree.map(lambda each: jnp.sqrt(each / draws), squares)
    drawn = jax.tree.map(lambda each: each[None][:0], mean)
    if samples:
        found = merge_time(jax.lax.map(decoded, jnp.arange(-(-samples // dynamics.members))))
        drawn, drawn_texts = jax.tree.map(lambda each: each[:samples], found)
        texts = {name: jnp.concatenate([words, drawn_texts[name]]) for name, words in texts.items()}
    if dynamics.members == 1 and not model.networks.probes:
        return Futures(mean, std, drawn, None, texts)
    next_features = dynamics.all_features(likeliest)
    before = jnp.concatenate([dynamics.features(start)[None], next_features[0, :-1]])
    return Futures(mean, std, drawn, disagreement(model, before, jnp.asarray(actions), next_features), texts)
