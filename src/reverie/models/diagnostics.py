"""Closed-loop and open-loop predictions of recorded windows."""

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from reverie.core import Batch, Diagnostics
from reverie.models.forecasting import expected_by_members
from reverie.models.world_model import WorldModel, merge_time, split_time, where_observed


def diagnose(model: WorldModel, batch: Batch, context: int, key: PRNGKeyArray) -> Diagnostics:
    """Both follow the latent means, and average the members. The open loop sees the first `context` observations."""
    steps, mask = batch
    dynamics, scalers, length = model.dynamics, model.statistics.observations, len(mask)
    noise = jnp.zeros((*mask.shape, dynamics.latent_size))
    scaled = model.observed(steps, key)
    drives = model.drives(steps.action, scaled)
    priors, posteriors = dynamics.filter(split_time(model.embed(scaled), length), drives, noise)
    posteriors = where_observed(
        None if steps.is_observed is None else jnp.asarray(steps.is_observed), posteriors, priors
    )
    imagined = dynamics.imagine(dynamics.at(posteriors, context - 1), drives[context:], noise[context:])
    posteriors, imagined = posteriors._replace(cache=None), imagined._replace(cache=None)

    both = jax.tree.map(lambda seen, ahead: jnp.concatenate([seen, seen[:context], ahead]), posteriors, imagined)
    observations, rewards = jax.tree.map(lambda each: each.mean(axis=0), expected_by_members(model, both))
    kept = {name: scalers[name].kept(rows) for name, rows in merge_time(steps.observation).items()}
    return Diagnostics(
        seen=split_time(kept, length),
        closed_loop={name: values[:length] for name, values in observations.items()},
        open_loop={name: values[length:] for name, values in observations.items()},
        closed_loop_reward=rewards[:length],
        open_loop_reward=rewards[length:],
    )
