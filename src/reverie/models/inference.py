"""How much of its task a belief has inferred, at each row of a trial."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.core import Batch
from reverie.models.forecasting import next_rows
from reverie.models.objectives.task import steps_to_reward
from reverie.models.world_model import WorldModel, split_time

Curves = Float[Array, "time trials"]

_MOST_STEPS_ASKED = 64


def doubts_of_task(model: WorldModel, batch: Batch, key: PRNGKeyArray) -> tuple[Curves, Curves]:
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
    embeddings, drives = split_time(model.embed(scaled), length), model.drives(steps.action, scaled)
    _, beliefs = model.dynamics.filter(embeddings, drives, jnp.zeros((*mask.shape, model.dynamics.latent_size)))
    asked = slice(None, None, -(-length // _MOST_STEPS_ASKED))
    moves, rewards = steps_to_reward(model, embeddings, drives)[asked], steps.taught_reward[1:][asked]

    def judged(code: Array) -> tuple[Array, Array]:
        mean, std = head.foresee(jnp.broadcast_to(code, (len(moves), *code.shape)), moves)
        centre = scaler.unscale(mean)
        squares = (centre - rewards) ** 2, (scaler.unscale(mean + std) - centre) ** 2
        error, spread = (jnp.mean(each, axis=0, where=is_rewarded[asked]) for each in squares)
        return error, spread

    curves = jax.lax.map(judged, head.code(model.dynamics.features(beliefs)))
    error, spread = (jnp.where(mask, each, jnp.nan) for each in curves)
    return error, spread
