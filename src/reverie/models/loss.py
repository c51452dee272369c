"""The world model's loss: the negative evidence lower bound of PlaNet (Hafner et al., 2019).

With an observation o, an action a, a reward r, a continuation flag c and the cell's state s, each time step adds

    latent        max(0, KL[q(s_t | s_t-1, a_t, o_t) || p(s_t | s_t-1, a_t)] - free_nats)
    observation   -log p(o_t | s_t)
    reward        -log p(r_t | s_t)
    continuation  -log p(c_t | s_t)

The direct cell's state is the observation. It has no observation term, and its latent term is -log p(o_t | s_t-1, a_t).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped

from reverie.core import Batch
from reverie.models.dynamics import Belief, Cell
from reverie.models.dynamics.motion import WithMotion
from reverie.models.objectives.reconstruction import reconstruction_loss
from reverie.models.world_model import Observations, WorldModel, merge_time, predictable, where_observed
from reverie.nn.autoencoders import IdentityAutoencoder
from reverie.settings import LossSettings, Settings

Metrics = dict[str, Float[Array, ""]]
ByStep = dict[str, Shaped[Array, "time batch"]]


class Sequences(NamedTuple):
    """A batch in the networks' units. Action t leads to observation t, and reward t arrives with it."""

    observations: Observations
    targets: Observations | None
    """What the decoders learn, where that differs from the observations."""
    actions: Float[Array, "time batch action"]
    rewards: Float[Array, "time batch"]
    is_terminal: Bool[Array, "time batch"]
    is_observed: Bool[Array, "time batch"] | None
    noise: Float[Array, "time batch latent"]
    start: Belief | None
    """The belief before the first step, with a time axis of length 1. None is the initial belief."""


def elbo_terms(
    model: WorldModel, embeddings: Float[Array, "time batch embedding"], data: Sequences, settings: LossSettings
) -> tuple[Belief, Belief, ByStep]:
    """The priors, the posteriors, and each term at each time step."""
    networks, cell = model.networks, model.dynamics
    start = jax.tree.map(lambda each: each[0], data.start)
    priors, posteriors = cell.filter(embeddings, data.actions, data.noise, start)
    posteriors = where_observed(data.is_observed, posteriors, priors)
    features = cell.features(posteriors)

    terms = {"latent": cell.loss(priors, posteriors, settings.free_nats, settings.posterior_pull)}
    if not all(isinstance(autoencoder, IdentityAutoencoder) for autoencoder in networks.autoencoders.values()):
        targets = merge_time(data.targets or data.observations)
        terms["observation"] = reconstruction_loss(model, features, targets, settings.balance_pixels)
    if isinstance(cell, WithMotion):
        terms["observation"] += cell.reconstruction_loss(features, embeddings, start)
    if model.statistics.has_rewards:
        terms["reward"] = networks.reward.loss(features, data.rewards)
    if networks.continuation is not None:
        terms["continuation"] = networks.continuation.loss(features, 1.0 - data.is_terminal)
    return priors, posteriors, terms


def step_weights(cell: Cell, batch: Batch, posteriors: Belief, weights: Shaped[Array, "time batch"]) -> ByStep:
    """How much each time step counts in each term's mean. `weights` is 0 on padding."""
    observed = weights * batch.observed
    return {
        "latent": predictable(batch.steps, observed),
        "observation": observed,
        "reward": weights * (~batch.steps.is_first & cell.has_history(posteriors)),
        "continuation": weights,
    }


def weighted(terms: Metrics, settings: Settings) -> Metrics:
    """Each term times its weight. The loss is their sum."""
    weights = settings.built_in_loss_weights | {own.name: own.weight for own in settings.loss.losses}
    if unweighted := terms.keys() - weights.keys():
        raise ValueError(f"The loss {min(unweighted)!r} has no weight, so it would never be trained.")
    return {name: weights[name] * term for name, term in terms.items()}


def total(terms: Metrics) -> Float[Array, ""]:
    return jnp.asarray(sum(terms.values()))
