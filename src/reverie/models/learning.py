"""One update of the world model."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.core import Batch, Position
from reverie.models.disagreement import with_usual_disagreement
from reverie.models.loss import Metrics, total, weighted
from reverie.models.objectives.batches import ModelBatch, ModelCarry, prepare_batch
from reverie.models.objectives.gating import gated_gradients
from reverie.models.objectives.total import Loss, model_loss
from reverie.models.world_model import Networks, PosteriorBatch, WorldModel
from reverie.nn.parts import with_parts_of
from reverie.optim.optimiser import Optimiser, OptimiserState
from reverie.optim.schedules import Plateau, scheduled
from reverie.settings import LearningSettings, Settings


class ModelUpdate(NamedTuple):
    model: WorldModel
    optimiser: OptimiserState
    carry: ModelCarry
    metrics: Metrics
    posterior_batch: PosteriorBatch

    @staticmethod
    def of(model: WorldModel, optimiser: OptimiserState, inputs: ModelBatch, loss: Loss) -> "ModelUpdate":
        belief, queue = inputs.carry
        carry = ModelCarry(
            model.dynamics.at(loss.posteriors, -1, belief) if belief else None,
            queue.with_more(loss.embeddings, inputs.batch.mask) if queue else None,
        )
        posterior_batch = inputs.with_posteriors(model, loss.posteriors)
        return ModelUpdate(model, optimiser, carry, loss.metrics, posterior_batch)


def first_optimiser(model: WorldModel, settings: LearningSettings) -> OptimiserState:
    return _optimiser(settings, 1.0).init(model.networks, Plateau.empty() if settings.plateau_factor < 1 else None)


def learn_model(
    model: WorldModel,
    state: OptimiserState,
    carry: ModelCarry,
    batch: Batch,
    key: PRNGKeyArray,
    position: Position,
    settings: Settings,
) -> ModelUpdate:
    """The running means and variances take in the batch, and then the networks take one gradient step."""
    model, inputs = prepare_batch(model, batch, carry, key, position, settings)
    model = with_parts_of(model, model.with_statistics(inputs.augmented, key), settings.learning.freeze, "model")

    def objective(networks: Networks) -> tuple[Metrics, Loss]:
        loss = model_loss(model.with_networks(networks), inputs, key, settings)
        return weighted(loss.terms, settings), loss

    def summed(networks: Networks) -> tuple[Array, tuple[Metrics, Loss]]:
        terms, loss = objective(networks)
        return total(terms), (terms, loss)

    learning = settings.learning
    metrics: Metrics = {}
    if settings.loss.gate_gradients:
        gradients, (terms, loss), metrics = gated_gradients(objective, model.networks)
    else:
        gradients, (terms, loss) = jax.grad(summed, has_aux=True)(model.networks)

    share = scheduled(learning, state.count, position) * (state.plateau.share if state.plateau else 1)
    if learning.rate_halves_after:
        share /= 1 + state.count / learning.rate_halves_after
    networks, state, norm = _optimiser(learning, share).step(model.networks, gradients, state)
    if state.plateau:
        state = replace(state, plateau=state.plateau.after(total(terms), state.count, learning))
    metrics |= {"model/gradient_norm": norm, "model/clipped_norm": jnp.minimum(norm, learning.clip_norm)}
    if not isinstance(share, float):
        metrics["model/rate"] = learning.learning_rate * share

    model = model.with_networks(networks)
    if networks.probes:
        followed, metrics["model/disagreement"] = with_usual_disagreement(model, loss.posteriors, inputs.batch)
        model = with_parts_of(model, followed, learning.freeze, "model")
    return ModelUpdate.of(model, state, inputs, loss._replace(metrics=loss.metrics | metrics))


def _optimiser(settings: LearningSettings, share: Float[Array, ""] | float) -> Optimiser:
    return Optimiser(settings, settings.learning_rate * share, settings.adam_epsilon, settings.clip_norm)
