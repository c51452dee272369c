"""Closed-loop and open-loop predictions of recorded windows, and how much of its task a belief has inferred."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.core import Batch, Diagnostics
from reverie.models.forecasting import expected_by_members, next_rows
from reverie.models.objectives.task import steps_to_reward
from reverie.models.world_model import WorldModel, merge_time, split_time, where_observed


def diagnose(model: WorldModel, batch: Batch, context: int, key: PRNGKeyArray) -> Diagnostics:
    """Both follow the latent means, and average the members. The open loop sees the first `context` observations."""
    steps, mask = batch
    dynamics, scalers, length = model.dynamics, model.statistics.observations, len(mask)
    noise = jnp.zeros((*mask.shape, dynamics.latent_size))
    scaled = model.observed(steps, key)
    cell_inputs = model.cell_inputs(steps.action, scaled)
    priors, posteriors = dynamics.filter(split_time(model.embed(scaled), length), cell_inputs, noise)
    posteriors = where_observed(
        None if steps.is_observed is None else jnp.asarray(steps.is_observed), posteriors, priors
    )
    imagined = dynamics.imagine(dynamics.at(posteriors, context - 1), cell_inputs[context:], noise[context:])
    posteriors, imagined = posteriors._replace(cache=None), imagined._replace(cache=None)

    both = jax.tree.map(lambda seen, ahead: jnp.concatenate([seen, seen[:context], ahead]), posteriors, imagined)
    observations, rewards = jax.tree.map(lambda each: each.mean(axis=0), expected_by_members(model, both))
    texts = model.texts(dynamics.features(both)[length:])
    kept = {name: scalers[name].kept(rows) for name, rows in merge_time(steps.observation).items()}
    return Diagnostics(
        seen=split_time(kept, length),
        closed_loop={name: values[:length] for name, values in observations.items()},
        open_loop={name: values[length:] for name, values in observations.items()},
        closed_loop_reward=rewards[:length],
        open_loop_reward=rewards[length:],
        open_loop_texts=texts,
    )


Curves = Float[Array, "time trials"]

_MOST_STEPS_ASKED = 64


def diagnose_task(model: WorldModel, batch: Batch, key: PRNGKeyArray) -> tuple[Curves, Curves]:
    """The squared error and the stated variance of the trial's rewards, as predicted from each row's belief.

    Without a task head, they are of the next reward alone. NaN marks rows with nothing to predict.
    """
    (steps, mask), head, length = batch, model.networks.task, len(batch.mask)
    is_rewarded = (mask & ~steps.is_first)[1:]
    if head is None:
        mean, std = next_rows(model, steps, key)
        squares = (mean.rewards - steps.taught_reward[1:]) ** 2, std.rewards**2
        error, spread = (jnp.where(is_rewarded, each, jnp.nan) for each in squares)
        return error, spread

    scaled, scaler = model.observed(steps, key), model.statistics.reward
    embeddings, cell_inputs = split_time(model.embed(scaled), length), model.cell_inputs(steps.action, scaled)
    _, beliefs = model.dynamics.filter(embeddings, cell_inputs, jnp.zeros((*mask.shape, model.dynamics.latent_size)))
    asked = slice(None, None, -(-length // _MOST_STEPS_ASKED))
    moves, rewards = steps_to_reward(model, embeddings, cell_inputs)[asked], steps.taught_reward[1:][asked]

    def judged(code: Array) -> tuple[Array, Array]:
        mean, std = head.predict(jnp.broadcast_to(code, (len(moves), *code.shape)), moves)
        centre = scaler.unscale(mean)
        squares = (centre - rewards) ** 2, (scaler.unscale(mean + std) - centre) ** 2
        error, spread = (jnp.mean(each, axis=0, where=is_rewarded[asked]) for each in squares)
        return error, spread

    curves = jax.lax.map(judged, head.code(model.dynamics.features(beliefs)))
    error, spread = (jnp.where(mask, each, jnp.nan) for each in curves)
    return error, spread
