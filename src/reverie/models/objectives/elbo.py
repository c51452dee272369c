"""The costly part of the loss, in which no window meets another: encoding, filtering and decoding."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from reverie.models.dynamics import Belief, Dynamics
from reverie.models.objectives.reconstruction import reconstruction_loss
from reverie.models.world_model import Observations, WorldModel, merge_time, split_time, where_observed
from reverie.nn.coders import PassCoder
from reverie.settings import LossSettings


class Given(NamedTuple):
    """All are scaled, and have the leading axes [time, batch]. The start has one time."""

    inputs: Observations
    targets: Observations | None
    drives: Float[Array, "time batch drive"]
    rewards: Float[Array, "time batch"]
    is_terminal: Bool[Array, "time batch"]
    is_observed: Bool[Array, "time batch"] | None
    noise: Float[Array, "time batch latent"]
    start: Belief | None


class ElboTerms(NamedTuple):
    embeddings: Float[Array, "time batch embedding"]
    priors: Belief
    posteriors: Belief
    losses: dict[str, Float[Array, "time batch members"]]


def elbo_terms(model: WorldModel, given: Given, settings: LossSettings) -> ElboTerms:
    networks, dynamics = model.networks, model.dynamics
    embeddings = split_time(model.embed(merge_time(given.inputs)), len(given.noise))

    def for_member(cell: Dynamics, noise: Array, start: Belief | None) -> tuple[Belief, Belief, dict[str, Array]]:
        priors, posteriors = cell.filter(embeddings, given.drives, noise, jax.tree.map(lambda each: each[0], start))
        posteriors = where_observed(given.is_observed, posteriors, priors)
        features = cell.features(posteriors)
        losses = {"latent": cell.loss(priors, posteriors, settings.free_nats, settings.posterior_pull)}
        if not all(isinstance(coder, PassCoder) for coder in networks.coders.values()):
            targets = merge_time(given.targets or given.inputs)
            losses["observation"] = reconstruction_loss(model, features, targets, settings.balance_pixels)
        if model.statistics.has_rewards:
            losses["reward"] = networks.reward.loss(features, given.rewards)
        if networks.continuation is not None:
            losses["continuation"] = networks.continuation.loss(features, 1.0 - given.is_terminal)
        return priors, posteriors, {name: jnp.expand_dims(each, -1) for name, each in losses.items()}

    return ElboTerms(
        embeddings, *dynamics.joined(dynamics.each(for_member, *dynamics.apart((given.noise, given.start))))
    )
