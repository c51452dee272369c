"""Keeping imagined actions to the action mask that the model predicts."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from reverie.core import LEGAL_MOVES, Controls
from reverie.models.dynamics import Belief
from reverie.models.world_model import Features, WorldModel
from reverie.ops.controls import best_legal, by_kind, likeliest


def predicted_mask(model: WorldModel, controls: Controls, features: Features) -> Bool[Array, "*batch action"]:
    """The options that are more likely legal than not. Each choice keeps its likeliest, as an empty mask allows all."""
    rows = jax.lax.stop_gradient(features).reshape(-1, features.shape[-1])
    decoded = model.networks.autoencoders[LEGAL_MOVES].decode(rows)
    chances = model.statistics.observations[LEGAL_MOVES].unscale(decoded).reshape(*features.shape[:-1], -1)
    chances = jnp.concatenate([jnp.ones((*features.shape[:-1], controls.continuous)), chances], axis=-1)
    return (chances > 0.5) | (by_kind(controls, jnp.ones_like, likeliest, chances) > 0)


def legal_plans(
    model: WorldModel,
    controls: Controls,
    start: Belief,
    legal: Bool[Array, " action"],
    preferences: Float[Array, "time plans action"],
    noise: Float[Array, "time plans latent"] | None = None,
) -> Float[Array, "time plans action"]:
    """Each step takes its most preferred legal options: by the real mask at first, and then by the lead member's.

    `start` is one belief, with no batch axis. Without `noise`, the plans follow the latent means.
    """
    cell, (time, plans, _) = model.dynamics.lead, preferences.shape
    noise = jnp.zeros((time, plans, model.dynamics.latent_size)) if noise is None else noise

    def advance(now: tuple[Belief, Array], inputs: tuple[Array, Array]) -> tuple[tuple[Belief, Array], Array]:
        (belief, mask), (preferred, step_noise) = now, inputs
        action = best_legal(controls, preferred, mask)
        belief = cell.predict(belief, action, step_noise)
        return (belief, predicted_mask(model, controls, cell.features(belief))), action

    first = (model.dynamics.of_lead(start), legal)
    first = jax.tree.map(lambda each: jnp.broadcast_to(each, (plans, *each.shape)), first)
    return jax.lax.scan(advance, first, (preferences, model.dynamics.apart(noise)[0]))[1]
