"""What the model does not know, as the variance over networks that learned from different draws of the data.

Members have latents that need not line up, so they are compared on the observations that they expect. Probes are the
cheaper form (Sekar et al., 2020): small networks that predict the next embedding from a state and an action.
"""

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from reverie.core import Batch
from reverie.models.dynamics import Belief
from reverie.models.world_model import Features, WorldModel
from reverie.nn.heads import Numbers
from reverie.ops.controls import Actions
from reverie.ops.transforms import masked_mean

_SMALLEST = 1e-12
_FOLLOWING_RATE = 0.1


def disagreement(
    model: WorldModel, before: Features, actions: Actions, next_features: Float[Array, "members *batch features"]
) -> Numbers:
    """About a step from the lead's features: the members', or else the probes'. It is a mean over what they predict."""
    if len(next_features) == 1:
        return among_probes(model, before, actions)
    rows = next_features.reshape(-1, next_features.shape[-1])
    expected = [
        each.decode(rows).reshape(*next_features.shape[:-1], -1) for each in model.networks.autoencoders.values()
    ]
    return jnp.concatenate(expected, axis=-1).var(axis=0).mean(axis=-1)


def among_probes(model: WorldModel, before: Features, actions: Actions) -> Numbers:
    return _guesses(model, before, actions).var(axis=0).mean(axis=-1)


def reward_or_novelty(
    model: WorldModel, rewards: Float[Array, "..."], before: Features, actions: Actions, unit: float
) -> Array:
    """The rewards; or while exploring, novelty in this unit.

    Novelty averages 0 over replay, so ending an episode is neither sought nor shunned for its own sake.
    """
    if (curiosity := model.statistics.curiosity) is None:
        return rewards
    return model.while_exploring(unit * _novelty(among_probes(model, before, actions), curiosity.usual), rewards)


def probe_loss(
    model: WorldModel,
    posteriors: Belief,
    actions: Float[Any, "time batch action"],
    embeddings: Float[Array, "time batch embedding"],
    counts: Shaped[Array, "probes time batch"],
) -> Float[Array, ""]:
    """It teaches the probes alone."""
    features, innovations = jax.lax.stop_gradient(
        (model.dynamics.features(posteriors), model.dynamics.innovations(embeddings))
    )
    squares = (_guesses(model, features[:-1], jnp.asarray(actions[1:])) - innovations) ** 2
    return masked_mean(squares.mean(axis=-1), counts[:, 1:])


def with_usual_disagreement(model: WorldModel, posteriors: Belief, batch: Batch) -> tuple[WorldModel, Float[Array, ""]]:
    """The model whose unit of novelty has followed one more batch; and the probes' mean disagreement on it."""
    curiosity = model.statistics.curiosity
    assert curiosity
    found = among_probes(model, model.dynamics.features(posteriors)[:-1], batch.steps.action[1:])
    mean = masked_mean(found, batch.mask[1:])
    excess = masked_mean(_novelty(found, curiosity.usual), batch.mask[1:])
    usual = jnp.where(curiosity.usual > 0, curiosity.usual * jnp.exp(_FOLLOWING_RATE * excess), mean)
    return replace(model, statistics=replace(model.statistics, curiosity=replace(curiosity, usual=usual))), mean


def _novelty(variance: Numbers, usual: Float[Array, ""]) -> Numbers:
    """The logarithm keeps states far from all data, where the probes may say anything, from swamping a value."""
    return jnp.log1p(variance / (usual + _SMALLEST)) - math.log(2)


def _guesses(model: WorldModel, before: Features, actions: Actions) -> Float[Array, "probes *batch innovation"]:
    assert model.networks.probes
    inputs = jnp.concatenate([before, actions], axis=-1)
    return model.networks.probes.each(lambda probe: probe(inputs))
